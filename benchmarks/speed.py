"""Time the parts against their plain counterparts: python benchmarks/speed.py [DEVICE] [P-GSURE STEPS]"""

import sys
import time
from pathlib import Path

import deepinv as dinv
import torch

import gsure_plugins as gp
from gsure_plugins.fitting.method import psnr
from gsure_plugins.physics import ThresholdedBlur, ThresholdedDownsampling

device, steps = torch.device([*sys.argv[1:], "cpu"][0]), int([*sys.argv[2:], 20][0])
photo = dinv.utils.load_image(Path(__file__).parent.parent / "examples/astronaut.png").to(device)
noise = dinv.physics.GaussianNoise(0.02).to(device)


def timed(function, repeats=1):
    """The last result, and the least time."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        result = function()
        torch.get_device_module(device).synchronize()
        times.append(time.perf_counter() - started)
    return result, min(times)


def pseudo_inverses():
    kernel = dinv.physics.functional.gaussian_blur(sigma=(1.6, 1.6))
    for theirs in (dinv.physics.Blur(kernel, "circular"), dinv.physics.Downsampling(photo.shape[1:], "bicubic", 2)):
        ours, y = gp.physics.thresholded(theirs.to(device), img_size=photo.shape[1:]), theirs.A(photo)
        fast, slow = (timed(lambda p=p, y=y: p.A_dagger(y), n)[1] for p, n in ((ours, 5), (theirs, 1)))
        print(f"A_dagger of {type(theirs).__name__}: {fast * 1e3:.1f} ms, deepinv's {slow * 1e3:.0f} ms")


def losses():
    physics = ThresholdedDownsampling(photo.shape[1:], "bicubic", 2, noise_model=noise, device=device)
    y, critic = physics(photo), gp.networks.PatchCritic().to(device)
    inputs = {"y": y, "x_net": photo, "physics": physics, "model": lambda *_: photo, "D": critic}
    for entry in gp.plugins.entries("loss"):
        loss = gp.plugins.build("loss", entry.name)
        print(f"loss {entry.name}: {timed(lambda loss=loss: loss(**inputs), 3)[1] * 1e3:.1f} ms")


def plain_loop(y, physics):
    torch.manual_seed(0)
    network, loss = gp.models.SkipNet().to(device), gp.loss.ProjectedGSURELoss()
    optimizer, best = torch.optim.Adam(network.parameters(), 0.01), (torch.inf, None)

    def model(measurement, physics):
        return network(physics.A_adjoint(measurement) - y.mean())

    for _ in range(steps):
        optimizer.zero_grad()
        x_net = model(y, physics)
        risk = loss(y, x_net, physics, model)
        risk.backward()
        optimizer.step()
        best = min(best, (risk.item(), x_net.detach()), key=lambda pair: pair[0])
    return best[1]


def p_gsure_step():
    x = photo[..., :128, 64:192]
    physics = ThresholdedBlur(x.shape[1:], "gaussian:1.6", noise_model=noise, device=device)
    y = physics(x)
    gp.models.ProjectedGSURE(2)(y, physics)
    for name, method in (("tuned", gp.models.ProjectedGSURE(steps)), ("plain", plain_loop)):
        restored, seconds = timed(lambda method=method: method(y, physics))
        print(f"p-gsure, {name}: {seconds / steps * 1e3:.0f} ms a step, {psnr(restored, x):.2f} dB")


def efforts():
    physics = ThresholdedBlur(photo.shape[1:], "gaussian:1.6", noise_model=noise, device=device)
    runs = [("quick", 1), ("standard", 1), ("best", 1), ("standard", 16)] if device.type == "cuda" else [("quick", 1)]
    gp.models.SelfTrainedGSURE("quick", 30)(physics(photo), physics)
    for effort, batch in runs:
        y, method = physics(photo.expand(batch, -1, -1, -1)), gp.models.SelfTrainedGSURE(effort)
        print(f"{effort}, {batch} at 256×256: {timed(lambda m=method, y=y: m(y, physics))[1]:.1f} s")


for measure in (pseudo_inverses, losses, p_gsure_step, efforts):
    measure()
