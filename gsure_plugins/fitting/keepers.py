"""Which iterate a fit returns. A keeper decides on the device, so the step never waits for it."""

import torch
from torch import Tensor

_LEARNING_STEPS = 2000  # about what the skip network takes at the published rate


class LowestLoss:
    """Keep the finite iterate of lowest loss."""

    def __init__(self, like: Tensor) -> None:
        self.best = torch.zeros_like(like)
        self.loss, self.score = like.new_full((), torch.nan), like.new_full((), torch.inf)

    def offer(self, image: Tensor, loss: Tensor) -> None:
        score = self.rank(loss)
        better = (score < self.score) & (loss + image.sum()).isfinite()
        for kept, offered in ((self.best, image), (self.loss, loss), (self.score, score)):
            torch.where(better, offered, kept, out=kept)

    def rank(self, loss: Tensor) -> Tensor:
        return loss

    def satisfied(self) -> bool:
        """Whether the fit may stop early."""
        return False

    def result(self, diverged: bool) -> Tensor:
        return self.best.clone()


class LastIterate(LowestLoss):
    """Keep the last iterate, or the one of lowest loss if the fit diverges."""

    def __init__(self, like: Tensor) -> None:
        super().__init__(like)
        self.last = torch.zeros_like(like)

    def offer(self, image: Tensor, loss: Tensor) -> None:
        super().offer(image, loss)
        self.last.copy_(image)

    def result(self, diverged: bool) -> Tensor:
        return (self.best if diverged else self.last).clone()


class NoiseLevelStop(LowestLoss):
    """The discrepancy principle: keep the first iterate whose loss is down to what the noise alone would give."""

    def __init__(self, like: Tensor, noise_level: float) -> None:
        super().__init__(like)
        self.noise_level = noise_level

    def rank(self, loss: Tensor) -> Tensor:
        return loss.clamp_min(self.noise_level)

    def satisfied(self) -> bool:
        return bool(self.loss <= self.noise_level)


class LowestRisk(LowestLoss):
    """Keep the iterate of lowest estimated risk, and stop when that falls below zero.

    No error is negative, so from there on the network lowers the estimate by learning the noise. Chance alone can move
    the estimate by a few ``standard_error``; an allowance for that fades while the network learns the image.
    """

    def __init__(self, like: Tensor, standard_error: float) -> None:
        super().__init__(like)
        self.standard_error, self.offers = standard_error, like.new_zeros(())

    def offer(self, image: Tensor, loss: Tensor) -> None:
        super().offer(image, loss)
        self.offers += 1

    def satisfied(self) -> bool:
        return bool(self.loss < -3 * self.standard_error * (1 - self.offers / _LEARNING_STEPS).clamp_min(0))
