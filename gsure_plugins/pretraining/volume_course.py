"""Lessons on volumes: a specimen that goes on beyond the faces, under a microscope's blur and photon noise."""

import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from deepinv.physics import MRI, Inpainting
from numpy.random import Generator
from scipy import ndimage
from torch import Tensor, nn

from gsure_plugins.models.self_trained.refiner import Evidence
from gsure_plugins.models.self_trained.survey import survey
from gsure_plugins.models.self_trained.volume_network import VolumeNetwork
from gsure_plugins.models.self_trained.volume_refiner import VolumeRefiner
from gsure_plugins.noise import SensorNoise
from gsure_plugins.numerics.grids import corner, extent
from gsure_plugins.numerics.tensors import seeded
from gsure_plugins.physics import ThresholdedBlur, ThresholdedPhysics, optics, thresholded
from gsure_plugins.pretraining.textures import log_uniform
from gsure_plugins.pretraining.training import Lesson
from gsure_plugins.pretraining.volume_scenes import volume_scene
from gsure_plugins.problem.blocks import margins
from gsure_plugins.problem.units import CONTRAST

BATCH, GRID, SCENE = 2, (24, 40, 40), (48, 40, 40)
_AXES = (2, 3, 4)


class VolumeCourse:
    """``count`` scenes, and half as many point-spread functions."""

    def __init__(self, count: int, seed: int, device: torch.device) -> None:
        self.device, streams = device, [np.random.default_rng([seed, 0, index]) for index in range(count)]
        with seeded(seed, device):
            self.scenes = [volume_scene(rng, SCENE, device) for rng in streams]
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            spreads = [torch.from_numpy(spread)[None, None] for spread in pool.map(_point_spread, streams[::2])]
        self.spreads, self.extents = [spread.to(device) for spread in spreads], [extent(s) for s in spreads]

    def network(self) -> VolumeNetwork:
        return VolumeNetwork()

    def lesson(self, rng: Generator, network: nn.Module) -> Lesson:
        return (_ScanLesson if rng.random() < 0.09 else _BlurLesson)(self, rng, network).loss

    def drawn(self, rng: Generator, count: int) -> Tensor:
        """``(count, 1, *SCENE)``, each shifted, flipped and perhaps laid over another."""
        scenes = []
        for _ in range(count):
            first, second = (self.scenes[index] for index in rng.integers(len(self.scenes), size=2))
            scene = first + log_uniform(rng, 0.05, 1) * second if rng.random() < 0.2 else first
            scene = scene.roll(rng.integers(SCENE).tolist(), (0, 1, 2)).flip(
                np.flatnonzero(rng.random(3) < 0.5).tolist()
            )
            scenes.append(scene.mT if rng.random() < 0.5 else scene)
        return torch.stack(scenes)[:, None]


class _BlurLesson:
    def __init__(self, course: VolumeCourse, rng: Generator, network: nn.Module) -> None:
        self.course, chosen = course, rng.integers(len(course.spreads), size=BATCH)
        spreads = torch.cat([course.spreads[index] for index in chosen])
        self.physics = ThresholdedBlur((1, *SCENE), spreads).on_grid(*GRID)
        self.known, has_borders = torch.zeros(BATCH, 1, *GRID, device=course.device), rng.random() < 0.45
        if rng.random() < 0.15 and all(max(course.extents[index]) > 1 for index in chosen):  # no kernel is exact
            spreads = spreads.lerp(spreads.roll(1, 0), log_uniform(rng, 0.02, 0.3))
        self.world = ThresholdedBlur((1, *SCENE), spreads)
        self.world = self.world if has_borders else self.world.on_grid(*GRID)
        levels: list[Any] = []
        for known, index in zip(self.known, chosen, strict=True):
            sides = [max(n - margin, n // 2) for n, margin in zip(GRID, margins(course.extents[index]), strict=True)]
            depth = sides[0] if rng.random() < 0.85 else int(rng.integers(4, sides[0] + 1))
            # A margin teaches little for its cost, and a scene is periodic across the grid, so most sides have none.
            across = [side if rng.random() < 0.4 else GRID[1] for side in sides[1:]]
            known[corner([depth, *across] if has_borders else GRID)] = 1
            if rng.random() < 0.08:
                known *= torch.rand_like(known[:, :1]) > rng.uniform(0, 0.1)
            is_sharp = max(course.extents[index]) == 1
            levels.append([log_uniform(rng, 0.02, 0.3) if is_sharp else log_uniform(rng, 0.003, 0.2)])
        self.stationary = SensorNoise(levels).to(course.device)
        self.has_floor, self.has_photons = rng.random() < 0.87, rng.random() < 0.8
        noise = SensorNoise(levels, 1.0).to(course.device) if self.has_photons else self.stationary
        self.model = VolumeRefiner(network, noise, survey(self.physics, self.stationary, self.known), [()])

    def loss(self, rng: Generator) -> Tensor:
        light, known, model = self.course.drawn(rng, BATCH), self.known, self.model
        clean = self.world.A(light[corner(self.world.grid)]).clamp_min(0)
        least = 0.01 * clean.var(_AXES, keepdim=True) + 1e-10  # an empty field stays empty
        clean, light = clean[corner(GRID)], light[corner(GRID)]
        mean, sigma = self._mean(clean) + 1e-6, self.stationary.sigma.view(-1, 1, 1, 1, 1)
        # The method's units give the noisy measurement a fixed contrast, whatever share of it is noise.
        wanted = (CONTRAST * (0.3 * torch.randn_like(mean)).exp()).square() - sigma.square()
        gain = (wanted.clamp_min(0.004) / (self._mean((clean - mean).square()) + least)).sqrt()
        clean, light, mean = clean * gain, light * gain, mean * gain
        if self.has_photons:
            read = sigma * (torch.rand_like(mean) ** 1.5).clamp_min(0.04)
            photon = (sigma.square() - read.square()) / mean + 1e-5 * sigma
            y = photon * torch.poisson(clean / photon) + read * torch.randn_like(clean) - mean
            # No estimate of the noise is exact.
            model.noise.sigma = (read * (0.15 * torch.randn_like(mean)).exp()).flatten(1)
            model.noise.gain, model.noise.dark = (
                (photon * (0.08 * torch.randn_like(mean)).exp()).flatten(1),
                -mean.flatten(1),
            )
        else:
            y = clean + sigma * (0.04 * torch.randn_like(mean)).exp() * torch.randn_like(clean) - mean
        # Nor is the camera's offset known, so the floor lies somewhere below it.
        below = sigma * (1.5 * torch.randn_like(mean) - 1).exp() * (torch.rand_like(mean) < 0.7)
        model.floor, y = -mean - below if self.has_floor else None, y * known
        x = model(y, self.physics, Evidence(known, lambda expected: (y - expected) * known)) + mean
        # The second term keeps the faint parts from being neglected beside the bright ones.
        knee = 2 * sigma + 0.3 * mean
        error = self._mean((x - light).square()) / self._mean((y + mean - light).square())
        faint = self._mean(((x / knee).asinh() - (light / knee).asinh()).square())
        faint = faint / self._mean((((y + mean) / knee).asinh() - (light / knee).asinh()).square())
        return (0.7 * (error + 2e-3).log() + 0.3 * (faint + 2e-3).log()).mean()

    def _mean(self, values: Tensor) -> Tensor:
        return (values * self.known).sum(_AXES, keepdim=True) / self.known.sum(_AXES, keepdim=True)


class _ScanLesson:
    """A mask over the voxels, or over the frequencies as in MRI."""

    def __init__(self, course: VolumeCourse, rng: Generator, network: nn.Module) -> None:
        self.course, self.physics = course, _scanner(rng, course.device)
        noise = SensorNoise(log_uniform(rng, 0.008, 0.12)).to(course.device)
        self.model = VolumeRefiner(network, noise, survey(self.physics, noise, noise.sigma.view(1)), [()])

    def loss(self, rng: Generator) -> Tensor:
        physics, channels = self.physics, self.physics.img_size[0]
        truth = self.course.drawn(rng, max(BATCH // channels, 1))[corner(GRID)]
        if channels == 2:
            phase = F.interpolate(rng.uniform(0, 1) * torch.randn_like(truth[..., :3, :3, :3]), GRID, mode="trilinear")
            truth = truth * torch.cat([phase.cos(), phase.sin()], 1)
        truth = truth - truth.mean((1, *_AXES), keepdim=True)
        truth = truth * CONTRAST * log_uniform(rng, 0.6, 1.5) / (truth.std((1, *_AXES), keepdim=True) + 1e-6)
        y = physics.A(truth + self.model.noise.draw(truth))
        error, plain = ((x - truth).square().mean((1, *_AXES)) for x in (self.model(y, physics), physics.A_adjoint(y)))
        return (error / plain + 2e-3).log().mean()


def _scanner(rng: Generator, device: torch.device) -> ThresholdedPhysics:
    if rng.random() < 0.3:
        return thresholded(Inpainting((1, *GRID), rng.uniform(0.25, 0.9)).to(device))
    depth, rows, columns = np.meshgrid(*(np.linspace(-1, 1, n) for n in GRID), indexing="ij", sparse=True)
    distance = (abs(columns), np.hypot(depth, columns), np.hypot(rows, columns))[rng.integers(3)]
    chance = rng.uniform(0.12, 0.5) * np.exp(rng.uniform(0, 2.5) * (0.5 - distance))
    mask = np.broadcast_to((rng.random(distance.shape) < chance) | (distance < rng.uniform(0.04, 0.16)), GRID)
    mri = MRI(torch.tensor(mask, dtype=torch.float32)[None, None], (2, *GRID), three_d=True, device=device)
    return thresholded(mri, img_size=(2, *GRID))


def _point_spread(rng: Generator) -> np.ndarray:
    """One of unit sum, centred in an array one voxel smaller than a scene."""
    kind, size = rng.random(), np.array(SCENE) - 1
    index = rng.choice([1.0, 1.33, 1.33, 1.515, 1.515])
    aperture, wavelength = index * rng.uniform(0.45, 0.95), 0.52
    resolutions = wavelength / (index - math.sqrt(index**2 - aperture**2)), wavelength / (2 * aperture)
    step, pixel = (resolution * log_uniform(rng, 0.2, 0.95) for resolution in resolutions)
    taps = size if rng.random() < 0.45 else np.maximum(size * rng.uniform(0.2, 0.7) * rng.uniform(0.8, 1.2, 3), 3)
    microscope: dict[str, Any] = {"voxel": (step, pixel, pixel), "size": [int(n) for n in taps]}
    if kind < 0.58:
        spherical = rng.normal(0, 0.7) * (rng.random() < 0.4)
        spread = optics.widefield(aperture, wavelength, index, spherical, **microscope)
    elif kind < 0.73:
        spread = optics.confocal(aperture, wavelength, index, log_uniform(rng, 0.5, 3), **microscope)
    elif kind < 0.88:
        lateral = log_uniform(rng, 0.6, 3)
        spread = ndimage.gaussian_filter(np.pad([[[1.0]]], 15), [log_uniform(rng, 0.4, 3.5), lateral, lateral])
        spread = spread[tuple(slice(max(15 - n // 2, 0), 16 + n // 2) for n in size)]
    else:
        spread = np.ones((1, 1, 1))
    if spread.size > 1 and rng.random() < 0.25:  # as measured from a bead, or under a tilted light sheet
        shear = np.eye(3) + np.outer([0, *rng.normal(0, 0.2, 2)], [1, 0, 0])
        centre = np.array(spread.shape) // 2
        spread = ndimage.affine_transform(spread, shear, centre - shear @ centre + rng.uniform(-0.5, 0.5, 3), order=1)
    pads = [((n - m) // 2,) * 2 for n, m in zip(size, spread.shape, strict=True)]
    return np.pad(spread / spread.sum(), pads).astype(np.float32)
