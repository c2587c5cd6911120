"""P&P-ADMM with one of DeepInverse's denoisers, on one of its operators."""

from pathlib import Path

import deepinv as dinv

import gsure_plugins as gp

x = dinv.utils.load_image(Path(__file__).with_name("astronaut.png"))
kernel = dinv.physics.functional.gaussian_blur(sigma=(1.6, 1.6))
physics = dinv.physics.BlurFFT(x.shape[1:], kernel, noise_model=dinv.physics.GaussianNoise(0.01))
y = physics(x)

x_hat = gp.optim.PnPADMM(dinv.models.TVDenoiser(n_it_max=20), beta=3e-6, rho=0.02, iterations=20)(y, physics)

psnr = dinv.metric.PSNR()
print(f"{psnr(y, x).item():.2f} dB before, {psnr(x_hat, x).item():.2f} dB after")
