"""The result of `restore`, and which panels its picture has."""

import math
import textwrap
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gsure_plugins import panels
from gsure_plugins.layout import Layout

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from torch import nn


@dataclass(frozen=True)
class Result:
    """A restored image, and what is known about it. Levels are in the image's units.

    Of several time points or planes, ``sigma`` and ``risk`` are averages, and ``history``, ``noise``, ``kernel``,
    ``network`` and the picture are the first one's.

    Example:
        ```python
        result = gp.restore(photo, "disk:3")
        print(result.image.shape, result.sigma, result.warnings)
        result.plot().savefig("report.png")
        ```

    Attributes:
        image: Floats, with the input's axes.
        sigma: The noise's standard deviation; its root mean square if it depends on the signal.
        risk: The estimated mean squared error in the part of the image that the measurement determines. NaN if the
            method has no estimate, or if it came out negative.
        risk_error: The standard error of ``risk``. Only the default method estimates one.
        history: ``(step, risk)`` pairs.
        noise: The model's name and parameters, and whether it was estimated.
        settings: The method, kernel, effort, seed, voxel and device that were used, and whether it was a ``volume``.
        warnings: Reasons not to trust the image.
        measurement: The input, as floats in the image's units.
        residual: The measurement minus the degraded result, in units of the noise's standard deviation.
        kernel: The ``(C, h, w)`` or ``(C, d, h, w)`` filter, or ``None`` for an operator that is no convolution.
        flagged: The samples that were not taken at face value, as boolean arrays of the input's shape. Only the kinds
            that were found are listed, of ``"missing"``, ``"masked"``, ``"overlay"``, ``"unexplained"``,
            ``"defect"`` and ``"clipped"``.
        network: The default method's, as adapted to this image. It can be the ``start`` for further images.
        frames: The `summary` of each time point or plane that was restored on its own.
    """

    image: np.ndarray = field(repr=False)
    sigma: float
    risk: float
    history: list[tuple[int, float]] = field(repr=False)
    seconds: float
    noise: dict[str, Any]
    settings: dict[str, Any]
    warnings: list[str]
    measurement: np.ndarray = field(repr=False)
    residual: np.ndarray = field(repr=False)
    kernel: np.ndarray | None = field(repr=False)
    flagged: dict[str, np.ndarray] = field(repr=False, default_factory=dict)
    network: "nn.Module | None" = field(repr=False, default=None)
    risk_error: float = math.nan
    frames: list[dict[str, Any]] = field(repr=False, default_factory=list)
    _layouts: tuple[Layout, Layout] = field(repr=False, default=(Layout("YXC"), Layout("YXC")))

    def summary(self) -> dict[str, Any]:
        """All but the arrays, ready for JSON."""
        return {
            "settings": self.settings,
            "sigma": self.sigma,
            "noise": self.noise,
            "risk": self.risk if math.isfinite(self.risk) else None,
            "risk_error": self.risk_error if math.isfinite(self.risk_error) else None,
            "flagged": {kind: int(where.sum()) for kind, where in self.flagged.items()},
            "seconds": self.seconds,
            "warnings": self.warnings,
        }

    def plot(self) -> "Figure":
        """Input and result, the residual, the samples set aside, the kernel's spectrum and the risk curve.

        An image gets a zoomed crop, and a volume three orthogonal sections through its brightest voxel.
        """
        from matplotlib.figure import Figure

        of_input, of_image = self._layouts
        image, measurement = of_image.first(self.image), of_input.first(self.measurement)
        residual, flagged = of_input.first(self.residual), {k: of_input.first(v) for k, v in self.flagged.items()}
        scene, scale = self._scene(image, flagged), self.settings["scale"]
        if image.ndim == 4:
            figure = Figure(figsize=(15, 11), layout="constrained")
            rows = [[f"{row} {view}" for view in panels.SECTIONS] for row in ("Input", "Result", "Residual")]
            axes = figure.subplot_mosaic(
                [[*r, name] for r, name in zip(rows, ("spectrum", "risk", "flagged"), strict=True)]
            )
            panels.show_sections(axes, measurement, image, scene, residual, self.settings["voxel"])
        else:
            figure = Figure(figsize=(15, 8), layout="constrained")
            axes = figure.subplot_mosaic(
                [["in", "out", "residual", "spectrum"], ["in zoom", "out zoom", "flagged", "risk"]]
            )
            panels.show_pictures(
                axes, panels.as_picture(measurement), panels.as_picture(image), panels.as_picture(scene), scale
            )
            panels.show_residual(axes["residual"], panels.as_picture(residual), "Residual: should look like noise")
        panels.show_flagged(axes["flagged"], flagged)
        panels.show_spectrum(axes["spectrum"], self.kernel, self.settings["threshold"], scale)
        panels.show_risk(axes["risk"], self.history, self.risk)
        heading = f"{self.settings['method']}, {self.noise['model']} noise, σ = {self.sigma:.3g}, {self.seconds:.1f} s"
        # matplotlib's own wrapping would read dollar signs as mathematics.
        lines = [heading, *(textwrap.fill(f"Warning: {text}", 160) for text in self.warnings)]
        figure.suptitle("\n".join(lines), parse_math=False)
        return figure

    def _scene(self, image: np.ndarray, flagged: dict[str, np.ndarray]) -> np.ndarray:
        """The image with NaN for what came back as it went in, which would set the range of the picture."""
        kept = [flagged[kind].any(-1) for kind in ("missing", "masked", "overlay", "unexplained") if kind in flagged]
        if not kept or self.kernel is None:
            return image
        scale = self.settings["scale"]
        hidden = np.any(kept, 0).repeat(scale, -2).repeat(scale, -1)
        return np.where(hidden[..., None], np.nan, image) if hidden.shape == image.shape[:-1] else image


def joined(
    frames: list[Result], layout: Layout, counts: tuple[int, ...], measurement: np.ndarray, seconds: float
) -> Result:
    """One result in the input's ``layout``, from those of its frames."""
    first, of_image = frames[0], layout.holding(frames[0].image)
    nothing = np.broadcast_to(False, first.measurement.shape)
    kinds = dict.fromkeys(kind for frame in frames for kind in frame.flagged)
    places = defaultdict(list)
    for index, frame in zip(np.ndindex(counts), frames, strict=True):
        for text in frame.warnings:
            places[text].append(layout.name_of(index))
    return replace(
        first,
        image=of_image.joined([frame.image for frame in frames], counts),
        sigma=math.hypot(*(frame.sigma for frame in frames)) / math.sqrt(len(frames)),
        risk=sum(frame.risk for frame in frames) / len(frames),
        risk_error=math.hypot(*(frame.risk_error for frame in frames)) / len(frames),
        seconds=seconds,
        frames=[replace(frame, seconds=seconds / len(frames)).summary() for frame in frames],
        warnings=[text if len(at) >= len(frames) else f"{'; '.join(at)}: {text}" for text, at in places.items()],
        measurement=measurement,
        residual=layout.joined([frame.residual for frame in frames], counts),
        flagged={kind: layout.joined([f.flagged.get(kind, nothing) for f in frames], counts) for kind in kinds},
        _layouts=(layout, of_image),
    )
