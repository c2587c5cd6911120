"""Train a network in DeepInverse's Trainer on blurred, noisy patches alone."""

from pathlib import Path

import deepinv as dinv
import torch

import gsure_plugins as gp

torch.manual_seed(0)
photo = dinv.utils.load_image(Path(__file__).with_name("astronaut.png"))
x = photo[0].unfold(1, 32, 32).unfold(2, 32, 32).flatten(1, 2).transpose(0, 1)
physics = gp.physics.ThresholdedBlur((3, 32, 32), "gaussian:0.7", noise_model=dinv.physics.GaussianNoise(0.05))
y = physics(x)

model = dinv.models.ArtifactRemoval(dinv.models.DnCNN(depth=3, nf=24, pretrained=None))
dinv.Trainer(
    model,
    physics,
    torch.optim.Adam(model.parameters(), 3e-3),
    torch.utils.data.DataLoader(dinv.datasets.TensorDataset(y=y[8:]), batch_size=4, shuffle=True),
    losses=gp.loss.ProjectedGSURELoss(),
    metrics=None,
    epochs=40,
    device="cpu",
    save_path=None,
    verbose=False,
).train()

psnr = dinv.metric.PSNR(reduction="mean")
print(f"unseen patches: {psnr(y[:8], x[:8]):.2f} dB before, {psnr(model(y[:8], physics), x[:8]):.2f} dB after")
