"""Linear operators with thresholded pseudo-inverses, and the noise on their measurements."""

from gsure_plugins.noise import SensorNoise
from gsure_plugins.physics.base import ThresholdedPhysics
from gsure_plugins.physics.convert import thresholded
from gsure_plugins.physics.fourier import ThresholdedBlur, ThresholdedDownsampling
from gsure_plugins.physics.measured_noise import estimate_noise

__all__ = [
    "SensorNoise",
    "ThresholdedBlur",
    "ThresholdedDownsampling",
    "ThresholdedPhysics",
    "estimate_noise",
    "thresholded",
]
