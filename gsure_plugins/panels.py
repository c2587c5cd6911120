"""The panels of a result's picture. Each draws arrays, with their channels last, on axes that it is given."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.ndimage import maximum_filter

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ZOOM, _OVERVIEW = 96, 1000
SECTIONS, _VOLUME_GAMMA = ("XY", "XZ", "YZ"), 0.5  # or its peaks would leave the rest black
_FLAG_COLOURS = {"missing": "cyan", "masked": "royalblue", "overlay": "lime", "unexplained": "magenta"}
_FLAG_COLOURS |= {"defect": "red", "clipped": "orange"}


def as_picture(frame: np.ndarray) -> np.ndarray:
    """``(H, W, C)``. Of a measurement with more axes it is the first plane, and one with fewer is folded into rows."""
    if frame.ndim >= 3:
        return frame[(0,) * (frame.ndim - 3)]
    side = math.isqrt(frame.size)
    return frame.ravel()[: side**2].reshape(side, side, 1)


def show_pictures(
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


def show_sections(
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
            return [as_picture(volume)] * 3
        return [volume[(slice(None),) * axis + (index,)] for axis, index in enumerate(point)]

    for row, volume, ranged in (
        ("Input", measurement, measurement),
        ("Result", image, scene),
        ("Residual", residual, None),
    ):
        # Deconvolution raises a volume's peaks many times over, so each row has its own range.
        values = np.concatenate([section.ravel() for section in sections(volume if ranged is None else ranged)])
        limits = np.percentile(values[np.isfinite(values)], (0.1, 99.9))
        for axis, (view, section) in enumerate(zip(SECTIONS, sections(volume), strict=True)):
            down, across = (side for other, side in enumerate(sides) if other != axis)
            panel, title = axes[f"{row} {view}"], f"{row}, {view} at {'ZYX'[axis]} = {point[axis]}"
            if ranged is None:
                show_residual(panel, section, title, down / across)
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


def show_residual(axes: "Axes", residual: np.ndarray, title: str, aspect: float = 1.0) -> None:
    stride = math.ceil(max(residual.shape[:2]) / _OVERVIEW)
    layers = residual[::stride, ::stride]
    picture = axes.imshow(layers.sum(2) / math.sqrt(layers.shape[2]), "RdBu", vmin=-3, vmax=3, aspect=aspect)
    axes.figure.colorbar(picture, ax=axes, location="bottom", panchor=False, label="standard deviations")
    axes.set(title=title, xticks=[], yticks=[])


def show_flagged(axes: "Axes", flagged: dict[str, np.ndarray]) -> None:
    from matplotlib.colors import ListedColormap

    axes.set(
        title="Samples set aside" if flagged else "Every sample was used", xticks=[], yticks=[], frame_on=bool(flagged)
    )
    for kind, where in flagged.items():
        pixels = as_picture(where.any(0) if where.ndim == 4 else where).any(2)
        stride = math.ceil(max(pixels.shape) / _ZOOM / 3)
        # Reduced by their maximum, so that a single sample stays visible.
        marks = maximum_filter(pixels, stride)[::stride, ::stride]
        axes.imshow(np.where(marks, 1, np.nan), ListedColormap([_FLAG_COLOURS[kind]]), interpolation="nearest")
        axes.plot([], [], "s", color=_FLAG_COLOURS[kind], label=f"{kind}: {where.sum():,}")
    if flagged:
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, 0), ncols=2, frameon=False)


def show_spectrum(axes: "Axes", kernel: np.ndarray | None, threshold: float, scale: int) -> None:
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


def show_risk(axes: "Axes", history: list[tuple[int, float]], risk: float) -> None:
    axes.set_title("There is no estimate of the risk" if math.isnan(risk) else f"Estimated risk: {risk:.3g}")
    if math.isnan(risk) or len(history) < 2:
        axes.set_axis_off()
        return
    axes.plot(*zip(*history, strict=True), marker=".")
    axes.set(xlabel="step", ylabel="projected mean squared error")
