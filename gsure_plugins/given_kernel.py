"""What a user should know about the kernel that they gave."""

import numpy as np

from gsure_plugins.physics.kernels import centre_offset, is_lopsided

_OFF_CENTRE = 0.75  # pixels. A symmetric kernel with an even side is half a pixel off, and can be no nearer.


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
