"""Which output belongs to which input, and what may be replaced."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gsure_plugins.errors import InputError, require
from gsure_plugins.io import IMAGE_SUFFIXES, kernel_file, suffix_of

_REPORT_SUFFIXES = (".png", ".pdf", ".svg")


@dataclass(frozen=True)
class Job:
    source: Path
    output: Path
    report: Path | None = None
    start: Path | None = None

    def extras(self) -> list[Path]:
        """What is written beside the output, from its first page."""
        return [path for path in (self.report, self.start) if path]


def plan(
    inputs: Sequence[Path], output: str, report: Path | None, start: Path | None, read: Sequence[object]
) -> list[Job]:
    """Pair inputs with outputs. Several inputs, or a folder, go into a folder under their own names.

    ``start`` is where to save the adapted network, and ``read`` holds the settings that may name a file.
    """
    protected = [kernel_file(name) for name in read if isinstance(name, str) and kernel_file(name).is_file()]
    sources = []
    for path in inputs:
        found = [path]
        if path.is_dir():
            images = (file for file in sorted(path.iterdir()) if suffix_of(file) and file.is_file())
            found = [file for file in images if file.name[0] != "." and not any(map(file.samefile, protected))]
            require(found, f"{path}: the folder holds no {', '.join(IMAGE_SUFFIXES)} files")
        sources += found
    sources, target = list(dict.fromkeys(sources)), Path(output)
    several = len(inputs) > 1 or inputs[0].is_dir()
    if several or target.is_dir() or output.endswith(("/", os.sep)):
        require(not target.is_file(), f"{target} is a file; with several inputs the output is a folder")
        like_a_file = suffix_of(target) and not target.is_dir() and output[-1] not in "/" + os.sep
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
    if start:
        require(len(jobs) == 1 and start.suffix == ".npz", "--save-start needs a single input, and a .npz file")
        jobs = [replace(jobs[0], start=start)]
    written = [path for job in jobs for path in (job.output, *job.extras())]
    refuse_inputs(written, sources + protected)
    path, count = Counter(path.resolve() for path in written).most_common(1)[0]
    require(count == 1, f"{count} outputs would be written to {path}")
    return jobs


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
        overwrite or not os.path.lexists(path),
        f"{path} exists and is not this job's result; use --overwrite to replace it",
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    require(os.access(path.parent, os.W_OK), f"the folder {path.parent} is not writable")
