"""The noise on a measurement: its model, and how to estimate that from the measurement."""

from gsure_plugins.noise.convert import add_noise, draw_noise, is_independent, noise_std, sensor_noise, typical_std
from gsure_plugins.noise.model import Level, SensorNoise, checked_sigma

__all__ = [
    "Level",
    "SensorNoise",
    "add_noise",
    "checked_sigma",
    "draw_noise",
    "is_independent",
    "noise_std",
    "sensor_noise",
    "typical_std",
]
