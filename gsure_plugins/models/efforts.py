"""How much the default method does at each effort."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Effort:
    """Pass one to `SelfTrainedGSURE` in place of a name to change any of it.

    Attributes:
        steps: Training steps. Above 500, an image takes no more than its pixels divided by ``copies``.
        copies: Synthetic patches in a step.
        stages: Networks in a row, each of which sees what the last one left unexplained.
        blocks: Residual blocks in each network, of ``width`` channels.
        rate: Muon's learning rate.
        symmetries: How many flips the result averages, up to 4.
        polish: ADMM steps of the final non-local filter; 0 leaves it out.
    """

    steps: int
    copies: int
    stages: int
    blocks: int
    width: int
    rate: float
    symmetries: int
    polish: int


EFFORTS = {
    "quick": Effort(steps=500, copies=2, stages=1, blocks=3, width=32, rate=0.016, symmetries=4, polish=6),
    "standard": Effort(steps=2000, copies=2, stages=2, blocks=2, width=32, rate=0.012, symmetries=4, polish=6),
    "best": Effort(steps=4000, copies=3, stages=3, blocks=2, width=32, rate=0.01, symmetries=4, polish=6),
}
