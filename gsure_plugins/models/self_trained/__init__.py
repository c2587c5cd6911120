"""The default method: its training, the sample that it trains on, its refiner and network, and the final polish."""

from gsure_plugins.models.self_trained.method import SelfTrainedGSURE

__all__ = ["SelfTrainedGSURE"]
