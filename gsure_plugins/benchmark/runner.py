"""Run every entrant on every case, saving after each so that a run can be resumed."""

import json
import math
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from gsure_plugins.benchmark.cases import Case
from gsure_plugins.benchmark.entrants import Entrant
from gsure_plugins.by_name import choose_device
from gsure_plugins.errors import GsureError, InputError
from gsure_plugins.fitting import Observer, Progress, as_method
from gsure_plugins.fitting.method import psnr
from gsure_plugins.fitting.outcome import ignore
from gsure_plugins.io import write_atomically

FORMAT = "gsure-plugins benchmark/1"
_LUMA = (65.481, 128.553, 24.966)
Row = dict[str, Any]


def run(
    cases: Sequence[Case],
    entrants: Sequence[Entrant],
    output: Path,
    device: str | None = None,
    watch: Callable[[str], Observer] = lambda label: ignore,
) -> list[Row]:
    """Return a row for each pair. Those already in ``output`` are not run again, and its other rows are kept."""
    chosen, saved = choose_device(device), _load(output)
    output.parent.mkdir(parents=True, exist_ok=True)
    rows = []
    for case in cases:
        digest = case.digest()
        for entrant in entrants:
            key = {
                "set": case.dataset,
                "scenario": case.scenario.name,
                "image": case.truth.name,
                "crop": case.crop,
                "method": entrant.name,
                "settings": json.loads(json.dumps(entrant.settings)),
                "device": chosen.type,
                "digest": digest,
            }
            # A row without a digest is taken at its word.
            row = next(
                (row for row in saved if all(row.get(name, value) == value for name, value in key.items())), None
            )
            if row is None:
                try:
                    row = key | _score(
                        case, entrant, chosen, watch(f"{entrant.name} {case.scenario.name} {case.truth.stem}")
                    )
                except GsureError as error:
                    row = key | {"error": str(error)}
                else:
                    saved.append(row)
                    text = json.dumps({"format": FORMAT, "rows": saved}, indent=1)
                    write_atomically(output, lambda file, text=text: file.write(text.encode()))  # type: ignore[misc]
            rows.append(row)
    return rows


def _load(path: Path) -> list[Row]:
    if not path.exists():
        return []
    try:
        contents = json.loads(path.read_bytes())
    except ValueError:
        contents = None
    if not isinstance(contents, dict) or contents.get("format") != FORMAT:
        raise InputError(f"{path} exists and is not a benchmark's results; choose another --output")
    return contents["rows"]


def _score(case: Case, entrant: Entrant, device: torch.device, observer: Observer) -> Row:
    x, y, physics = case.load(device)
    rows: list[Row] = []
    for model in entrant.candidates:
        curve: list[tuple[int, float | None, float | None]] = []

        def record(progress: Progress, curve: list = curve) -> None:
            observer(progress)
            quality = None if progress.image is None else psnr(progress.image, x)
            curve.append((progress.step, quality, _finite_or_none(progress.risk)))

        method, started = as_method(model, entrant.settings.get("seed", 0)), time.perf_counter()
        plan = method.plan() if case.measurement is None else replace(method.plan(), needs_margin=lambda *_: True)
        outcome = method.runs(y, physics, plan, record)[0].outcome
        quality = psnr(outcome.image, x)  # waits for the GPU
        seconds = time.perf_counter() - started
        row = {"psnr": quality, "seconds": seconds, "risk": _finite_or_none(outcome.risk), "runner": outcome.runner}
        row["psnr_y"] = luma_psnr(outcome.image, x, case.scenario.scale)
        rows.append(row | _similarities(outcome.image, x) | {"warnings": outcome.warnings, "curve": curve})
    return max(rows, key=lambda row: row["psnr"]) | {"threads": torch.get_num_threads()}


def luma_psnr(image: Tensor, truth: Tensor, scale: int) -> float | None:
    """As super-resolution papers score: on the Y of MATLAB's YCbCr, without a border of ``scale`` pixels."""
    border = scale if scale > 1 else 0
    if truth.shape[1] not in (1, 3) or min(truth.shape[2:]) <= 2 * border:
        return None
    error = (image.clamp(0, 1) - truth).double()[..., border : -border or None, border : -border or None]
    if truth.shape[1] == 3:
        error = error.movedim(1, -1) @ error.new_tensor(_LUMA) / 255
    return _finite_or_none(float(-10 * error.square().mean().log10()))


def _finite_or_none(value: float) -> float | None:
    return value if math.isfinite(value) else None


def _similarities(image: Tensor, truth: Tensor) -> Row:
    """SSIM with an 11×11 Gaussian window, averaged over channels with no downsampling; and FSIM on luminance."""
    if find_spec("piq") is None or truth.shape[1] not in (1, 3) or truth.min() < 0 or truth.max() > 1:
        return {"ssim": None, "fsim": None}
    with warnings.catch_warnings(action="ignore"):
        import piq

        image = image.clamp(0, 1)
        fsim = piq.fsim(image, truth, chromatic=False)
        return {"ssim": float(piq.ssim(image, truth, downsample=False)), "fsim": float(fsim)}  # type: ignore[arg-type]
