"""Time the parts, small and large: python benchmarks/speed.py [DEVICE] [P-GSURE STEPS] [PART...]"""

import sys

import deepinv as dinv
import torch
from common import as_tensor, mirrored, row, timed

import gsure_plugins as gp
from gsure_plugins.fitting.method import psnr
from gsure_plugins.physics import ThresholdedBlur, ThresholdedDownsampling

device, steps = torch.device([*sys.argv[1:], "cpu"][0]), int([*sys.argv[2:], 20][0])
photo, large = (as_tensor(mirrored(side, side)).to(device) for side in (256, 1024))
noise = dinv.physics.GaussianNoise(0.02).to(device)


def operators():
    row("Operator", "Side", "`thresholded`, ms", "`A_dagger`, ms", "DeepInverse's, ms")
    kernel = dinv.physics.functional.gaussian_blur(sigma=(1.6, 1.6))
    for x in (photo, large):
        problems = {
            "`Blur`": (dinv.physics.Blur(kernel, "circular"), x),
            "`Downsampling`": (dinv.physics.Downsampling(x.shape[1:], "bicubic", 2), x),
            "`Inpainting`": (dinv.physics.Inpainting(x.shape[1:], 0.5), x),
            "`Demosaicing`": (dinv.physics.Demosaicing(x.shape[1:]), x),
            "`Blur`, valid": (dinv.physics.Blur(kernel, "valid"), x[..., ::2, ::2]),
            "`Tomography`": (dinv.physics.Tomography(30, x.shape[2] // 4, normalize=True), x[:, :1, ::4, ::4]),
        }
        for name, (theirs, image) in problems.items():
            y = theirs.to(device).A(image)
            ours, built = timed(gp.physics.thresholded, theirs, img_size=image.shape[1:])
            fast, slow = timed(ours.A_dagger, y, repeats=3)[1], timed(theirs.A_dagger, y)[1]
            row(name, image.shape[2], built * 1e3, fast * 1e3, slow * 1e3)


def losses():
    row("Loss", "256×256, ms", "1024×1024, ms")
    for entry in gp.plugins.entries("loss"):
        times = []
        for x in (photo, large):
            physics = ThresholdedDownsampling(x.shape[1:], "bicubic", 2, noise_model=noise, device=device)
            inputs = {"y": physics(x), "x_net": x, "physics": physics, "model": lambda *_, x=x: x}
            loss, critic = gp.plugins.build("loss", entry.name), gp.networks.PatchCritic().to(device)
            times.append(timed(loss, **inputs, D=critic, repeats=3)[1] * 1e3)
        row(f"`{entry.name}`", *times)


def tuning():
    def tikhonov(damping):
        return lambda y, physics: physics.prox_l2(0.5, y, 1 / damping)

    for x in (photo, large):
        physics = ThresholdedBlur(x.shape[1:], "gaussian:1.6", noise_model=noise, device=device)
        seconds = timed(gp.tune, tikhonov, {"damping": [0.003, 0.01, 0.03, 0.1]}, physics(x), physics, repeats=2)[1]
        print(f"tune, four linear candidates at {x.shape[2]}×{x.shape[3]}: {seconds * 1e3:.0f} ms")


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
        restored, seconds = timed(method, y, physics)
        print(f"p-gsure, {name}: {seconds / steps * 1e3:.0f} ms a step, {psnr(restored, x):.2f} dB")


def efforts():
    physics = ThresholdedBlur(photo.shape[1:], "gaussian:1.6", noise_model=noise, device=device)
    runs = [("instant", 1), ("quick", 1)]
    runs += [("standard", 1), ("best", 1), ("instant", 16), ("standard", 16)] if device.type == "cuda" else []
    gp.models.SelfTrainedGSURE("quick", 30)(physics(photo), physics)
    for effort, batch in runs:
        y, method = physics(photo.expand(batch, -1, -1, -1)), gp.models.SelfTrainedGSURE(effort)
        print(f"{effort}, {batch} at 256×256: {timed(method, y, physics, repeats=2)[1]:.2f} s")


for measure in (operators, losses, tuning, p_gsure_step, efforts):
    if measure.__name__ in sys.argv[3:] or not sys.argv[3:]:
        measure()
