"""Recover a slow operator's sparse matrix from a few hundred responses, many entries at a time."""

import math
import warnings
from collections.abc import Callable
from typing import Any, Self

import torch
from deepinv.physics import LinearPhysics, SpaceVaryingBlur, Tomography
from torch import Tensor

from gsure_plugins.numerics.tensors import agree, fixed_probe
from gsure_plugins.physics.parameters import all_modules

Map = Callable[[Tensor], Tensor]
# These resample or filter the whole image once for each angle or kernel. Others are faster than their matrices.
_SLOW = (Tomography, SpaceVaryingBlur)
_MOST_ENTRIES, _MOST_PROBES, _FARTHEST = 2**23, 2048, 40
_SAMPLES_AT_ONCE = 2**15
_NEGLIGIBLE, _ACCURACY = 1e-6, 1e-4


class SparseMatrix:
    """An operator on float32 tensors on the CPU. One that treats all channels alike holds only one channel's matrix."""

    def __init__(self, matrix: Tensor, img_size: tuple[int, ...], measured_size: tuple[int, ...]) -> None:
        self.matrices, self.sizes = (_compressed(matrix), _compressed(matrix.T)), (measured_size, img_size)

    def __call__(self, x: Tensor, transposed: bool = False) -> Tensor:
        if x.requires_grad and torch.is_grad_enabled():
            return _Product.apply(x, self, transposed)
        matrix = self.matrices[transposed]
        rows = x.reshape(-1, matrix.shape[1])
        with torch.autocast("cpu", enabled=False):
            product = matrix @ rows[0] if len(rows) == 1 else (matrix @ rows.T.contiguous()).T.contiguous()
        return product.view(len(x), *self.sizes[transposed])

    def takes(self, x: Tensor, transposed: bool = False) -> bool:
        return x.is_cpu and x.dtype == torch.float32 and x.shape[1:] == self.sizes[not transposed]

    def __deepcopy__(self, memo: dict) -> Self:
        return self  # it never changes


class _Product(torch.autograd.Function):
    """torch's own gradient would transpose the matrix at every call."""

    @staticmethod
    def forward(x: Tensor, matrix: SparseMatrix, transposed: bool) -> Tensor:
        return matrix(x.detach(), transposed).clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple, output: Tensor) -> None:
        _, ctx.matrix, ctx.transposed = inputs

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:  # type: ignore[override]
        return _Product.apply(gradient, ctx.matrix, not ctx.transposed), None, None


@torch.no_grad()
def sparse_matrix(physics: LinearPhysics, img_size: tuple[int, ...], like: Tensor) -> SparseMatrix | None:
    """``None`` unless the matrix would be faster, is small enough, and equals the operator on a random probe."""
    is_learnt = any(tensor.requires_grad for tensor in (*physics.parameters(), *physics.buffers()))
    if is_learnt or not like.is_cpu or like.dtype != torch.float32:
        return None
    x = fixed_probe((1, *img_size), like)
    if not any(isinstance(part, _SLOW) for part in all_modules(physics)) or not torch.is_tensor(y := physics.A(x)):
        return None
    maps, shapes = [physics.A, physics.A_adjoint], [img_size, tuple(y.shape[1:])]
    if (
        y.ndim > 2
        and y.shape[1] == img_size[0]
        and agree(_of_first_channel(physics.A, y.shape[1])(x[0, -1:]), y[0, -1:])
    ):
        maps, shapes = [_of_first_channel(map, y.shape[1]) for map in maps], [shape[1:] for shape in shapes]
    # Pixels lie apart under a blur, and in tomography the rays of one angle do.
    for transposed, (map, shape) in enumerate(zip(maps, shapes, strict=True)):
        if (groups := _disjoint_groups(map, shape)) is not None:
            entries = _entries(map, groups)
            matrix = SparseMatrix(entries.T if transposed else entries, img_size, tuple(y.shape[1:]))
            if agree(matrix(x), y, _ACCURACY) and agree(matrix(y, True), physics.A_adjoint(y), _ACCURACY):
                return matrix
    return None


def _of_first_channel(map: Map, channels: int) -> Map:
    """Maps planes, one in each channel. That is one channel's map if the operator treats them alike and apart."""

    def of_planes(planes: Tensor) -> Tensor:
        padded = torch.cat([planes, planes.new_zeros(-len(planes) % channels, *planes.shape[1:])])
        return map(padded.unflatten(0, (-1, channels))).flatten(0, 1)[: len(planes)]

    return of_planes


def _responses(map: Map, inputs: Tensor) -> Tensor:
    """In small batches of one size, which stay in cache, and for which deepinv need not trace an adjoint again."""
    step = min(max(_SAMPLES_AT_ONCE // inputs[0].numel(), 1), 6)
    padded = torch.cat([inputs, inputs.new_zeros(-len(inputs) % step, *inputs.shape[1:])])
    return torch.cat([map(chunk).flatten(1) for chunk in padded.split(step)])[: len(inputs)]


def _disjoint_groups(map: Map, shape: tuple[int, ...]) -> Tensor | None:
    """A label for each input, such that the responses to those of one label do not overlap."""
    labels, count = torch.zeros((), dtype=torch.long), 1
    for axis, size in enumerate(shape):
        period, offsets = 1, torch.arange(min(size // 2, _FARTHEST) + 1)
        for share in (0.5, 0.3):
            place: list[Any] = [int(share * n) for n in shape]
            place[axis] = (size - 1) // 2 + offsets
            impulses = torch.zeros(len(offsets), *shape)
            impulses[(offsets, *place)] = 1
            responses = _responses(map, impulses).abs()
            touched = responses > _NEGLIGIBLE * responses.max()
            if int(touched[0].sum()) * math.prod(shape) > _MOST_ENTRIES:
                return None
            reach = int((offsets * (touched & touched[0]).any(1)).max())
            # Elsewhere the responses may be a little wider.
            period = max(period, size if reach == offsets[-1] else min(reach + 3, size))
        # Blocks of nearly one length keep equal labels a period apart across a periodic border too.
        within = torch.cat([torch.arange(len(block)) for block in torch.arange(size).tensor_split(size // period)])
        width = int(within.max()) + 1
        labels, count = labels[..., None] * width + within, count * width
    return labels if count <= min(_MOST_PROBES, math.prod(shape) // 2) else None


def _entries(map: Map, labels: Tensor) -> Tensor:
    """A second response, to impulses of graded heights, tells which impulse each output came from."""
    places, values = [], []
    for chunk in labels.unique().split(12):
        members = labels.flatten() == chunk[:, None]
        ranks, counts = members.cumsum(1) - 1, members.sum(1)
        inputs = torch.cat([members, members * (1 + ranks / counts[:, None])]).view(-1, *labels.shape)
        plain, graded = _responses(map, inputs).chunk(2)
        group, row = (plain.abs() > _NEGLIGIBLE * plain.abs().max()).nonzero(as_tuple=True)
        found = plain[group, row]
        rank = ((graded[group, row] / found - 1) * counts[group]).round().long().clamp_min(0).minimum(counts[group] - 1)
        places.append(torch.stack([row, members.nonzero()[(counts.cumsum(0) - counts)[group] + rank, 1]]))
        values.append(found)
    size = (plain.shape[1], labels.numel())
    return torch.sparse_coo_tensor(torch.cat(places, 1), torch.cat(values), size, check_invariants=False)


def _compressed(matrix: Tensor) -> Tensor:
    with warnings.catch_warnings(action="ignore"), torch.inference_mode(False):  # torch calls this layout a beta
        rows = matrix.coalesce().to_sparse_csr()
        indices = rows.crow_indices().int(), rows.col_indices().int()
        return torch.sparse_csr_tensor(*indices, rows.values().clone(), rows.shape, check_invariants=False)
