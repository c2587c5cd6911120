"""Other operators, beside tuned total variation: python benchmarks/operators.py PHOTO EFFORT [NAME...]"""

import sys

import deepinv as dinv
import torch
from common import as_tensor, row, timed
from deepinv import physics as P
from PIL import Image

import gsure_plugins as gp
from gsure_plugins.fitting.method import psnr

SIDE, SIGMA = 64, 0.02
colour = as_tensor(Image.open(sys.argv[1]).convert("RGB").resize((SIDE, SIDE), Image.LANCZOS))
grey = colour.mean(1, keepdim=True)


def varying_blur():
    kernels = [gp.physics.ThresholdedBlur((1, SIDE, SIDE), f"gaussian:{std}").filter for std in (0.7, 1.6)]
    size = kernels[1].shape[-1]
    kernels[0] = torch.nn.functional.pad(kernels[0], [(size - kernels[0].shape[-1]) // 2] * 4)
    ramp = torch.linspace(0, 1, SIDE).expand(SIDE, SIDE)
    return P.SpaceVaryingBlur(torch.stack(kernels, 2), torch.stack([ramp, 1 - ramp])[None, None], "circular")


def lines():
    return P.generator.GaussianMaskGenerator((SIDE, SIDE), acceleration=4).step()["mask"]


PROBLEMS = {
    "inpainting": lambda: (colour, P.Inpainting((3, SIDE, SIDE), 0.5)),
    "demosaicing": lambda: (colour, P.Demosaicing((3, SIDE, SIDE))),
    "mask-after-blur": lambda: (
        colour,
        P.Inpainting((3, SIDE, SIDE), 0.6) * P.Blur(torch.ones(1, 1, 3, 3) / 9, "circular"),
    ),
    "varying-blur": lambda: (colour, varying_blur()),
    "unmixing": lambda: (colour, P.HyperSpectralUnmixing(torch.rand(3, 8) / 3)),
    "mri": lambda: (torch.cat([grey, 0 * grey], 1), P.MRI(lines())),
    "tomography": lambda: (grey, P.Tomography(30, SIDE, normalize=True)),
    "fan-beam": lambda: (grey, P.Tomography(30, SIDE, normalize=True, fan_beam=True)),
}


def total_variation(y, physics, weight):
    step = 1 / float(physics.compute_sqnorm(physics.A_adjoint(y), verbose=False))
    prior = dinv.optim.TVPrior(n_it_max=30)
    return dinv.optim.FISTA(dinv.optim.L2(), prior, lambda_reg=weight, stepsize=step, max_iter=300)(y, physics)


row("Operator", "Ours, dB", "Total variation", "`A_dagger`", "Seconds", "Loss, ms", "Risk ± error, of the true")
for name in sys.argv[3:] or PROBLEMS:
    torch.manual_seed(0)
    x, physics = PROBLEMS[name]()
    physics.noise_model = P.GaussianNoise(SIGMA)
    y, operator = physics(x), gp.physics.thresholded(physics, img_size=x.shape[1:])
    [ours], seconds = timed(gp.models.SelfTrainedGSURE(sys.argv[2]).solve, y, physics)
    loss, model = gp.loss.ProjectedGSURELoss(), lambda y, physics: physics.A_adjoint(y)
    call = timed(loss, y, model(y, physics), physics, model, repeats=3)[1]
    with torch.no_grad():
        best = max(psnr(total_variation(y, operator, SIGMA * weight), x) for weight in (0.015, 0.04, 0.1, 0.25, 0.6))
    true = float(operator.project(ours.image - x).square().mean())
    scores = [f"{score:.2f}" for score in (psnr(ours.image, x), best, psnr(operator.A_dagger(y), x))]
    row(name, *scores, seconds, call * 1e3, f"{ours.risk / true:.2f} ± {getattr(ours, 'risk_error', 0) / true:.2f}")
