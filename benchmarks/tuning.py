"""What `tune` loses against the ground truth's choice: python benchmarks/tuning.py DATA"""

import sys
from pathlib import Path

import deepinv as dinv
import numpy as np
import torch

import gsure_plugins as gp
from gsure_plugins import benchmark
from gsure_plugins.fitting.method import psnr
from gsure_plugins.optim import PnPADMM

METHODS = {
    "TV": (128, lambda beta: PnPADMM(dinv.models.TVDenoiser(n_it_max=10), beta=beta, rho=0.03, iterations=15)),
    "P&P-BM3D": (64, lambda beta: PnPADMM(gp.models.ColorBM3D(), beta=beta, rho=beta / 0.05**2, iterations=3)),
}
GRIDS = {"TV": np.geomspace(1e-7, 1e-3, 7), "P&P-BM3D": np.geomspace(1e-5, 1e-2, 4)}

for name, (crop, factory) in METHODS.items():
    losses = []
    for case in benchmark.find_cases(
        Path(sys.argv[1]), ["set5"], benchmark.select(["deblur-2", "deblur-4"]), crop=crop
    ):
        x, y, physics = case.load(torch.device("cpu"))
        chosen = gp.tune(factory, {"beta": GRIDS[name]}, y, physics).image
        losses.append(max(psnr(factory(beta)(y, physics), x) for beta in GRIDS[name]) - psnr(chosen, x))
    print(f"{name}: {np.mean(losses):.2f} dB on average, {max(losses):.2f} dB at worst, over {len(losses)} problems")
