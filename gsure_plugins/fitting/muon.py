"""Muon (Jordan et al., 2024) for convolution filters. torch's own takes only matrices, one at a time."""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, orthogonalised by Newton-Schulz steps. Filters of one shape share each operation.

    Args:
        decay: Each step shrinks the filters by this share of the rate.
        dtype: The precision of the Newton-Schulz steps.
        members: Each filter is so many networks' laid end to end.
    """

    def __init__(
        self,
        filters: Iterable[Tensor],
        lr: float,
        momentum: float = 0.9,
        decay: float = 0.0,
        dtype: torch.dtype = torch.float32,
        members: int = 1,
    ) -> None:
        self.dtype = dtype
        by_shape = defaultdict(list)
        for weight in filters:
            by_shape[weight.shape].append(weight)
        groups = [
            {
                "params": group,
                "lr": torch.tensor(lr, device=group[0].device),
                "velocity": group[0].new_zeros(len(group) * members, shape[0] // members, shape[1:].numel()),
            }
            for shape, group in by_shape.items()
        ]
        super().__init__(groups, {"momentum": momentum, "decay": decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            # Channels-last filters are matrices in memory already.
            weights = [weight.movedim(1, -1) for weight in group["params"]]
            velocity = group["velocity"]
            gradient = torch.stack([weight.grad.movedim(1, -1) for weight in group["params"]]).view_as(velocity)
            velocity.lerp_(gradient, 1 - group["momentum"])
            update = _orthogonalised(gradient.lerp_(velocity, group["momentum"]), self.dtype).mul_(group["lr"])
            if group["decay"]:
                torch._foreach_mul_(weights, 1 - group["decay"] * group["lr"])
            torch._foreach_sub_(weights, update.view(-1, *weights[0].shape).unbind())


def _orthogonalised(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    x = (matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-30)).to(dtype)
    for _ in range(3):  # five are usual, and restore no better
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.to(matrices.dtype)
