"""The networks that the methods fit."""

from gsure_plugins.networks.critic import PatchCritic
from gsure_plugins.networks.skip import SkipNet

__all__ = ["PatchCritic", "SkipNet"]
