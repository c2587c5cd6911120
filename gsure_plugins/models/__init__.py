"""The methods, each a deepinv Reconstructor, with two denoisers and the skip network."""

from gsure_plugins.models.bicubic import Bicubic
from gsure_plugins.models.bm3d import ColorBM3D
from gsure_plugins.models.dip import DIP, BackProjectionDIP
from gsure_plugins.models.noise_gan import NoiseGANDIP
from gsure_plugins.models.projected_gsure import ProjectedGSURE
from gsure_plugins.models.richardson_lucy import RichardsonLucy
from gsure_plugins.models.self_trained import LearntDenoiser, SelfTrainedGSURE
from gsure_plugins.models.sequential_dip import SequentialDIP
from gsure_plugins.models.zssr import ZSSR
from gsure_plugins.networks import SkipNet

__all__ = [
    "DIP",
    "ZSSR",
    "BackProjectionDIP",
    "Bicubic",
    "ColorBM3D",
    "LearntDenoiser",
    "NoiseGANDIP",
    "ProjectedGSURE",
    "RichardsonLucy",
    "SelfTrainedGSURE",
    "SequentialDIP",
    "SkipNet",
]
