"""How much the default method does at each effort."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Effort:
    """Pass one to `SelfTrainedGSURE` in place of a name to change any of it.

    Attributes:
        steps: Steps of adaptation to the image; 0 uses the start as it is. Above 200, an image takes no more than
            one for every 16 of its pixels.
        copies: Synthetic patches in a step.
        rate: Muon's learning rate.
        symmetries: How many flips the result averages, up to 4 for an image and 8 for a volume.
        polish: ADMM steps of the final non-local filter; 0 leaves it out. With no steps, so does an image that is
            large enough for tiles.
    """

    steps: int
    copies: int
    rate: float
    symmetries: int
    polish: int


EFFORTS = {
    "instant": Effort(steps=0, copies=2, rate=0.003, symmetries=1, polish=3),
    "quick": Effort(steps=15, copies=2, rate=0.0015, symmetries=2, polish=4),
    "standard": Effort(steps=120, copies=2, rate=0.003, symmetries=2, polish=6),
    "best": Effort(steps=700, copies=3, rate=0.003, symmetries=4, polish=6),
}
VOLUME_EFFORTS = {
    "instant": Effort(steps=0, copies=2, rate=0.001, symmetries=1, polish=0),
    "quick": Effort(steps=0, copies=2, rate=0.001, symmetries=2, polish=0),
    "standard": Effort(steps=40, copies=2, rate=0.001, symmetries=2, polish=0),
    "best": Effort(steps=120, copies=2, rate=0.001, symmetries=4, polish=0),
}
