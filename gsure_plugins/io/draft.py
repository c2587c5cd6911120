"""An output in the making: the pages to fit, and how their results are stored."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.ndimage import uniform_filter

from gsure_plugins.arrays import full_range
from gsure_plugins.errors import require
from gsure_plugins.io.files import PHOTO_TYPES, suffix_of, suited_to
from gsure_plugins.io.picture import Picture, Stack, limits, resampled, rounded

_DISPLAY_TYPES = ("uint8", "uint16")
_OVERSHOOT = 1.01  # cutting a peak off by less takes under 1% of its flux


class Draft:
    """Refuses at once an output that cannot hold ``picture``. Pages may then be put in any order.

    Args:
        scale: How many times finer the results are.
        dtype: The output's type. By default it is the input's, where the format has it.
        saturate: Cut off what outgrows that type without a word, as a sensor does. Otherwise it is written as floats
            where that may be, and noted.
    """

    def __init__(self, picture: Picture, path: Path, scale: float, dtype: str | None, saturate: bool = False) -> None:
        self.source, self.scale = suited_to(path, picture, scale, dtype), scale
        photo_types = PHOTO_TYPES.get(suffix_of(path))
        self._stacks = [
            _Pages(stack, *_storage(stack, dtype, photo_types), not dtype and not photo_types, saturate)
            for stack in self.source.stacks
        ]
        self._places = [(pages, index) for pages in self._stacks for index in range(len(pages.stack.pages))]
        require(
            not all(stack.unmeasured(page).all() for stack in picture.stacks for page in stack.pages),
            "every sample is NaN or blank",
        )

    def __len__(self) -> int:
        return len(self._places)

    def measurement(self, numbers: range) -> np.ma.MaskedArray:
        """A page's colours, or those of a volume's pages. What is not measured, or is fully transparent, is masked."""
        pages, index = self._places[numbers.start]
        planes = slice(index, index + len(numbers) * numbers.step, numbers.step)
        return pages.measurement(planes if len(numbers) > 1 else index)

    def put(self, numbers: range, values: np.ndarray) -> None:
        """Take the result for that `measurement`, in `restore`'s units."""
        planes = values if len(numbers) > 1 else [values]
        require(
            len(planes) == len(numbers) and planes[0].ndim == 3,
            f"the operator gives an array of shape {values.shape}, which is no image; call it from Python",
        )
        for number, plane in zip(numbers, planes, strict=True):
            pages, index = self._places[number]
            pages.put(index, plane)

    def finish(self) -> Picture:
        stacks = [pages.finish(self.scale) for pages in self._stacks]
        notes = dict.fromkeys([*self.source.notes, *(note for pages in self._stacks for note in pages.notes)])
        return replace(self.source, stacks=stacks, scale=self.scale, notes=list(notes))


class _Pages:
    """The results for one stack. Its values are multiplied by ``gain`` and stored as ``dtype``."""

    def __init__(self, stack: Stack, dtype: np.dtype, gain: float, widen: bool, saturate: bool) -> None:
        self.stack, self.dtype, self.gain, self.saturate = stack, dtype, gain, saturate
        # Opacity, inks and colour profiles define a white, and viewers would show floats in counts as blank.
        self.widen = widen and not (stack.alpha or stack.profile) and stack.photometric in (None, "minisblack", "rgb")
        self.results: dict[int, np.ndarray] = {}
        self.notes = [f"values are multiplied by {gain:.6g}, to fill the range of {dtype}"] * (gain != 1)

    def measurement(self, index: int | slice) -> np.ma.MaskedArray:
        colours, hidden = self._split(self.stack.pages[index])
        # A page with nothing to restore is a blank one, and `put` gives it its samples back.
        if hidden.all():
            return np.ma.masked_array(np.zeros_like(colours))
        return np.ma.masked_array(colours, hidden if hidden.any() else np.ma.nomask)

    def put(self, index: int, values: np.ndarray) -> None:
        """Store a result, with opacity and the hidden samples as they came."""
        page = resampled(self.stack.pages[index], dict(enumerate(values.shape[:2])))
        precision = np.result_type(page.dtype, self.dtype, np.float32)
        colours, hidden = self._split(page)
        if colours.shape != values.shape:  # the operator changes the number of channels
            first = hidden.argmax(2)[..., None]
            colours, hidden = np.take_along_axis(colours, first, 2), np.take_along_axis(hidden, first, 2)
        counts = np.multiply(values, full_range(page.dtype) * self.gain, dtype=precision)
        np.copyto(counts, np.multiply(colours, self.gain, dtype=precision), where=hidden)
        dtype = self._type_for(np.max(counts, where=~hidden, initial=0), precision)
        stored = rounded(counts, dtype)
        if (missing := self._missing()) is not None and dtype.kind != "f":  # a result must not pass for a gap
            stored[(stored == missing) & ~hidden] = missing + (1 if missing < limits(dtype)[1] else -1)
        if self.stack.alpha:
            opacity = page[..., -1:].astype(precision) * (full_range(dtype) / full_range(page.dtype))
            stored = np.concatenate([stored, rounded(opacity, dtype)], 2)
        self.results[index] = stored

    def finish(self, scale: float) -> Stack:
        stack = self.stack.with_pages([self.results.pop(index) for index in sorted(self.results)], scale)
        return replace(stack, gain=stack.gain * self.gain, missing=self._missing())

    def _split(self, page: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The colours, and which of their samples are hidden: not measured, or fully transparent."""
        colours = page[..., :-1] if self.stack.alpha else page
        return colours, self.stack.unmeasured(colours) | (self.stack.alpha and page[..., -1:] == 0)

    def _missing(self) -> float | None:
        return None if self.stack.missing is None else self.stack.missing * self.gain

    def _type_for(self, peak: float, wider: np.dtype) -> np.dtype:
        largest = limits(self.dtype)[1]
        if self.saturate or peak <= _OVERSHOOT * largest:
            return self.dtype
        remedy = f"so it is written as {wider}, in the same units"
        if not self.widen:
            remedy = "and its peaks are cut off; a .tif file with --dtype float32 keeps them"
        self.notes.append(f"the result outgrows {self.dtype}, {remedy}")
        return wider if self.widen else self.dtype


def _storage(stack: Stack, asked: str | None, photo_types: tuple[str, ...] | None) -> tuple[np.dtype, float]:
    """The output's type, and the gain from the input's values to its."""
    source = stack.pixels.dtype
    default = photo_types[-1] if photo_types and source.kind == "f" else source
    target = np.dtype(asked or default)
    advice = "; write a .tif file" if photo_types else "; leave out --dtype"
    if photo_types and not asked:
        advice += f", or try --dtype {photo_types[-1]}"
    require(not photo_types or target.name in photo_types, f"the output's format cannot hold {target}{advice}")
    if target == source or target.kind == "f":
        return target, 1.0
    require(not stack.unmeasured(stack.pixels).any(), f"{target} cannot hold the NaN or blank samples{advice}")
    if target.name in _DISPLAY_TYPES and (source.name in _DISPLAY_TYPES or _fills_unit_range(stack.pages)):
        return target, full_range(target) / full_range(source)
    low, high = stack.pixels.min(), stack.pixels.max()
    outside = np.mean((stack.pixels < limits(target)[0]) | (stack.pixels > limits(target)[1]))
    enough_levels = source.kind != "f" or high - low >= 16
    holder = target if asked else "the output's format, which takes floats in 0–1,"
    require(
        asked and outside < 0.01 and enough_levels, f"{holder} cannot hold values of {low:.3g} to {high:.3g}{advice}"
    )
    return target, 1.0


def _fills_unit_range(pages: np.ndarray) -> bool:
    """Whether these are floats that are not all but black, and that only their noise takes beyond 0–1."""
    if pages.dtype.kind != "f" or pages.min() <= -0.5 or pages.max() >= 1.5:
        return False
    smooth = uniform_filter(pages.astype(np.float32), (1, 7, 7, 1))
    beyond = np.abs(pages - pages.clip(0, 1)).mean()
    return beyond < 0.01 and smooth.min() > -0.1 and smooth.max() < 1.1 and (pages.max() > 0.01 or not pages.any())
