"""The one fit loop, and the base classes of every method."""

from gsure_plugins.fitting.fit import Fit, Update, adam
from gsure_plugins.fitting.keepers import LastIterate, LowestLoss, LowestRisk, NoiseLevelStop
from gsure_plugins.fitting.method import Method, NetworkMethod, as_method
from gsure_plugins.fitting.outcome import Observer, Outcome, Progress

__all__ = [
    "Fit",
    "LastIterate",
    "LowestLoss",
    "LowestRisk",
    "Method",
    "NetworkMethod",
    "NoiseLevelStop",
    "Observer",
    "Outcome",
    "Progress",
    "Update",
    "adam",
    "as_method",
]
