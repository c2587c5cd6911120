"""How much the default method does at each effort."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Effort:
    """Pass one to `SelfTrainedGSURE` in place of a name to change any of it.

    Attributes:
        steps: Training steps.
        patch: The side of a training patch. Wide kernels and large factors raise it.
        copies: Synthetic patches in a step.
        width: `SmallUNet`'s, as are ``levels``, ``blocks`` and ``unshuffle``.
        rate: Muon's learning rate.
        variances: The prior's v for each Wiener estimate.
        symmetries: How many the result averages.
        group: Patches in each group of the final polish, found within ``reach`` pixels.
        polish: Its ADMM steps; 0 leaves it out.
    """

    steps: int
    patch: int
    copies: int
    width: int
    levels: int
    blocks: int
    unshuffle: int
    rate: float
    variances: tuple[float, ...] = (0.0005, 0.005, 0.05)
    symmetries: int = 8
    group: int = 16
    reach: int = 12
    polish: int = 4


EFFORTS = {
    "quick": Effort(700, 64, 2, 32, 2, 1, 2, 0.016, symmetries=4, group=8, reach=5, polish=3),
    "standard": Effort(2000, 48, 2, 32, 3, 1, 1, 0.01),
    "best": Effort(5000, 48, 3, 48, 3, 1, 1, 0.007),
}
