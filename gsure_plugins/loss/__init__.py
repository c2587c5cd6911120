"""Losses that need no ground truth. Each returns one mean for each sample, as ``deepinv.Trainer`` expects."""

from gsure_plugins.loss.back_projection import BackProjectionLoss
from gsure_plugins.loss.gsure import ProjectedGSURELoss
from gsure_plugins.loss.noise_gan import NoiseCriticLoss, NoiseGeneratorLoss
from gsure_plugins.loss.recorrupted import RecorruptedGSURELoss
from gsure_plugins.loss.redegradation import RedegradationLoss
from gsure_plugins.loss.self_supervision import SelfSupervisionLoss

__all__ = [
    "BackProjectionLoss",
    "NoiseCriticLoss",
    "NoiseGeneratorLoss",
    "ProjectedGSURELoss",
    "RecorruptedGSURELoss",
    "RedegradationLoss",
    "SelfSupervisionLoss",
]
