"""What a user should know about the kernel that they gave."""

from contextlib import suppress

import numpy as np
from numpy.typing import ArrayLike

from gsure_plugins.errors import InputError
from gsure_plugins.physics.kernels import centre_offset, has_pedestal, is_lopsided, make_kernel

PEDESTAL = "a flat background under the kernel was subtracted"
_OFF_CENTRE = 0.75  # pixels. A symmetric kernel with an even side is half a pixel off, and can be no nearer.


def with_its_pedestal(kernel: str | ArrayLike | None, scale: int, img_size: tuple[int, ...]) -> np.ndarray | None:
    """The filter as given, if `make_kernel` subtracts a pedestal from it and it could be right with that left in."""
    if has_pedestal(kernel):
        with suppress(InputError):
            return make_kernel(kernel, scale, img_size, as_given=True)
    return None


def shift_warnings(filter: np.ndarray, scale: int) -> list[str]:
    """A lopsided kernel has no centre to speak of."""
    down, right = -centre_offset(filter, scale)
    if max(abs(down), abs(right)) < _OFF_CENTRE or is_lopsided(filter):
        return []
    moves = [
        f"{abs(distance):.1f} pixels {names[int(distance > 0)]}"
        for distance, names in ((down, ("up", "down")), (right, ("left", "right")))
        if abs(distance) >= 0.05
    ]
    return [
        f"the kernel lies off its centre, which shifts the result {' and '.join(moves)}; "
        "centre_kernel=True or --centre-kernel avoids that"
    ]
