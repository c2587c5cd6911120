"""The one fit loop, and the base classes of every method."""

from gsure_plugins.fitting.fit import Fit, Update, adam
from gsure_plugins.fitting.keepers import LastIterate, LowestLoss, NoiseLevelStop
from gsure_plugins.fitting.method import Method, NetworkMethod, solve
from gsure_plugins.fitting.outcome import Observer, Outcome, Progress

__all__ = [
    "Fit",
    "LastIterate",
    "LowestLoss",
    "Method",
    "NetworkMethod",
    "NoiseLevelStop",
    "Observer",
    "Outcome",
    "Progress",
    "Update",
    "adam",
    "solve",
]
