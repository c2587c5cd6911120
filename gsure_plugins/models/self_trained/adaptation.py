"""Adapt a model to one image: on degraded copies of its own running estimate, and then also by GSURE."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import nn

from gsure_plugins.fitting import Fit, Observer, Update, adam
from gsure_plugins.fitting.muon import Muon
from gsure_plugins.loss import RecorruptedGSURELoss, RedegradationLoss
from gsure_plugins.models.efforts import Effort
from gsure_plugins.models.self_trained.network import StagedNetwork
from gsure_plugins.models.self_trained.refiner import Refiner
from gsure_plugins.models.self_trained.restoration import Restoration
from gsure_plugins.models.self_trained.team import Team
from gsure_plugins.models.self_trained.training_sample import TrainingSample
from gsure_plugins.networks.precision import uses_bfloat16

_GSURE_SHARE, _GSURE_WEIGHT = 0.25, 0.5
# A model that is taught by its own answer too often drifts.
_LEAST_STEPS_A_REFRESH, _MOST_REFRESHES = 45, 8
_MOMENTUM, _ADAM_SHARE, _PALETTE_SHARE = 0.85, 0.25, 2.5  # the shares are of Muon's rate
_BACKBONE_RATE = 1e-3


def adapt(members: Sequence[Restoration], observer: Observer) -> None:
    """Adapt one restoration's model, or those of one of `teams` together."""
    if not (effort := members[0].effort).steps:
        return
    for member in members:
        member.begin_adapting(observer)
    team = Team(members) if len(members) > 1 else None
    model, sample = (team, team.sample) if team else (members[0].model, members[0].sample)
    for count, fit in enumerate(_fitted(model, sample, effort), 1):
        for member in members if fit.steps_done < effort.steps else ():
            member.refresh(count, fit.steps_done, observer)
    if team:
        team.release()
    for member in members:
        member.end_adapting(fit.runner.name, observer)


def _fitted(model: Refiner | Team, sample: TrainingSample, effort: Effort) -> Iterator[Fit]:
    """Yield whenever the sample's estimate is due a refresh. GSURE comes late, so that the noise is not memorised."""
    steps, copies = effort.steps, effort.copies if sample.patches is not sample.physics else 1
    optimizers = _optimizers(model.network, effort.rate, model.precision, len(sample.y))
    # A team's operator has a kernel for each member, so it measures one copy at a time.
    rounds = copies if isinstance(model, Team) else 1
    synthetic: list = [(1e3 / rounds, RedegradationLoss(copies=copies // rounds))] * rounds  # away from Adam's epsilon
    real = (1e3 * _GSURE_WEIGHT, RecorruptedGSURELoss())
    fit = Fit(model, [Update(sample.synthetic_inputs, synthetic, optimizers)])
    fit.schedule = lambda step: min(step / min(20, steps / 5), 1.0, 2 * (1 - step / (steps + 1)))
    every, late = max(steps // _MOST_REFRESHES, _LEAST_STEPS_A_REFRESH), math.ceil(steps * _GSURE_SHARE)
    for count in (steps - late, late):
        for done in fit.run(count, every):
            if done == steps or done >= _LEAST_STEPS_A_REFRESH:
                yield fit
        fit.raise_if_diverged()
        if fit.steps_done < steps:
            fit.switch([Update(sample.real_inputs, [*synthetic, real], optimizers)])


def _optimizers(network: nn.Module, rate: float, precision: str, members: int) -> list[torch.optim.Optimizer]:
    if not isinstance(network, StagedNetwork):
        return [adam(network.parameters(), _BACKBONE_RATE)]
    hidden, palettes = dict.fromkeys(network.hidden_filters()), dict.fromkeys(network.palettes())
    others = [weight for weight in network.parameters() if weight not in hidden and weight not in palettes]
    dtype = torch.bfloat16 if uses_bfloat16(precision, others[0].device) else torch.float32
    return [
        Muon(hidden, rate, _MOMENTUM, dtype=dtype, members=members),
        *(
            adam(weights, share * rate, betas=(0.9, 0.99), eps=1e-12)
            for weights, share in ((others, _ADAM_SHARE), (palettes, _PALETTE_SHARE))
            if weights
        ),
    ]
