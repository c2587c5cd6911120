"""The default method on operators that are no convolution: python benchmarks/operators.py PHOTO"""

import sys

import deepinv as dinv
import torch
from common import as_tensor, timed
from PIL import Image

import gsure_plugins as gp
from gsure_plugins.fitting.method import psnr

torch.manual_seed(0)
photo = Image.open(sys.argv[1]).convert("RGB")


def image(side: int) -> torch.Tensor:
    return as_tensor(photo.resize((side, side), Image.LANCZOS))


def deep_image_prior(x: torch.Tensor, steps: int) -> dinv.models.DeepImagePrior:
    decoder = dinv.models.ConvDecoder(x.shape[1:], in_size=(4, 4), channels=64)
    return dinv.models.DeepImagePrior(decoder, (64, 4, 4), steps, learning_rate=0.01)


colour, grey = image(96), image(96).mean(1, keepdim=True)
lines = dinv.physics.generator.GaussianMaskGenerator((96, 96), acceleration=4).step()["mask"]
problems = {
    "inpainting": (colour, dinv.physics.Inpainting((3, 96, 96), 0.5)),
    "demosaicing": (colour, dinv.physics.Demosaicing((3, 96, 96))),
    "MRI": (torch.cat([grey, 0 * grey], 1), dinv.physics.MRI(lines)),
    "tomography": (image(64).mean(1, keepdim=True), dinv.physics.Tomography(30, 64, normalize=True)),
}
for name, (x, physics) in problems.items():
    physics.noise_model = dinv.physics.GaussianNoise(0.02)
    y = physics(x)
    ours, seconds = timed(gp.models.SelfTrainedGSURE("quick"), y, physics)
    steps = round(seconds / timed(deep_image_prior(x, 20), y, physics)[1] * 20)
    theirs = deep_image_prior(x, steps)(y, physics).detach()
    scores = [psnr(estimate, x) for estimate in (ours, physics.A_dagger(y), theirs)]
    print("{}: ours {:.2f}, A_dagger {:.2f}, DeepImagePrior {:.2f} dB".format(name, *scores), f"in {seconds:.0f} s")
