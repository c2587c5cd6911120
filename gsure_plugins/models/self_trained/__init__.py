"""The default method: its network and start, the refiner around them, its adaptation and the final polish."""

from gsure_plugins.models.self_trained.denoiser import LearntDenoiser
from gsure_plugins.models.self_trained.method import SelfTrainedGSURE

__all__ = ["LearntDenoiser", "SelfTrainedGSURE"]
