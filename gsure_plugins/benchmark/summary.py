"""A benchmark's rows as a table and as plots."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from matplotlib.figure import Figure

from gsure_plugins.benchmark.presets import published_psnr
from gsure_plugins.benchmark.runner import Row
from gsure_plugins.io import write_atomically

_IMAGES = {"set5": 5, "set14": 14}
_COLUMNS = {"psnr": ".2f", "psnr_y": ".2f", "ssim": ".4f", "fsim": ".4f", "seconds": ".1f"}


def table(rows: Sequence[Row]) -> str:
    """Markdown: the means for each scenario and method, then each method's over all cases, then any errors."""
    scored = [row for row in rows if "error" not in row]
    lines = [["scenario", "method", "images", "PSNR", "Y-PSNR", "SSIM", "FSIM", "seconds", "published", "paper's best"]]
    for (dataset, scenario, crop, method), group in _grouped(scored, "set", "scenario", "crop", "method").items():
        comparable = crop is None and len(group) == _IMAGES.get(dataset)
        figures = published_psnr(dataset, scenario, method) if comparable else (None, None)
        label = f"{dataset} {scenario}" + (f", {crop}×{crop} crops" if crop else "")
        lines.append([label, method, *_means(group), *(f"{figure:.2f}" if figure else "" for figure in figures)])
    if len(_grouped(scored, "scenario")) > 1:
        lines += [["mean", method, *_means(group), "", ""] for (method,), group in _grouped(scored, "method").items()]
    lines = [[re.sub(r"([|\\<>*_`\[\]])", r"\\\1", " ".join(cell.split())) for cell in line] for line in lines]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    text = ["| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines]
    errors = [f"failed: {row['method']} on {row['image']}: {row['error']}" for row in rows if "error" in row]
    return "\n".join(text + errors)


def draw(rows: Sequence[Row], folder: Path) -> None:
    """Write quality against time, and for each case PSNR and estimated risk against the step."""
    scored = [row for row in rows if "error" not in row]
    folder.mkdir(parents=True, exist_ok=True)
    figure = Figure(figsize=(8, 5), layout="constrained")
    axes = figure.subplots()
    for (method,), group in _grouped(scored, "method").items():
        point = fmean(row["seconds"] for row in group), fmean(row["psnr"] for row in group)
        axes.scatter(*point, s=70, marker="s" if method.startswith("peer:") else "o", label=_as_text(method))
    figure.legend(loc="outside right upper")
    axes.set(xscale="log", xlabel="seconds an image", ylabel="mean PSNR (dB)")
    axes.margins(0.12)
    _save(figure, folder, "quality-against-time")

    for case, group in _grouped([row for row in scored if row["curve"]], "set", "scenario", "image").items():
        figure = Figure(figsize=(11, 4), layout="constrained")
        for column, axes, label in zip((1, 2), figure.subplots(1, 2), ("PSNR (dB)", "estimated risk"), strict=True):
            for row in group:
                points = [(point[0], point[column]) for point in row["curve"] if point[column] is not None]
                axes.plot(*(zip(*points, strict=True) if points else ([], [])), label=_as_text(row["method"]))
            axes.set(xlabel="step", ylabel=label)
        axes.set_yscale("symlog", linthresh=1e-4)
        axes.legend()
        figure.suptitle(" ".join(case), parse_math=False)
        _save(figure, folder, "-".join([*case[:2], Path(case[2]).stem]))


def _as_text(label: str) -> str:
    return label.replace("$", r"\$")


def _save(figure: Figure, folder: Path, name: str) -> None:
    write_atomically(
        folder / (re.sub(r"[^\w.-]+", "-", name) + ".png"), lambda file: figure.savefig(file, format="png")
    )


def _grouped(rows: Sequence[Row], *names: str) -> dict[tuple, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row[name] for name in names)].append(row)
    return groups


def _means(group: Sequence[Row]) -> list[str]:
    # Earlier releases stored no Y-PSNR.
    columns: Iterator[list[Any]] = ([row.get(name) for row in group] for name in _COLUMNS)
    means = [
        "" if None in values else format(fmean(values), spec)
        for values, spec in zip(columns, _COLUMNS.values(), strict=True)
    ]
    return [str(len(group)), *means]
