"""What a user should know about the kernel that they gave."""

import numpy as np

from gsure_plugins.physics.kernels import centre_offset, is_lopsided

_OFF_CENTRE = 0.75  # pixels. A symmetric kernel with an even side is half a pixel off, and can be no nearer.
_WAYS = (
    ("planes towards the first", "planes towards the last"),
    ("pixels up", "pixels down"),
    ("pixels left", "pixels right"),
)


def shift_warnings(filter: np.ndarray, scale: int) -> list[str]:
    """A lopsided 2-D kernel has no centre to speak of. A volume's is its peak."""
    shifts = -centre_offset(filter, scale)
    if np.abs(shifts).max() < _OFF_CENTRE or (filter.ndim == 3 and is_lopsided(filter)):
        return []
    moves = [
        f"{abs(distance):.1f} {names[int(distance > 0)]}"
        for distance, names in zip(shifts, _WAYS[-len(shifts) :], strict=True)
        if abs(distance) >= 0.05
    ]
    return [
        f"the kernel lies off its centre, which shifts the result {' and '.join(moves)}; "
        "centre_kernel=True or --centre-kernel avoids that"
    ]
