"""The one model of noise."""

from collections.abc import Container, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from deepinv.physics import NoiseModel
from torch import Tensor

from gsure_plugins.errors import InputError, require
from gsure_plugins.numerics.colour import dct_basis
from gsure_plugins.numerics.grids import Grid, from_spectrum, spatial_axes, to_spectrum, wrap
from gsure_plugins.numerics.tensors import per_sample

Level = float | Sequence[float] | Tensor
_BATCHED = {"tone": 2, "grain": 4, "mixing": 3}  # each one's axes, with those for the batch and the channels
_LEAST_POWER = 3e-3  # of the mean; no real spectrum is known well enough to be divided by less


class SensorNoise(NoiseModel):
    r"""Gaussian noise that may differ between channels, follow the signal z, and be correlated.

    Its variance is $(\sigma^2 + g \max(z - z_0, 0))\, t(z)^2$. Unlike deepinv's Poisson models, it survives a change
    of offset and takes negative signals. ``sigma``, ``gain``, ``dark`` and ``bright`` are each one number, one for
    each sample, or a ``(B or 1, C)`` tensor with one for each channel.

    Args:
        gain: $g$, for shot noise.
        dark: $z_0$.
        tone: $t$ at evenly spaced brightnesses from ``dark`` to ``bright``, as a camera's tone curve shapes it. The
            brightness is the channels' mean; $t$ is linear between them and constant beyond. ``None`` means 1.
        grain: Makes the noise correlated between pixels: it is white noise convolved with this ``(h, w)``,
            ``(C, h, w)`` or ``(B, C, h, w)`` filter. Its scale does not matter, and borders wrap.
        mixing: Makes it correlated between channels: the filtered fields are multiplied by this ``(C, C)`` matrix.
            The scale of its rows does not matter.
    """

    sigma: Tensor
    gain: Tensor
    dark: Tensor
    bright: Tensor
    tone: Tensor | None
    grain: Tensor | None
    mixing: Tensor | None

    def __init__(
        self,
        sigma: Level = 0.0,
        gain: Level = 0.0,
        dark: Level = 0.0,
        *,
        bright: Level = 1.0,
        tone: Level | None = None,
        grain: Any = None,
        mixing: Any = None,
    ) -> None:
        super().__init__()
        for name, level in (("sigma", sigma), ("gain", gain), ("dark", dark), ("bright", bright)):
            self.register_buffer(name, _numbers(name, level, range(0, 6)))
        for name, given, axes in (("tone", tone, (1, 2)), ("grain", grain, (2, 3, 4, 5)), ("mixing", mixing, (2, 3))):
            values = None if given is None else _numbers(name, given, axes)
            require(values is None or values.any(), f"the noise's {name} is all zero")
            self.register_buffer(name, values if values is None else values[(None,) * (_BATCHED[name] - values.ndim)])
        checked_sigma(self.sigma)
        require(self.gain.min() >= 0, f"the noise's gain must not be negative, and is {gain}")
        if self.tone is not None:
            require(self.tone.shape[1] > 1 and self.tone.min() >= 0, "a tone needs two or more levels, none negative")
            require(self.bright.mean() >= self.dark.mean(), "a tone needs bright to lie above dark")
        require(self.mixing is None or self.mixing.shape[1] == self.mixing.shape[2], "mixing must be a square matrix")
        self.signal_dependent = tone is not None or bool(self.gain.any())
        self.correlated = grain is not None or mixing is not None

    def std(self, signal: Tensor) -> Tensor:
        """The standard deviation at each entry."""
        if any(n not in (1, size) for n, size in zip(self.sigma.shape, signal.shape, strict=False)):
            raise InputError(
                f"the noise's sigma has the shape {tuple(self.sigma.shape)} and the measurement {tuple(signal.shape)}; "
                "give one for each sample of the batch, or [[one for each channel]]"
            )
        sigma = per_sample(self.sigma, signal)
        if not self.signal_dependent:
            return sigma.expand_as(signal)
        dark = per_sample(self.dark, signal)
        light = (signal - dark).clamp_min(0)
        std = (sigma.square() + per_sample(self.gain, signal) * light).sqrt()
        if self.tone is None:
            return std
        last, tone = self.tone.shape[1] - 1, self.tone.to(signal).expand(len(signal), -1)
        brightness = ((signal - dark) / (per_sample(self.bright, signal) - dark)).mean(1, keepdim=True)
        position = brightness.nan_to_num().clamp(0, 1).flatten(1) * last
        below = position.long().clamp_max(last - 1)
        return std * tone.gather(1, below).lerp(tone.gather(1, below + 1), position - below).view_as(brightness)

    def draw(self, signal: Tensor) -> Tensor:
        """Fresh noise for a measurement whose noise-free value is ``signal``."""
        field = torch.randn(signal.shape, dtype=signal.dtype, device=signal.device)
        if self.correlated:
            grid = tuple(signal.shape[2:])
            grain, mixing = self._colouring(signal.shape[1], grid, 1)
            field = from_spectrum(to_spectrum(field, grid) * to_spectrum(grain.to(field), grid), grid)
            field = (mixing.to(field) @ field.flatten(2)).view_as(field)
        return self.std(signal) * field

    def forward(self, x: Tensor, **kwargs: Any) -> Tensor:
        self.update_parameters(sigma=kwargs.get("sigma"))  # as deepinv's own models do
        return x + self.draw(x)

    def averaged(self, signal: Tensor) -> "SensorNoise":
        """The same noise at its root mean square over each channel of ``signal``, so that it is stationary."""
        if self.signal_dependent:
            std = self.std(signal).reshape(len(signal), signal.shape[1] if signal.ndim > 2 else 1, -1)
            sigma = torch.linalg.vector_norm(std, dim=2, dtype=torch.float64) / std.shape[2] ** 0.5
        else:
            sigma = self.sigma
        return SensorNoise(sigma, grain=self.grain, mixing=self.mixing).to(signal.device)

    def of_channels(self, chosen: list[int]) -> "SensorNoise":
        """The part of uncorrelated noise that lies in some of the channels."""
        require(not self.correlated and self.tone is None, "correlated noise cannot be split between channels")
        levels = (self.sigma, self.gain, self.dark)
        return SensorNoise(*(n[:, chosen] if n.ndim == 2 and n.shape[1] > 1 else n for n in levels))

    def flattened(self, share: float) -> "SensorNoise":
        """Stationary noise with white noise's flat spectrum wherever it was weaker than ``share`` of its peak."""
        if self.grain is None:
            return self
        taps, channels = (
            tuple(self.grain.shape[2:]),
            max(n.shape[1] for n in (self.grain, self.mixing) if n is not None),
        )
        grain, mixing = self._colouring(channels, taps, 1)
        gain = to_spectrum(grain, taps).abs()
        grain = from_spectrum(gain.maximum(share**0.5 * gain.amax(spatial_axes(gain), keepdim=True)), taps)
        growth = (mixing.square() @ grain.square().flatten(2).sum(2, keepdim=True))[..., 0].sqrt()
        grain = grain.roll([n // 2 for n in taps], spatial_axes(grain))
        return SensorNoise(per_sample(self.sigma, growth) * growth, grain=grain, mixing=self.mixing)

    def power(self, channels: int, grid: Grid, stride: int = 1, opponent: bool = False) -> Tensor:
        """The half spectrum of stationary noise in each channel or opponent colour, on a grid ``stride`` times finer.

        White noise has one value, which broadcasts.
        """
        sigma = per_sample(self.sigma, self.sigma.new_empty(1, 1)).expand(-1, channels)
        if not self.correlated:
            return sigma.square()[(..., *[None] * len(grid))]
        grain, mixing = self._colouring(channels, grid, stride)
        mixing = sigma[..., None] * mixing
        mixing = dct_basis(channels, mixing.dtype, mixing.device) @ mixing if opponent else mixing
        fields = to_spectrum(grain, grid).abs().square()
        power = mixing.square() @ fields.flatten(2)
        return power.maximum(_LEAST_POWER * power.mean((1, 2), keepdim=True)).unflatten(2, fields.shape[2:])

    def rescaled(self, offset: Level, scale: Level, floor: Level = 0.0) -> "SensorNoise":
        """The noise on ``(y - offset) / scale``, with σ at least ``floor``."""
        sigma, gain, dark, bright, offset, scale, floor = _aligned(
            self.sigma, self.gain, self.dark, self.bright, offset, scale, floor
        )
        return SensorNoise(
            (sigma / scale).maximum(floor),
            gain / scale,
            (dark - offset) / scale,
            bright=(bright - offset) / scale,
            tone=self.tone,
            grain=self.grain,
            mixing=self.mixing,
        ).to(self.sigma.device)

    def describe(self) -> dict[str, Any]:
        """The name and parameters of a model for one image. ``channels`` holds each one's own, if they differ."""
        require(not self.sigma.ndim or len(self.sigma) == 1, "only one image's noise can be described, not a batch's")
        has_gain = bool(self.gain.any())
        names = [
            "sigma",
            *["gain"] * has_gain,
            *["dark"] * self.signal_dependent,
            *["bright"] * (self.tone is not None),
        ]
        rows = torch.stack(torch.broadcast_tensors(*(getattr(self, name).flatten() for name in names)), 1)
        name = "correlated" if self.correlated else "poisson-gaussian" if has_gain else "gaussian"
        description: dict[str, Any] = {"model": name, **dict(zip(names, rows.mean(0).tolist(), strict=True))}
        if not torch.allclose(rows, rows[:1], rtol=0.01, atol=0):
            description["channels"] = [dict(zip(names, row, strict=True)) for row in rows.tolist()]
        return description if self.tone is None else description | {"tone": self.tone[0].tolist()}

    def _colouring(self, channels: int, grid: Grid, stride: int) -> tuple[Tensor, Tensor]:
        """Each field's filter on the grid, and the mixing that gives every channel unit variance."""
        grain = self.sigma.new_ones(1, 1, *[1] * len(grid)) if self.grain is None else self.grain
        mixing = torch.eye(channels, device=grain.device)[None] if self.mixing is None else self.mixing
        require(
            grain.shape[1] in (1, channels) and mixing.shape[1] == channels and grain.ndim <= len(grid) + 2,
            f"the noise's grain or mixing does not fit a measurement of {channels} channels and {len(grid)} axes",
        )
        grain = wrap(grain, grid, stride).expand(-1, channels, *grid)
        variance = mixing.square() @ grain.square().flatten(2).sum(2, keepdim=True)
        return grain, mixing * variance.clamp_min(1e-30).rsqrt()


def stacked(models: Sequence[SensorNoise], channels: int) -> SensorNoise:
    """One model for a batch, from one for each of its images. Their tones and grains must be of one size."""
    if len(models) == 1:
        return models[0]
    arguments: dict[str, Any] = {
        name: torch.cat([per_sample(getattr(model, name), torch.empty(1, 1)).expand(1, channels) for model in models])
        for name in ("sigma", "gain", "dark", "bright")
    }
    for name in ("tone", "grain", "mixing"):
        values = [getattr(model, name) for model in models]
        if (like := next((value for value in values if value is not None), None)) is not None:
            plain = torch.ones_like(like) if name == "tone" else torch.eye(channels)[None]
            if name == "grain":
                pads = [pad for taps in like.shape[:1:-1] for pad in (taps // 2, (taps - 1) // 2)]
                plain = F.pad(like.new_ones(1, channels, *[1] * (like.ndim - 2)), pads)
            arguments[name] = torch.cat([plain if value is None else value for value in values])
    return SensorNoise(**arguments)


def checked_sigma(sigma: Level) -> Level:
    values = torch.as_tensor(sigma)
    require((values.isfinite() & (values >= 0)).all(), f"sigma must be finite and not negative, not {sigma}")
    return sigma


def _numbers(name: str, given: Any, axes: Container[int]) -> Tensor:
    try:
        values = torch.as_tensor(given, dtype=torch.float32)
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"the noise's {name} must be a number or an array of numbers, not {given!r}") from None
    require(values.numel() and values.ndim in axes, f"the noise's {name} cannot have the shape {tuple(values.shape)}")
    require(values.isfinite().all(), f"the noise's {name} must be finite, not {given}")
    return values


def _aligned(*levels: Level) -> list[Tensor]:
    """Float64 levels on the host, with one number of axes. A single axis counts samples, not channels."""
    tensors = [torch.as_tensor(level, dtype=torch.float64, device="cpu") for level in levels]
    ndim = max(tensor.ndim for tensor in tensors)
    return [tensor[(..., *[None] * (ndim - tensor.ndim))] for tensor in tensors]
