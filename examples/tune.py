"""Choose the weight of DeepInverse's total variation without ground truth."""

from pathlib import Path

import deepinv as dinv

import gsure_plugins as gp

x = dinv.utils.load_image(Path(__file__).with_name("astronaut.png"), img_size=128)
physics = gp.physics.ThresholdedBlur(x.shape[1:], "gaussian:1", noise_model=dinv.physics.GaussianNoise(0.03))
y = physics(x)


def total_variation(weight):
    return dinv.optim.PGD(dinv.optim.L2(), dinv.optim.TVPrior(n_it_max=10), lambda_reg=weight, max_iter=40)


tuning = gp.tune(total_variation, {"weight": [0.001, 0.003, 0.01, 0.03, 0.1]}, y, physics)

for settings, risk in tuning.trials:
    print(settings, f"risk {risk.value:.5f} ± {risk.standard_error:.5f}")
print("chosen:", tuning.settings, f"(the risk cannot see {tuning.unseen_share:.0%} of the image space)")
