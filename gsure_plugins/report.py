"""The result of `restore`, and its picture."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.ndimage import maximum_filter

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from torch import nn

_ZOOM, _OVERVIEW = 96, 1000
_FLAG_COLOURS = {"missing": "cyan", "masked": "royalblue", "overlay": "lime", "unexplained": "magenta"}
_FLAG_COLOURS |= {"defect": "red", "clipped": "orange"}


@dataclass(frozen=True)
class Result:
    """A restored image, and what is known about it. Levels are in the image's units.

    Attributes:
        image: Floats, in the input's layout.
        sigma: The noise's standard deviation; its root mean square if it depends on the signal.
        risk: The estimated mean squared error in the part of the image that the measurement determines. NaN if the
            method has no estimate, or if it came out negative.
        history: ``(step, risk)`` pairs.
        noise: The model's name and parameters, and whether it was estimated.
        settings: The method, kernel, effort, seed and device that were used.
        warnings: Reasons not to trust the image.
        residual: The measurement minus the degraded result, in units of the noise's standard deviation.
        kernel: The ``(C, h, w)`` filter, or ``None`` for an operator that is no convolution.
        flagged: The samples that were not taken at face value, as boolean arrays of the input's shape. Only the kinds
            that were found are listed, of ``"missing"``, ``"masked"``, ``"overlay"``, ``"unexplained"``,
            ``"defect"`` and ``"clipped"``.
        network: The default method's, as adapted to this image. It can be the ``start`` for further images.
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

    def summary(self) -> dict[str, Any]:
        """All but the arrays, ready for JSON."""
        return {
            "settings": self.settings,
            "sigma": self.sigma,
            "noise": self.noise,
            "risk": self.risk if math.isfinite(self.risk) else None,
            "flagged": {kind: int(where.sum()) for kind, where in self.flagged.items()},
            "seconds": self.seconds,
            "warnings": self.warnings,
        }

    def plot(self) -> "Figure":
        """Input and result with a zoomed crop, the residual, the kernel's spectrum and the risk curve."""
        from matplotlib.figure import Figure

        figure = Figure(figsize=(15, 8), layout="constrained")
        axes = figure.subplot_mosaic(
            [["in", "out", "residual", "spectrum"], ["in zoom", "out zoom", "flagged", "risk"]]
        )
        stride = math.ceil(max(self.image.shape[:2]) / _OVERVIEW)
        shown = self._scene()
        limits = np.nanpercentile(shown[::stride, ::stride], (0.1, 99.9))
        zoom = _busiest_square(shown, stride)
        for name, title, image in (("in", "Input", self.measurement), ("out", "Result", self.image)):
            _show(axes[name], axes[f"{name} zoom"], title, image, self.image.shape[:2], zoom, limits)
        _show_residual(axes["residual"], self.residual)
        _show_flagged(axes["flagged"], self.flagged)
        _show_spectrum(axes["spectrum"], self.kernel, self.settings["threshold"], self.settings["scale"])
        _show_risk(axes["risk"], self.history, self.risk)
        heading = f"{self.settings['method']}, {self.noise['model']} noise, σ = {self.sigma:.3g}, {self.seconds:.1f} s"
        figure.suptitle("\n".join([heading, *(f"Warning: {text}" for text in self.warnings)]), parse_math=False)
        return figure

    def _scene(self) -> np.ndarray:
        """The image with NaN for what came back as it went in, which would set the range of the picture."""
        kept = [
            np.atleast_3d(self.flagged[kind]).any(2)
            for kind in ("missing", "masked", "overlay")
            if kind in self.flagged
        ]
        if not kept or self.kernel is None:
            return self.image
        scale, image = self.settings["scale"], self.image.copy()
        image[np.any(kept, 0).repeat(scale, 0).repeat(scale, 1)] = np.nan
        return image


def _busiest_square(image: np.ndarray, stride: int) -> tuple[int, int, int]:
    """Top, left and side of the square with the most edges."""
    side = max(min(_ZOOM, min(image.shape[:2]) // 2), 1)
    rows, columns = (np.linspace(0, n - side, 8 + stride).astype(int) for n in image.shape[:2])

    def edges(corner: tuple[int, int]) -> float:
        square = image[corner[0] : corner[0] + side, corner[1] : corner[1] + side]
        return float(np.nansum(np.abs(square[1:, 1:] - square[:-1, :-1])))

    return *max(((int(top), int(left)) for top in rows for left in columns), key=edges), side


def _show(
    whole: "Axes",
    zoomed: "Axes",
    title: str,
    image: np.ndarray,
    size: tuple[int, ...],
    zoom: tuple[int, int, int],
    limits: np.ndarray,
) -> None:
    def draw(axes: "Axes", pixels: np.ndarray, **options: Any) -> None:
        pixels = np.atleast_3d(pixels)
        pixels = pixels if pixels.shape[2] == 3 else pixels.mean(2)
        axes.imshow(np.clip((pixels - limits[0]) / (np.ptp(limits) or 1), 0, 1), "gray", vmin=0, vmax=1, **options)
        axes.set_axis_off()

    top, left, side = zoom
    stride, ratio = math.ceil(max(image.shape[:2]) / _OVERVIEW), image.shape[0] / size[0]
    draw(whole, image[::stride, ::stride], extent=(0, size[1], size[0], 0))
    whole.plot(left + side * np.array([0, 1, 1, 0, 0]), top + side * np.array([0, 0, 1, 1, 0]), color="gold")
    whole.set_title(title)
    rows, columns = (slice(int(start * ratio), math.ceil((start + side) * ratio)) for start in (top, left))
    draw(zoomed, image[rows, columns], interpolation="nearest")
    zoomed.set_title(f"{title}, zoomed")


def _show_residual(axes: "Axes", residual: np.ndarray) -> None:
    stride = math.ceil(max(residual.shape[:2]) / _OVERVIEW)
    layers = np.atleast_3d(residual[::stride, ::stride])
    picture = axes.imshow(layers.sum(2) / math.sqrt(layers.shape[2]), "RdBu", vmin=-3, vmax=3)
    axes.figure.colorbar(picture, ax=axes, location="bottom", panchor=False, label="standard deviations")
    axes.set(title="Residual: should look like noise", xticks=[], yticks=[])


def _show_flagged(axes: "Axes", flagged: dict[str, np.ndarray]) -> None:
    from matplotlib.colors import ListedColormap

    axes.set(
        title="Samples set aside" if flagged else "Every sample was used", xticks=[], yticks=[], frame_on=bool(flagged)
    )
    for kind, where in flagged.items():
        pixels = np.atleast_3d(where).any(2)
        stride = math.ceil(max(pixels.shape) / _ZOOM / 3)
        # Reduced by their maximum, so that a single sample stays visible.
        marks = maximum_filter(pixels, stride)[::stride, ::stride]
        axes.imshow(np.where(marks, 1, np.nan), ListedColormap([_FLAG_COLOURS[kind]]), interpolation="nearest")
        axes.plot([], [], "s", color=_FLAG_COLOURS[kind], label=f"{kind}: {where.sum():,}")
    if flagged:
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, 0), ncols=2, frameon=False)


def _show_spectrum(axes: "Axes", kernel: np.ndarray | None, threshold: float, scale: int) -> None:
    blurs = kernel is not None and kernel[0].size > 1
    axes.set_title("Kernel spectrum" if blurs else "There is no kernel")
    if kernel is None or not blurs:
        axes.set_axis_off()
        return
    size = max(512, *kernel.shape)
    for axis, label in ((0, "horizontal"), (1, "vertical")):
        axes.semilogy(np.fft.rfftfreq(size), np.abs(np.fft.rfft(kernel.mean(0).sum(axis), size)) + 1e-9, label=label)
    axes.axhline(threshold, color="black", linestyle="--", label="threshold")
    if scale > 1:
        axes.axvline(0.5 / scale, color="grey", linestyle=":", label="input's Nyquist limit")
    axes.set(xlabel="cycles per pixel", ylim=(1e-4, 2))
    axes.legend()


def _show_risk(axes: "Axes", history: list[tuple[int, float]], risk: float) -> None:
    axes.set_title("There is no estimate of the risk" if math.isnan(risk) else f"Estimated risk: {risk:.3g}")
    if math.isnan(risk) or len(history) < 2:
        axes.set_axis_off()
        return
    axes.plot(*zip(*history, strict=True), marker=".")
    axes.set(xlabel="step", ylabel="projected mean squared error")
