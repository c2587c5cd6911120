"""Which axis of a user's array is which, and the frames that it is restored in."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gsure_plugins.errors import require

_SPACE = "VWZYX"  # a measurement may have more axes than a volume


@dataclass(frozen=True)
class Layout:
    """An array's axes. A frame is what is restored at once: the ``spatial`` axes, and then the channels.

    Attributes:
        axes: A letter for each axis, such as ``"TZCYX"``.
        spatial: Such as ``"YX"`` or ``"ZYX"``. The other axes, except C, count frames.
    """

    axes: str
    spatial: str = "YX"

    @classmethod
    def of_measurement(cls, shape: tuple[int, ...]) -> "Layout":
        """Channels last, as in an image. With a first axis of 1, it is a batch of one as DeepInverse lays it out."""
        require(1 <= len(shape) <= 6 and all(shape), f"an array of shape {shape} is no measurement")
        if len(shape) > 1 and shape[0] == 1:
            return cls("TC" + _space(len(shape) - 2), _space(len(shape) - 2))
        return cls("YX") if len(shape) == 2 else cls(_space(len(shape) - 1) + "C", _space(len(shape) - 1))

    @property
    def counted(self) -> str:
        """The axes that count frames."""
        return "".join(letter for letter in self.axes if letter not in self.spatial + "C")

    def frames(self, array: np.ndarray) -> np.ndarray:
        """A view with the ``counted`` axes first, and a frame's after them."""
        return in_order(array, self.axes, self.counted + self.spatial + "C")

    def first(self, array: np.ndarray) -> np.ndarray:
        return self.frames(array)[(0,) * len(self.counted)]

    def holding(self, frame: np.ndarray) -> "Layout":
        """The nearest layout for frames such as this. An operator may change their channels and their axes."""
        spatial, has_channels = _space(frame.ndim - 1), frame.shape[-1] > 1
        if spatial == self.spatial:
            return Layout(self.axes + "C" * (has_channels and "C" not in self.axes), spatial)
        require(not set(spatial) & set(self.counted), "this operator cannot be applied plane by plane")
        if self.axes.startswith("TC"):
            return Layout(f"TC{self.counted[1:]}{spatial}", spatial)
        return Layout(self.counted + spatial + "C" * (has_channels or len(spatial) != 2), spatial)

    def joined(self, frames: Sequence[np.ndarray], counts: tuple[int, ...]) -> np.ndarray:
        """The reverse of `frames`. ``counts`` are the lengths of the ``counted`` axes."""
        array = (frames[0] if len(frames) == 1 else np.stack(frames)).reshape(*counts, *frames[0].shape)
        return np.ascontiguousarray(in_order(array, self.counted + self.spatial + "C", self.axes))

    def name_of(self, index: tuple[int, ...]) -> str:
        return ", ".join(f"{letter}={number}" for letter, number in zip(self.counted, index, strict=True))


def checked_axes(axes: str | None, shape: tuple[int, ...]) -> str:
    """The user's letters in capitals, or those of an image that needs none."""
    if axes is None:
        require(
            len(shape) in (2, 3), f"the image must be (H, W) or (H, W, C), not {shape}, or have axes such as 'ZCYX'"
        )
        return "YXC"[: len(shape)]
    letters = str(axes).upper().replace("S", "C")  # tifffile's name for colours
    require(
        len(set(letters)) == len(letters) and {"Y", "X"} <= set(letters) <= set("TCZYX"),
        f"axes needs Y and X, and may have T, C and Z, each once and in any order, not {axes!r}",
    )
    require(len(letters) == len(shape), f"axes {letters!r} names {len(letters)} axes, and the image's shape is {shape}")
    return letters


def in_order(array: np.ndarray, axes: str, wanted: str) -> np.ndarray:
    """A view with the ``wanted`` axes. Those that it lacks get a length of 1, and of the others the first is taken."""
    kept = [letter for letter in axes if letter in wanted]
    array = array[tuple(slice(None) if letter in wanted else 0 for letter in axes)]
    array = array.transpose([kept.index(letter) for letter in wanted if letter in kept])
    return array[tuple(slice(None) if letter in kept else None for letter in wanted)]


def only(axes: str, letters: str) -> str:
    """Those of ``letters`` that are among ``axes``, in the order of ``axes``."""
    return "".join(letter for letter in axes if letter in letters)


def _space(count: int) -> str:
    return _SPACE[len(_SPACE) - count :]
