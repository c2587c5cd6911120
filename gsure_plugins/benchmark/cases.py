"""One image under one scenario: its truth, measurement and operator."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from deepinv.physics import GaussianNoise
from torch import Tensor

from gsure_plugins.arrays import to_float, to_tensor
from gsure_plugins.benchmark.presets import Scenario
from gsure_plugins.by_name import build_operator
from gsure_plugins.errors import require
from gsure_plugins.io import IMAGE_SUFFIXES, read_picture, resolve_kernel


@dataclass(frozen=True)
class Case:
    scenario: Scenario
    dataset: str
    truth: Path
    measurement: Path | None = None
    crop: int | None = None

    def digest(self) -> str:
        """Changes when one of its files does."""
        return hashlib.sha256(
            b"".join(path.read_bytes() for path in (self.truth, self.measurement) if path)
        ).hexdigest()

    def load(self, device: torch.device) -> tuple[Tensor, Tensor, Any]:
        """The truth, the measurement and the physics. Simulated noise is the same on every run and device."""
        scenario, scale = self.scenario, self.scenario.scale
        x = _read(self.truth, device)
        full = [n // scale for n in x.shape[2:]]
        kept = [min(n, self.crop // scale) if self.crop else n for n in full]
        top, left = ((n - k) // 2 for n, k in zip(full, kept, strict=True))
        x = x[..., top * scale : (top + kept[0]) * scale, left * scale : (left + kept[1]) * scale].contiguous()
        kernel = resolve_kernel(scenario.kernel)
        physics, _ = build_operator(
            tuple(x.shape[1:]), kernel, scale, scenario.operator, scenario.operator_options, device
        )
        physics.noise_model = GaussianNoise(scenario.sigma).to(device)
        if scenario.threshold is not None:
            physics.threshold = scenario.threshold
        if self.measurement is not None:
            y = _read(self.measurement, device)[..., top : top + kept[0], left : left + kept[1]]
            return x, y[:, : x.shape[1]].expand(-1, x.shape[1], -1, -1).contiguous(), physics
        clean = physics.A(x)
        noise = torch.tensor(np.random.default_rng(0).standard_normal(clean.shape)).to(clean)
        return x, clean + scenario.sigma * noise, physics


def find_cases(
    data: Path,
    datasets: Sequence[str],
    scenarios: Sequence[Scenario],
    images: Sequence[str] = (),
    crop: int | None = None,
) -> list[Case]:
    """Look in ``data/SET``, or in ``data`` itself if no set is named; published inputs lie in ``data/noisy_sr/SET``."""
    require(crop is None or crop >= 32, f"a crop needs a side of at least 32, not {crop}")
    cases, images = [], [Path(name).stem if name.lower().endswith(IMAGE_SUFFIXES) else name for name in images]
    for dataset, scenario in product(dict.fromkeys(map(os.path.normpath, datasets or ["set5"])), scenarios):
        published = data / "noisy_sr" / dataset
        folder = published / f"x{scenario.scale}_truth" if scenario.files else data / dataset
        folder = folder if folder.is_dir() or scenario.files or datasets else data
        require(folder.is_dir(), f"{folder}: no such folder")
        paths = [path for path in sorted(folder.glob("*")) if path.suffix.lower() in IMAGE_SUFFIXES]
        require(paths, f"there is no image in {folder}")
        paths = [path for path in paths if not scenario.images or path.stem in scenario.images]
        require(
            paths or images,
            f"the reference cases need Set5's {', '.join(scenario.images)}, which is not in {folder}; "
            "for other images, give --preset survey or another preset",
        )
        first, every = scenario.turn
        for path in paths[first::every]:
            measurement = published / scenario.files / path.name if scenario.files else None
            require(measurement is None or measurement.is_file(), f"{measurement}: no such file")
            cases.append(Case(scenario, data.resolve().name if folder == data else dataset, path, measurement, crop))
    missing = sorted(set(images) - {case.truth.stem for case in cases})
    require(not missing, f"the presets and sets have no image named {', '.join(missing)}")
    return [case for case in cases if not images or case.truth.stem in images]


def _read(path: Path, device: torch.device) -> Tensor:
    stack = read_picture(path).stacks[0]
    return to_tensor(to_float(stack.pages[0][..., :-1] if stack.alpha else stack.pages[0]), device).float()
