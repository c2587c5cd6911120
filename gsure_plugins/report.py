"""The result of `restore`, and its picture."""

import math
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.ndimage import maximum_filter

from gsure_plugins.layout import Layout

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from torch import nn

_ZOOM, _OVERVIEW = 96, 1000
_SECTIONS, _VOLUME_GAMMA = ("XY", "XZ", "YZ"), 0.5  # or its peaks would leave the rest black
_FLAG_COLOURS = {"missing": "cyan", "masked": "royalblue", "overlay": "lime", "unexplained": "magenta"}
_FLAG_COLOURS |= {"defect": "red", "clipped": "orange"}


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
            rows = [[f"{row} {view}" for view in _SECTIONS] for row in ("Input", "Result", "Residual")]
            axes = figure.subplot_mosaic(
                [[*r, name] for r, name in zip(rows, ("spectrum", "risk", "flagged"), strict=True)]
            )
            _show_sections(axes, measurement, image, scene, residual, self.settings["voxel"])
        else:
            figure = Figure(figsize=(15, 8), layout="constrained")
            axes = figure.subplot_mosaic(
                [["in", "out", "residual", "spectrum"], ["in zoom", "out zoom", "flagged", "risk"]]
            )
            _show_pictures(axes, _as_picture(measurement), _as_picture(image), _as_picture(scene), scale)
            _show_residual(axes["residual"], _as_picture(residual), "Residual: should look like noise")
        _show_flagged(axes["flagged"], flagged)
        _show_spectrum(axes["spectrum"], self.kernel, self.settings["threshold"], scale)
        _show_risk(axes["risk"], self.history, self.risk)
        heading = f"{self.settings['method']}, {self.noise['model']} noise, σ = {self.sigma:.3g}, {self.seconds:.1f} s"
        figure.suptitle(
            "\n".join([heading, *(f"Warning: {text}" for text in self.warnings)]), parse_math=False, wrap=True
        )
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


def _as_picture(frame: np.ndarray) -> np.ndarray:
    """``(H, W, C)``. Of a measurement with more axes it is the first plane, and one with fewer is folded into rows."""
    if frame.ndim >= 3:
        return frame[(0,) * (frame.ndim - 3)]
    side = math.isqrt(frame.size)
    return frame.ravel()[: side**2].reshape(side, side, 1)


def _show_pictures(
    axes: dict[str, "Axes"], measurement: np.ndarray, image: np.ndarray, scene: np.ndarray, scale: int
) -> None:
    stride = math.ceil(max(image.shape[:2]) / _OVERVIEW)
    limits, zoom = np.nanpercentile(scene[::stride, ::stride], (0.1, 99.9)), _busiest_square(scene, stride)
    _show(axes["out"], axes["out zoom"], "Result", image, image.shape[:2], zoom, limits)
    if any(n * scale != full for n, full in zip(measurement.shape[:2], image.shape, strict=False)):
        # Such as a sinogram, which shares neither the image's places nor its range.
        limits, zoom = np.nanpercentile(measurement, (0.1, 99.9)), _busiest_square(measurement, stride)
        image = measurement
    _show(axes["in"], axes["in zoom"], "Input", measurement, image.shape[:2], zoom, limits)


def _show_sections(
    axes: dict[str, "Axes"],
    measurement: np.ndarray,
    image: np.ndarray,
    scene: np.ndarray,
    residual: np.ndarray,
    voxel: tuple[float, ...] | None,
) -> None:
    brightest = [np.nan_to_num(plane.sum(-1), nan=-np.inf).max() for plane in scene]
    plane = int(np.argmax(brightest))
    point = (plane, *np.unravel_index(np.nan_to_num(scene[plane].sum(-1), nan=-np.inf).argmax(), scene.shape[1:3]))
    sides = voxel if voxel and len(voxel) == 3 else (1.0, 1.0, 1.0)

    def sections(volume: np.ndarray) -> list[np.ndarray]:
        if volume.shape[:-1] != image.shape[:-1]:
            return [_as_picture(volume)] * 3
        return [volume[(slice(None),) * axis + (index,)] for axis, index in enumerate(point)]

    for row, volume, ranged in (
        ("Input", measurement, measurement),
        ("Result", image, scene),
        ("Residual", residual, None),
    ):
        # Deconvolution raises a volume's peaks many times over, so each row has its own range.
        values = np.concatenate([section.ravel() for section in sections(volume if ranged is None else ranged)])
        limits = np.percentile(values[np.isfinite(values)], (0.1, 99.9))
        for axis, (view, section) in enumerate(zip(_SECTIONS, sections(volume), strict=True)):
            down, across = (side for other, side in enumerate(sides) if other != axis)
            panel, title = axes[f"{row} {view}"], f"{row}, {view} at {'ZYX'[axis]} = {point[axis]}"
            if ranged is None:
                _show_residual(panel, section, title, down / across)
            else:
                stride = math.ceil(max(section.shape[:2]) / _OVERVIEW)
                _draw(panel, section[::stride, ::stride], limits, _VOLUME_GAMMA, aspect=down / across)
                panel.set_title(title + f"\nfrom {limits[0]:.3g} to {limits[1]:.3g}" * (axis == 0))


def _draw(axes: "Axes", pixels: np.ndarray, limits: np.ndarray, gamma: float = 1.0, **options: Any) -> None:
    pixels = pixels if pixels.shape[2] == 3 else pixels.mean(2)
    axes.imshow(np.clip((pixels - limits[0]) / (np.ptp(limits) or 1), 0, 1) ** gamma, "gray", vmin=0, vmax=1, **options)
    axes.set_axis_off()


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
    top, left, side = zoom
    stride, ratio = math.ceil(max(image.shape[:2]) / _OVERVIEW), image.shape[0] / size[0]
    _draw(whole, image[::stride, ::stride], limits, extent=(0, size[1], size[0], 0))
    whole.plot(left + side * np.array([0, 1, 1, 0, 0]), top + side * np.array([0, 0, 1, 1, 0]), color="gold")
    whole.set_title(title)
    rows, columns = (slice(int(start * ratio), math.ceil((start + side) * ratio)) for start in (top, left))
    _draw(zoomed, image[rows, columns], limits, interpolation="nearest")
    zoomed.set_title(f"{title}, zoomed")


def _show_residual(axes: "Axes", residual: np.ndarray, title: str, aspect: float = 1.0) -> None:
    stride = math.ceil(max(residual.shape[:2]) / _OVERVIEW)
    layers = residual[::stride, ::stride]
    picture = axes.imshow(layers.sum(2) / math.sqrt(layers.shape[2]), "RdBu", vmin=-3, vmax=3, aspect=aspect)
    axes.figure.colorbar(picture, ax=axes, location="bottom", panchor=False, label="standard deviations")
    axes.set(title=title, xticks=[], yticks=[])


def _show_flagged(axes: "Axes", flagged: dict[str, np.ndarray]) -> None:
    from matplotlib.colors import ListedColormap

    axes.set(
        title="Samples set aside" if flagged else "Every sample was used", xticks=[], yticks=[], frame_on=bool(flagged)
    )
    for kind, where in flagged.items():
        pixels = _as_picture(where.any(0) if where.ndim == 4 else where).any(2)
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
    grey = kernel.mean(0)
    for axis, label in zip(reversed(range(grey.ndim)), ("horizontal", "vertical", "axial"), strict=False):
        profile = np.moveaxis(grey, axis, 0).reshape(grey.shape[axis], -1).sum(1)
        axes.semilogy(np.fft.rfftfreq(size), np.abs(np.fft.rfft(profile, size)) + 1e-9, label=label)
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
