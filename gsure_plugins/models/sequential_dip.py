"""DIP-Seq, a baseline of Han et al."""

from dataclasses import replace

from torch import Tensor

from gsure_plugins.errors import require
from gsure_plugins.fitting import Method, Observer, Outcome, Progress
from gsure_plugins.models.dip import DIP
from gsure_plugins.networks.precision import Precision
from gsure_plugins.noise import Level
from gsure_plugins.physics import ThresholdedBlur, ThresholdedPhysics


class SequentialDIP(Method):
    """One `DIP` denoises the measurement for ``denoising_steps``, and another restores the result for ``steps``."""

    def __init__(
        self,
        steps: int = 2000,
        denoising_steps: int | None = None,
        sigma: Level | None = None,
        precision: Precision = "auto",
        seed: int = 0,
    ) -> None:
        super().__init__(sigma, None, seed)
        self.restorer = DIP(steps, stop=False, precision=precision)
        self.denoiser = DIP(denoising_steps or max(steps * 9 // 10, 1), stop=False, precision=precision)

    def solve_one(self, y: Tensor, physics: ThresholdedPhysics, observer: Observer) -> Outcome:
        require(y.ndim == 4, "dip-seq needs a measurement that is an image")
        first, total = self.denoiser.steps, self.denoiser.steps + self.restorer.steps
        identity = ThresholdedBlur(y.shape[1:], y.new_ones(1, 1), noise_model=physics.noise_model)
        denoised = self.denoiser.solve_one(y, identity, lambda progress: observer(Progress(progress.step, total)))
        outcome = self.restorer.solve_one(
            denoised.image,
            physics,
            lambda progress: observer(replace(progress, step=first + progress.step, steps=total)),
        )
        return replace(outcome, warnings=denoised.warnings + outcome.warnings)
