"""Draw the kinds of specimen that microscopes and scanners see, as periodic volumes. None comes from a capture."""

import math

import torch
from numpy.random import Generator
from torch import Tensor

from gsure_plugins.numerics.grids import Grid, from_spectrum, to_spectrum
from gsure_plugins.pretraining.textures import log_uniform


def volume_scene(rng: Generator, grid: Grid, device: torch.device) -> Tensor:
    """Intensities with black at 0 and the brightest at 1. It also draws from torch's random numbers."""
    space = _Space(rng, grid, device)
    if rng.random() < 0.16:
        scene = space.tissue()
    else:
        kinds = {space.filaments: 0.6, space.vesicles: 0.55, space.bodies: 0.35, space.spots: 0.6, space.cloud: 0.15}
        chosen = [draw for draw, chance in kinds.items() if rng.random() < chance] or [space.vesicles]
        sharp, scene = rng.random() < 0.3, torch.zeros(grid, device=device)
        for draw in chosen:
            part = space.smoothed(draw(), log_uniform(rng, 0.3, 0.7) if sharp else log_uniform(rng, 0.6, 1.6))
            scene += part / (part.max() + 1e-12) * log_uniform(rng, 0.12, 1)
    if rng.random() < 0.25:  # it lies on a slide, or covers a part of the field
        edge = space.axes[0] / grid[0] - rng.uniform(0.3, 0.7) + 0.05 * space.field(4, 60)
        scene *= torch.sigmoid((rng.uniform(0.08, 0.3) - edge.abs()) * 80)
    if rng.random() < 0.04:  # the planes lie so far apart that they share little
        scene = scene[torch.randperm(grid[0], device=device)]
    scene = scene / (scene.max() + 1e-12)
    return scene + (log_uniform(rng, 1e-4, 0.2) if rng.random() < 0.75 else 0.0)


class _Space:
    """A grid whose planes lie ``aspect`` pixels apart. Lengths are in pixels."""

    def __init__(self, rng: Generator, grid: Grid, device: torch.device) -> None:
        self.rng, self.grid, self.device = rng, grid, device
        self.aspect = 1.0 if rng.random() < 0.12 else log_uniform(rng, 1.2, 4.5)
        self.steps = torch.tensor([self.aspect, 1.0, 1.0], device=device)
        self.sides = torch.tensor(grid, device=device)
        self.axes = torch.meshgrid(*(torch.arange(n, device=device) for n in grid), indexing="ij")

    def smoothed(self, volume: Tensor, width: float) -> Tensor:
        """A voxel is never thinner than a good part of the step between planes."""
        widths = (math.hypot(width / self.aspect, self.rng.uniform(0.2, 0.55)), width, width)
        for axis, sigma in enumerate(widths):
            shifts = range(-math.ceil(3 * sigma), math.ceil(3 * sigma) + 1)
            volume = sum((volume.roll(n, axis) * math.exp(-((n / sigma) ** 2) / 2) for n in shifts), 0 * volume)
        return volume.clamp_min(0)

    def field(self, slope: float, largest: float) -> Tensor:
        """Gaussian of unit variance, with amplitudes that fall as frequency^-slope below the wavelength ``largest``."""
        z, y, x = (torch.fft.fftfreq(n, device=self.device) for n in self.grid)
        squared = (z[:, None, None] / self.aspect) ** 2 + y[:, None] ** 2 + x[: self.grid[2] // 2 + 1] ** 2
        white = to_spectrum(torch.randn(self.grid, device=self.device), self.grid)
        field = from_spectrum(white * (1 + squared * largest**2) ** (-slope / 2), self.grid)
        return (field - field.mean()) / field.std()

    def filaments(self) -> Tensor:
        rng, count = self.rng, self._count(8, 400)
        turns = torch.randn(count, 500, 3, device=self.device) * log_uniform(rng, 0.005, 0.12)
        heading = turns.cumsum(1) + torch.randn(count, 1, 3, device=self.device)
        heading[..., 0] *= rng.choice([1.0, 1.0, 0.25])
        path = (0.4 * heading / heading.norm(dim=2, keepdim=True) / self.steps).cumsum(1) + self._places(count)[:, None]
        wander = torch.randn(count, 500, device=self.device).cumsum(1) * rng.uniform(-0.02, 0.04)
        brightness = (wander + rng.uniform(0.1, 0.7) * torch.randn(count, 1, device=self.device)).exp()
        lines = self._splatted(path.flatten(0, 1), brightness.flatten())
        return self.smoothed(lines, rng.uniform(0.8, 2.5)) if rng.random() < 0.2 else lines

    def spots(self) -> Tensor:
        count = self._count(20, 5000)
        flux = (self.rng.uniform(0.2, 1.1) * torch.randn(count, device=self.device)).exp()
        points = self._splatted(self._places(count), flux)
        return self.smoothed(points, self.rng.uniform(0.8, 2.5)) if self.rng.random() < 0.25 else points

    def vesicles(self) -> Tensor:
        """Beads, nuclei and cells: bright in their membrane, their inside, or both."""
        rng, volume = self.rng, torch.zeros(self.grid, device=self.device)
        radius, rim = log_uniform(rng, 2.5, 22), log_uniform(rng, 0.5, 1.8)
        membrane, filling = ((1, 0), (0, 1), (1, rng.uniform(0, 0.8)))[rng.choice(3, p=(0.15, 0.3, 0.55))]
        dents, grain = self.field(4, 40) * max(rng.uniform(-0.12, 0.15), 0) * radius, self._grain()
        for _ in range(self._count(3, min(1200 / radius, 150))):
            depth = radius * rng.uniform(0.55, 1.45) - self._distance(rng.uniform(-0.25, 0.25)) + dents
            inside = torch.sigmoid(4 * depth) * grain * (filling * rng.uniform(0.2, 1))
            volume += (membrane * (-((depth / rim) ** 2) / 2).exp() + inside) * rng.uniform(0.35, 1)
        return volume

    def bodies(self) -> Tensor:
        """Networks of sheets and blobs."""
        rng = self.rng
        field = self.field(rng.uniform(3, 6), log_uniform(rng, 15, 120)) - rng.uniform(0, 2)
        steps = (torch.stack(torch.gradient(field)) / self.steps.view(3, 1, 1, 1)).norm(dim=0)
        depth = field / (steps + 0.2 * steps.mean())
        sheets = (-((depth / log_uniform(rng, 0.5, 2)) ** 2) / 2).exp() * self._grain()
        return rng.random() ** 2 * torch.sigmoid(3 * depth) * self._grain() + rng.random() ** 2 * sheets

    def cloud(self) -> Tensor:
        return (
            self.rng.uniform(0.3, 1.2) * self.field(self.rng.uniform(1.6, 3.5), log_uniform(self.rng, 10, 120))
        ).exp()

    def tissue(self) -> Tensor:
        """Bodies that hide one another and fill the space, as in a scan."""
        rng, volume = self.rng, torch.full(self.grid, self.rng.random() ** 3, device=self.device)
        dents, grains = self.field(rng.uniform(2.5, 4), 50) * rng.uniform(-0.05, 0.2), [self._grain() for _ in range(3)]
        for radius in sorted((log_uniform(rng, 2, 60) for _ in range(self._count(60, 300))), reverse=True):
            inside = torch.sigmoid(4 * (radius * (1 + dents) - self._distance(0.5)))
            volume = volume.lerp(rng.random() * grains[rng.integers(3)] ** 0.5, inside)
        return self.smoothed(volume, log_uniform(rng, 0.3, 1.2))

    def _count(self, least: float, most: float) -> int:
        """At least one, and otherwise so many for each million voxels."""
        return math.ceil(log_uniform(self.rng, least, most) * math.prod(self.grid) / 1e6)

    def _grain(self) -> Tensor:
        strength = max(self.rng.uniform(-0.35, 0.6), 0)
        return (strength * self.field(self.rng.uniform(1.5, 4), log_uniform(self.rng, 6, 60))).exp()

    def _places(self, count: int) -> Tensor:
        return torch.rand(count, 3, device=self.device) * self.sides

    def _distance(self, unevenness: float) -> Tensor:
        """From a random place, with each axis stretched by up to so much on a logarithmic scale."""
        squares = []
        for n, step in zip(self.grid, (self.aspect, 1, 1), strict=True):
            offsets = (torch.arange(n, device=self.device) - self.rng.uniform(0, n) + n / 2) % n - n / 2
            squares.append((offsets * step * math.exp(unevenness * self.rng.uniform(-1, 1))) ** 2)
        return (squares[0][:, None, None] + squares[1][:, None] + squares[2]).sqrt()

    def _splatted(self, points: Tensor, weights: Tensor) -> Tensor:
        """Each weight in its point's nearest voxel, or else shared between the eight around it."""
        corners = torch.cartesian_prod(*[torch.arange(2, device=self.device)] * 3)
        points = points.round() if self.rng.random() < 0.35 else points
        voxels = points.floor()[:, None] + corners
        shares = (1 - (voxels - points[:, None]).abs()).prod(2) * weights[:, None]
        volume = torch.zeros(self.grid, device=self.device)
        return volume.index_put_((voxels.long() % self.sides).flatten(0, 1).unbind(1), shares.flatten(), True)
