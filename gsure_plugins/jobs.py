"""Restore files: which output belongs to which input, what may be replaced, and what is already done."""

import hashlib
import json
import mmap
import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from deepinv.distributed import DistributedContext

from gsure_plugins import api
from gsure_plugins.by_name import build_method, choose_device
from gsure_plugins.errors import GsureError, InputError, RestorationWarning, require
from gsure_plugins.fitting import Observer
from gsure_plugins.io import (
    IMAGE_SUFFIXES,
    check_writable,
    read_picture,
    resolve_kernel,
    write_atomically,
    write_picture,
)
from gsure_plugins.report import Result

_REPORT_SUFFIXES = (".png", ".pdf", ".svg")


@dataclass(frozen=True)
class Job:
    source: Path
    output: Path
    report: Path | None = None


@dataclass
class Batch:
    """Files to restore with the same keywords of `restore`."""

    jobs: list[Job]
    settings: dict[str, Any]
    overwrite: bool = False
    kernel: Any = field(init=False)

    def __post_init__(self) -> None:
        self.kernel = resolve_kernel(self.settings["kernel"])
        # Fail once on a bad setting, and not once for each file.
        choose_device(self.settings["device"])
        names = ("method", "effort", "seed", "options", "denoiser", "denoiser_options", "loss")
        build_method(**{name: self.settings[name] for name in names})

    def run(self, watch: Callable[[Job], Observer]) -> Iterator[dict[str, Any]]:
        """Do this process's share of the jobs, and yield a record of each. A failure stops only its own job."""
        with _share(self.jobs, self.settings["device"]) as (jobs, device):
            for job in jobs:
                record = {"input": str(job.source), "output": str(job.output)}
                try:
                    yield record | self._restore(job, device, watch(job))
                except Exception as error:  # plugins and decoders may raise anything
                    known = isinstance(error, GsureError | OSError)
                    message = str(error) if known else f"{type(error).__name__}: {error}"
                    named = message if str(job.source) in message else f"{job.source}: {message}"
                    yield record | {"status": "failed", "error": named}

    def _restore(self, job: Job, device: torch.device, observer: Observer) -> dict[str, Any]:
        require(job.source.is_file(), f"{job.source}: no such file")
        stamp = self._stamp(job.source)
        finished = _contains(job.output, stamp)
        if finished and not self.overwrite and (job.report is None or job.report.exists()):
            return {"status": "skipped"}
        for path in filter(None, (None if finished else job.output, job.report)):
            claim(path, self.overwrite)
        picture = read_picture(job.source, self.settings["scale"])
        check_writable(job.output, picture)
        summaries: list[dict[str, Any]] = []
        shown: list[Result] = []
        keywords: dict[str, Any] = {**self.settings, "kernel": self.kernel, "device": device, "observer": observer}

        def restore_page(page: np.ndarray) -> np.ndarray:
            with warnings.catch_warnings(action="ignore", category=RestorationWarning):  # they are in the summary
                result = api.restore(page, **keywords)
            summary = result.summary()
            summaries.append(summary | {"settings": summary["settings"] | self.settings | {"device": str(device)}})
            if job.report and not shown:
                shown.append(result)
            return result.image

        write_picture(job.output, picture.map(restore_page, self.settings["scale"]), stamp)
        if job.report:
            figure, kind = shown[0].plot(), job.report.suffix[1:].lower()
            write_atomically(job.report, lambda file: figure.savefig(file, format=kind))
        record = {"status": "restored", **summaries[0], "versions": versions()}
        if len(summaries) > 1:
            record["pages"], record["seconds"] = summaries, sum(page["seconds"] for page in summaries)
            record["warnings"] = [
                f"page {n}: {text}" for n, page in enumerate(summaries, 1) for text in page["warnings"]
            ]
        return record

    def _stamp(self, source: Path) -> str:
        """Names the input's bytes and the settings. It is stored in the output, so its form must not change."""
        kernel = self.kernel.tolist() if isinstance(self.kernel, np.ndarray) else self.kernel
        settings = self.settings | {"kernel": kernel, "device": None}
        # Unset options are left out, so that adding one later keeps old stamps valid.
        given = {key: value for key, value in settings.items() if value not in (None, {}) and value is not False}
        with source.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256")
        digest.update(json.dumps(given, sort_keys=True).encode())
        return f"gsure-plugins job/1 {digest.hexdigest()}"


def plan(inputs: Sequence[Path], output: str, report: Path | None, kernel: str | None) -> list[Job]:
    """Pair inputs with outputs. Several inputs, or a folder, go into a folder under their own names."""
    protected = [Path(kernel)] if kernel and Path(kernel).is_file() else []
    sources = []
    for path in inputs:
        found = [path]
        if path.is_dir():
            images = (
                file for file in sorted(path.iterdir()) if file.suffix.lower() in IMAGE_SUFFIXES and file.is_file()
            )
            found = [file for file in images if file.name[0] != "." and not any(map(file.samefile, protected))]
            require(found, f"{path}: the folder holds no {', '.join(IMAGE_SUFFIXES)} files")
        sources += found
    sources, target = list(dict.fromkeys(sources)), Path(output)
    several = len(inputs) > 1 or inputs[0].is_dir()
    if several or target.is_dir() or output.endswith(("/", os.sep)):
        require(not target.is_file(), f"{target} is a file; with several inputs the output is a folder")
        like_a_file = target.suffix.lower() in IMAGE_SUFFIXES and not target.is_dir() and output[-1] not in "/" + os.sep
        require(not like_a_file, f"{target} names an image; with several inputs the output is a folder")
        jobs = [
            Job(s, target / s.name, report.with_stem(f"{report.stem}-{s.name}") if report and several else report)
            for s in sources
        ]
    else:
        jobs = [Job(sources[0], target, report)]
    require(
        report is None or report.suffix.lower() in _REPORT_SUFFIXES,
        f"the report must end in {', '.join(_REPORT_SUFFIXES)}",
    )
    written = [path for job in jobs for path in (job.output, job.report) if path]
    refuse_inputs(written, sources + protected)
    path, count = Counter(path.resolve() for path in written).most_common(1)[0]
    require(count == 1, f"{count} outputs would be written to {path}")
    return jobs


def degrade_file(source: Path, output: Path, overwrite: bool, **settings: Any) -> None:
    refuse_inputs([output], [source, Path(settings["kernel"] or source)])
    picture = read_picture(source)
    check_writable(output, picture)
    claim(output, overwrite)
    write_picture(output, picture.map(lambda page: api.degrade(page, **settings), 1 / settings["scale"]))


def refuse_inputs(outputs: Sequence[Path], inputs: Sequence[Path]) -> None:
    def identity(path: Path) -> tuple[int, int] | Path:
        return (path.stat().st_dev, path.stat().st_ino) if path.exists() else path.resolve()

    read = {identity(path) for path in inputs}
    for path in outputs:
        if identity(path) in read:
            raise InputError(f"{path} is an input, and is never written over")


def claim(path: Path, overwrite: bool) -> None:
    """Make sure, before the work, that ``path`` can be written."""
    require(not path.is_dir(), f"{path} is a folder")
    require(
        overwrite or not path.exists(), f"{path} exists and is not this job's result; use --overwrite to replace it"
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    require(os.access(path.parent, os.W_OK), f"the folder {path.parent} is not writable")


def versions() -> dict[str, str]:
    return {name: version(name) for name in ("gsure-plugins", "deepinv", "torch", "numpy")}


def _contains(path: Path, stamp: str) -> bool:
    if not path.is_file() or not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
        return contents.find(stamp.encode()) >= 0


@contextmanager
def _share(jobs: list[Job], device: str | None) -> Iterator[tuple[list[Job], torch.device]]:
    """This process's jobs and device. Under ``torchrun`` each process takes every n-th job and its own GPU."""
    chosen = choose_device(device)
    # No tensors are exchanged, and a barrier at the end would time out behind a slower process.
    with DistributedContext(
        backend="gloo", cleanup=False, device_mode="cpu" if chosen.type == "cpu" else "gpu"
    ) as context:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # a process may have nothing to do
            indices = context.local_indices(len(jobs))
        if context.created_dist:
            context.barrier()
            torch.distributed.destroy_process_group()
        yield [jobs[index] for index in indices], context.device if chosen.index is None else chosen
