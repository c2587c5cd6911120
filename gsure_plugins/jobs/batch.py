"""Restore files page by page, and skip those that are done."""

import hashlib
import json
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import version
from io import BytesIO
from itertools import islice
from operator import methodcaller
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from gsure_plugins import api
from gsure_plugins.arrays import check_size
from gsure_plugins.by_name import build_method, choose_device
from gsure_plugins.errors import RestorationWarning, require
from gsure_plugins.fitting import Observer, Progress
from gsure_plugins.io import Draft, is_stamped, read_picture, resolve_kernel, write_atomically, write_picture
from gsure_plugins.io.calibration import PixelSize, kernel_pixel_size, pixel_size
from gsure_plugins.jobs import machine, workers
from gsure_plugins.jobs.planning import Job, claim
from gsure_plugins.jobs.ranks import Rank
from gsure_plugins.jobs.workers import Failure, Task
from gsure_plugins.models.self_trained.weights import write_weights
from gsure_plugins.physics.kernels import resampled

Record = dict[str, Any]
_FILE_SETTINGS = ("dtype", "axes")
# What a fit may need, for the networks and for each sample of the result.
_FIT_BYTES, _SAMPLE_BYTES = 10**9, 56
_STEPS_A_FILE = 1000
_SAME_SIZE = 0.02  # calibrations are rounded, and this changes no result visibly


class _Page(NamedTuple):
    image: np.ndarray
    summary: Record
    extras: dict[Path, bytes]


@dataclass
class Batch:
    """Files to restore with the same keywords of `restore`, and the same ``dtype`` and ``axes``.

    Attributes:
        workers: The most pages to restore at once. By default, one for each core.
    """

    jobs: list[Job]
    settings: dict[str, Any]
    overwrite: bool = False
    workers: int | None = None
    kernel: Any = field(init=False)
    kernel_pixel: PixelSize | None = field(init=False)
    masks: list[np.ndarray] = field(init=False)

    def __post_init__(self) -> None:
        machine.use_threads(1)  # a process that has used more cannot be forked
        self.kernel = resolve_kernel(self.settings["kernel"])
        self.kernel_pixel = None if self.settings["trust_kernel"] else kernel_pixel_size(self.settings["kernel"])
        self.masks = _read_masks(Path(self.settings["mask"])) if self.settings["mask"] else []
        # Fail once on a bad setting, and not once for each file.
        check_size(1, 1, 1, self.settings["scale"])
        choose_device(self.settings["device"])
        names = ("method", "effort", "seed", "options", "denoiser", "denoiser_options", "loss")
        model = build_method(**{name: self.settings[name] for name in names})
        saves = any(job.start for job in self.jobs)
        require(not saves or hasattr(model, "start"), "only the default method has a network for --save-start")

    def run(self, tell: Callable[[Record], None], observer: Observer) -> int:
        """Do this process's share of the jobs, and tell a record of each, in their order.

        A failure stops only its own job. Returns the number of failures in all processes.
        """
        rank = Rank(len(self.jobs), choose_device(self.settings["device"]))
        most = 1 if rank.is_shared or rank.device.type != "cpu" else self.workers or machine.cores()
        count, failed = len(rank.indices), []
        untold: deque[_File] = deque()

        def changed() -> None:
            while untold and untold[0].record:
                record = untold.popleft().record
                failed.append(record["status"] == "failed")
                tell(record)
            done = len(failed) + sum(file.fraction() for file in untold)
            observer(Progress(round(done * _STEPS_A_FILE), count * _STEPS_A_FILE))

        def tasks() -> Iterator[Task]:
            for index in rank.indices:
                untold.append(file := _File(self, self.jobs[index], changed))
                yield from file.tasks(rank.device, count, most)

        workers.run(tasks(), most)
        return rank.total(sum(failed))

    def stamp(self, source: Path) -> str:
        """Names the input's bytes and the settings. It is stored in the output, so its form must not change."""
        kernel = self.kernel.tolist() if isinstance(self.kernel, np.ndarray) else self.kernel
        options = {key: _digest(value) if key == "start" else value for key, value in self.settings["options"].items()}
        mask = _digest(self.settings["mask"])
        settings = self.settings | {"kernel": kernel, "device": None, "mask": mask, "options": options}
        # Unset options are left out, so that adding one later keeps old stamps valid.
        given = {key: value for key, value in settings.items() if value not in (None, {}) and value is not False}
        with source.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256")
        digest.update(json.dumps(given, sort_keys=True).encode())
        return f"gsure-plugins job/1 {digest.hexdigest()}"


class _File:
    """One job, from its input to its record. ``changed`` is called whenever it has got further."""

    draft: Draft

    def __init__(self, batch: Batch, job: Job, changed: Callable[[], None]) -> None:
        self.batch, self.job, self.changed = batch, job, changed
        self.record: Record = {}
        self.pages, self.pages_done = 1, 0.0
        self.fractions: dict[int, float] = {}
        self.summaries: dict[int, Record] = {}
        self.extras: dict[Path, bytes] = {}
        self.kernel, self.notes = batch.kernel, list[str]()

    def fraction(self) -> float:
        return 1.0 if self.record else self.pages_done / self.pages

    def tasks(self, device: torch.device, files: int, most: int) -> Iterator[Task]:
        """One for each page that is needed, where ``most`` may run at once, and the batch has so many files."""
        settings = self.batch.settings
        keywords = {key: value for key, value in settings.items() if key not in _FILE_SETTINGS}
        try:
            self._open()
            keywords |= {"kernel": self.kernel, "device": device}
            at_once = min(files * self.pages, most)
            for number, page in enumerate(() if self.record else islice(self.draft.measurements(), self.pages)):
                mask = self.batch.masks[number % len(self.batch.masks)] if self.batch.masks else None
                yield Task(
                    partial(_restore_page, page, keywords | {"mask": mask}, self.job if number == 0 else None),
                    threads=machine.threads_each(at_once, page[..., 0].size * settings["scale"] ** 2),
                    memory=_FIT_BYTES + _SAMPLE_BYTES * page.size * settings["scale"] ** 2,
                    is_alone=at_once == 1,
                    on_progress=partial(self._advance, number),
                    on_end=partial(self._take, number),
                )
                if self.record:  # another page has failed
                    break
        except Exception as error:  # decoders may raise anything
            self._fail(Failure.of(error))
        self.changed()

    def _open(self) -> None:
        job, batch = self.job, self.batch
        require(job.source.is_file(), f"{job.source}: no such file")
        self.stamp = batch.stamp(job.source)
        # Such an output may have been edited since, so it is kept even if its report is still to be drawn.
        self.is_done = not batch.overwrite and is_stamped(job.output, self.stamp)
        if self.is_done and all(path.exists() for path in job.extras()):
            self._end("skipped")
            return
        scale = batch.settings["scale"]
        picture = read_picture(job.source, scale, batch.settings["axes"])
        self.draft = Draft(picture, job.output, scale, batch.settings["dtype"])
        self.pages = 1 if self.is_done else len(self.draft)
        masks = len(batch.masks)
        require(masks in (0, 1, len(self.draft)), f"the mask has {masks} pages, and the image {len(self.draft)}")
        self._fit_kernel_to(pixel_size(picture))
        self.unwritten = [path for path in job.extras() if not (self.is_done and path.exists())]
        for path in [job.output] * (not self.is_done) + self.unwritten:
            claim(path, batch.overwrite)

    def _fit_kernel_to(self, pixel: PixelSize | None) -> None:
        own, scale = self.batch.kernel_pixel, self.batch.settings["scale"]
        if own is None or pixel is None or own.unit != pixel.unit:
            return
        ratios = own.down * scale / pixel.down, own.across * scale / pixel.across
        if max(abs(ratio - 1) for ratio in ratios) > _SAME_SIZE:
            self.kernel = resampled(self.kernel, ratios)
            sizes = f"{own.across:.4g} {own.unit} to the result's {pixel.across / scale:.4g}"
            self.notes.append(f"the kernel was resampled from its pixels of {sizes}")

    def _advance(self, number: int, fraction: float) -> None:
        self.pages_done += fraction - self.fractions.get(number, 0.0)
        self.fractions[number] = fraction
        self.changed()

    def _take(self, number: int, page: _Page | Failure) -> None:
        if self.record:  # another page has failed
            return
        if isinstance(page, Failure):
            self._fail(Failure(f"page {number + 1}: {page.message}") if self.pages > 1 else page)
        else:
            try:
                self.draft.put(number, page.image)
                self.summaries[number] = page.summary
                self.extras |= page.extras
                if len(self.summaries) == self.pages:
                    self._write()
            except Exception as error:  # encoders may raise anything
                self._fail(Failure.of(error))
        self._advance(number, 1.0)

    def _write(self) -> None:
        job, overwrite = self.job, self.batch.overwrite
        if not self.is_done:
            try:
                write_picture(job.output, picture := self.draft.finish(), self.stamp, overwrite)
            except FileExistsError:
                self.is_done = is_stamped(job.output, self.stamp)  # another run may have done the same job
                if not self.is_done:
                    raise
        for path in self.unwritten:
            write_atomically(path, methodcaller("write", self.extras[path]), overwrite)
        if self.is_done:
            self._end("skipped")
            return
        pages = [self.summaries[number] for number in range(self.pages)]
        for page in pages:
            page["settings"] |= self.batch.settings | {"device": page["settings"]["device"]}
        record = pages[0] | {"dtype": picture.stacks[0].pixels.dtype.name, "versions": versions()}
        if len(pages) > 1:
            record["pages"], record["seconds"] = pages, sum(page["seconds"] for page in pages)
            record["warnings"] = [f"page {n}: {text}" for n, page in enumerate(pages, 1) for text in page["warnings"]]
        self._end("restored", **record | {"warnings": [*self.notes, *record["warnings"], *picture.notes]})

    def _fail(self, failure: Failure) -> None:
        source = str(self.job.source)
        self._end("failed", error=failure.message if source in failure.message else f"{source}: {failure.message}")

    def _end(self, status: str, **details: Any) -> None:
        self.record = {"input": str(self.job.source), "output": str(self.job.output), "status": status, **details}
        vars(self).pop("draft", None)  # the record may wait long for those before it, and the pixels need not


def _restore_page(page: np.ndarray, keywords: dict[str, Any], job: Job | None, observer: Observer) -> _Page:
    with warnings.catch_warnings(action="ignore", category=RestorationWarning):  # they are in the summary
        result = api.restore(page, **keywords, observer=observer)
    summary, files = result.summary(), {path: BytesIO() for path in (job.extras() if job else [])}
    summary["settings"] = summary["settings"] | {"device": str(keywords["device"]), "threads": torch.get_num_threads()}
    if job and job.report:
        result.plot().savefig(files[job.report], format=job.report.suffix[1:].lower())
    if job and job.start:
        write_weights(result.network, files[job.start])
    return _Page(result.image, summary, {path: file.getvalue() for path, file in files.items()})


def _read_masks(path: Path) -> list[np.ndarray]:
    """One for each page. A mask in colour counts as grey if its channels are equal."""
    require(path.is_file(), f"{path}: no such mask file")
    masks = []
    for stack in read_picture(path).stacks:
        for page in (stack.pages[..., :-1] if stack.alpha else stack.pages) != 0:
            masks.append(page[..., 0] if (page == page[..., :1]).all() else page)
    return masks


def _digest(setting: object) -> object:
    """A file stands in a stamp by its contents."""
    is_file = isinstance(setting, str) and Path(setting).is_file()
    return hashlib.sha256(Path(str(setting)).read_bytes()).hexdigest() if is_file else setting


def versions() -> dict[str, str]:
    return {name: version(name) for name in ("gsure-plugins", "deepinv", "torch", "numpy")}
