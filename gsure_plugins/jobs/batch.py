"""Restore files page by page or volume by volume, and skip those that are done."""

import hashlib
import json
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from importlib.metadata import version
from io import BytesIO
from itertools import batched, groupby
from operator import methodcaller
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from gsure_plugins import api
from gsure_plugins.arrays import check_size, checked_voxel
from gsure_plugins.by_name import build_method, choose_device, device_warnings
from gsure_plugins.errors import RestorationWarning, require
from gsure_plugins.fitting import Observer, Progress, as_method
from gsure_plugins.io import Draft, is_stamped, read_picture, write_atomically, write_picture
from gsure_plugins.io.given import GivenKernel
from gsure_plugins.jobs import machine, workers
from gsure_plugins.jobs.parts import Divider, Part
from gsure_plugins.jobs.planning import Job, claim
from gsure_plugins.jobs.ranks import Rank
from gsure_plugins.jobs.workers import Failure, Task
from gsure_plugins.models.self_trained.weights import write_weights

Record = dict[str, Any]
_FILE_SETTINGS = ("dtype", "axes")
# What a fit may need, for the networks and for each sample of the result.
_FIT_BYTES, _SAMPLE_BYTES = 10**9, 56
_STEPS_A_FILE, _GPU_PAGES = 1000, 16


class _Pages(NamedTuple):
    images: list[np.ndarray]
    summaries: list[Record]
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
    divider: Divider = field(init=False)
    masks: list[np.ndarray] = field(init=False)

    def __post_init__(self) -> None:
        machine.use_threads(1)  # a process that has used more cannot be forked
        kernel, scale = GivenKernel(self.settings["kernel"]), self.settings["scale"]
        self.masks = _read_masks(Path(self.settings["mask"])) if self.settings["mask"] else []
        # Fail once on a bad setting, and not once for each file.
        check_size(1, 1, 1, scale)
        voxel = checked_voxel(self.settings.get("voxel"))
        choose_device(self.settings["device"])
        names = ("method", "effort", "seed", "options", "denoiser", "denoiser_options", "loss")
        model = build_method(**{name: self.settings[name] for name in names})
        saves = any(job.start for job in self.jobs)
        require(not saves or hasattr(model, "start"), "only the default method has a network for --save-start")
        in_depth = as_method(model).takes_volumes and scale == 1 and self.settings["operator"] is None
        self.divider = Divider(
            kernel, voxel, self.settings["axes"], scale, scale, not self.settings["trust_kernel"], in_depth
        )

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

    def stamp(self, source: Path, has_volumes: bool = False) -> str:
        """Names the input's bytes and the settings. It is stored in the output, so its form must not change."""
        kernel = self.divider.kernel.identity(briefly=has_volumes)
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
        self.parts, self.notes = list[Part](), device_warnings(batch.settings["device"])

    def fraction(self) -> float:
        return 1.0 if self.record else self.pages_done / self.pages

    def tasks(self, device: torch.device, files: int, most: int) -> Iterator[Task]:
        """One for each part that is needed, where ``most`` may run at once, and the batch has so many files."""
        settings = self.batch.settings
        keywords = {key: value for key, value in settings.items() if key not in _FILE_SETTINGS}
        try:
            self._open()
            at_once = min(files * self.pages, most)
            for numbers in () if self.record else self._together(device):
                part, job = self.parts[numbers[0]], self.job if numbers[0] == 0 else None
                page = self.draft.measurement(part.pages)
                own: dict[str, Any] = {"device": device, "mask": self._mask(part)}
                if len(numbers) > 1:
                    page = np.ma.stack([self.draft.measurement(self.parts[number].pages) for number in numbers])
                    own["axes"] = "TYXC"
                yield Task(
                    partial(_restore_pages, page, keywords | part.keywords | own, job),
                    threads=machine.threads_each(at_once, page[..., 0].size * settings["scale"] ** 2),
                    memory=_FIT_BYTES + _SAMPLE_BYTES * page.size * settings["scale"] ** 2,
                    is_alone=at_once == 1,
                    on_progress=partial(self._advance, numbers),
                    on_end=partial(self._take, numbers),
                )
                if self.record:  # another page has failed
                    break
        except Exception as error:  # decoders may raise anything
            self._fail(Failure.of(error))
        self.changed()

    def _together(self, device: torch.device) -> Iterator[tuple[int, ...]]:
        """The parts' numbers, in groups. A GPU takes a stack's pages as a batch."""
        for _, same in groupby(range(self.pages), lambda number: id(self.parts[number].keywords)):
            numbers = list(same)
            is_batch = device.type == "cuda" and not self.batch.masks and not self.parts[numbers[0]].is_volume
            yield from batched(numbers, _GPU_PAGES if is_batch else 1)  # noqa: B911

    def _open(self) -> None:
        job, batch = self.job, self.batch
        require(job.source.is_file(), f"{job.source}: no such file")
        scale, divider = batch.settings["scale"], batch.divider
        read = cache(partial(read_picture, job.source, scale, batch.settings["axes"], divider.check_header))
        divided = cache(lambda: divider.parts(read()))
        # A volume's kernel has too many weights to spell out, and only the image tells it from one of many channels.
        self.stamp = batch.stamp(job.source, divider.kernel.is_bulky and divided()[0][0].is_volume)
        # Such an output may have been edited since, so it is kept even if its report is still to be drawn.
        self.is_done = not batch.overwrite and is_stamped(job.output, self.stamp)
        if self.is_done and all(path.exists() for path in job.extras()):
            self._end("skipped")
            return
        self.draft = Draft(read(), job.output, scale, batch.settings["dtype"])
        self.parts, notes = divided()
        self.notes += notes
        self.pages = 1 if self.is_done else len(self.parts)
        masks, depths = len(batch.masks), {len(part.pages) for part in self.parts}
        require(
            masks in (0, 1, len(self.draft)) or depths == {masks},
            f"the mask has {masks} pages, and the image {len(self.draft)}",
        )
        self.unwritten = [path for path in job.extras() if not (self.is_done and path.exists())]
        for path in [job.output] * (not self.is_done) + self.unwritten:
            claim(path, batch.overwrite)

    def _mask(self, part: Part) -> np.ndarray | None:
        """The mask has one page, or one for each of the file's, or one for each of a volume's."""
        masks = self.batch.masks
        if len(masks) < 2:
            return None if not masks else masks[0][None] if part.is_volume else masks[0]
        chosen = [masks[page] for page in part.pages] if len(masks) == len(self.draft) else masks
        return np.stack(np.broadcast_arrays(*map(np.atleast_3d, chosen))) if part.is_volume else chosen[0]

    def _name(self, *numbers: int) -> str:
        if len(numbers) > 1:
            return f"pages {numbers[0] + 1} to {numbers[-1] + 1}"
        return f"{'volume' if self.parts[numbers[0]].is_volume else 'page'} {numbers[0] + 1}"

    def _advance(self, numbers: tuple[int, ...], fraction: float) -> None:
        self.pages_done += len(numbers) * (fraction - self.fractions.get(numbers[0], 0.0))
        self.fractions[numbers[0]] = fraction
        self.changed()

    def _take(self, numbers: tuple[int, ...], page: _Pages | Failure) -> None:
        if self.record:  # another page has failed
            return
        if isinstance(page, Failure):
            self._fail(Failure(f"{self._name(*numbers)}: {page.message}") if self.pages > 1 else page)
        else:
            try:
                for number, image, summary in zip(numbers, page.images, page.summaries, strict=True):
                    self.draft.put(self.parts[number].pages, image)
                    self.summaries[number] = summary
                self.extras |= page.extras
                if len(self.summaries) == self.pages:
                    self._write()
            except Exception as error:  # encoders may raise anything
                self._fail(Failure.of(error))
        self._advance(numbers, 1.0)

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
            page["settings"] |= self.batch.settings | {key: page["settings"][key] for key in ("device", "voxel")}
        record = pages[0] | {"dtype": picture.stacks[0].pixels.dtype.name, "versions": versions()}
        if len(pages) > 1:
            record["pages"], record["seconds"] = pages, sum(page["seconds"] for page in pages)
            record["warnings"] = [
                f"{self._name(n)}: {text}" for n, page in enumerate(pages) for text in page["warnings"]
            ]
        self._end("restored", **record | {"warnings": [*self.notes, *record["warnings"], *picture.notes]})

    def _fail(self, failure: Failure) -> None:
        source = str(self.job.source)
        self._end("failed", error=failure.message if source in failure.message else f"{source}: {failure.message}")

    def _end(self, status: str, **details: Any) -> None:
        self.record = {"input": str(self.job.source), "output": str(self.job.output), "status": status, **details}
        vars(self).pop("draft", None)  # the record may wait long for those before it, and the pixels need not


def _restore_pages(page: np.ndarray, keywords: dict[str, Any], job: Job | None, observer: Observer) -> _Pages:
    with warnings.catch_warnings(action="ignore", category=RestorationWarning):  # they are in the summary
        result = api.restore(page, **keywords, observer=observer)
    is_batch, files = keywords["axes"] == "TYXC", {path: BytesIO() for path in (job.extras() if job else [])}
    images, summaries = (list(result.image), result.frames) if is_batch else ([result.image], [result.summary()])
    for summary in summaries:
        summary["settings"] = summary["settings"] | {"threads": torch.get_num_threads()}
    if job and job.report:
        result.plot().savefig(files[job.report], format=job.report.suffix[1:].lower())
    if job and job.start:
        write_weights(result.network, files[job.start])
    return _Pages(images, summaries, {path: file.getvalue() for path, file in files.items()})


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
