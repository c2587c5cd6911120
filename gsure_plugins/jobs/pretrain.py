"""Run the start's training, with a checkpoint after every round."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

from gsure_plugins.by_name import choose_device
from gsure_plugins.errors import require
from gsure_plugins.io.atomic import write_atomically
from gsure_plugins.models.self_trained.weights import write_weights
from gsure_plugins.pretraining.picture_course import PictureCourse
from gsure_plugins.pretraining.training import Training
from gsure_plugins.pretraining.volume_course import VolumeCourse


def pretrain(
    output: Path,
    steps: int,
    scenes: int,
    seed: int,
    device: str | None = None,
    overwrite: bool = False,
    volumes: bool = False,
) -> Iterator[tuple[int, float]]:
    """Yield the steps done and the last round's gain in decibels. The checkpoint lies beside ``output`` meanwhile."""
    require(steps > 0 and scenes > 0 and seed >= 0, "--steps and --scenes must be at least 1, and --seed at least 0")
    require(output.parent.is_dir(), f"{output.parent}: no such folder")
    require(overwrite or not output.exists(), f"{output} exists; use --overwrite to replace it")
    checkpoint, target = output.with_name(f"{output.name}.checkpoint"), choose_device(device)
    command = f"--steps {steps} --scenes {scenes} --seed {seed}" + " --volumes" * volumes
    saved = torch.load(checkpoint, target, weights_only=True) if checkpoint.exists() else {}
    earlier = saved.get("command", command)
    require(earlier == command, f"{checkpoint} is of a run with {earlier}; give those, or delete it")

    training = Training((VolumeCourse if volumes else PictureCourse)(scenes, seed, target), steps, seed)
    if "training" in saved:
        training.resume(saved["training"])
    for gain in training.rounds():
        write_atomically(checkpoint, partial(torch.save, {"command": command, "training": training.state()}))
        yield training.steps_done, gain
    write_atomically(output, partial(write_weights, training.network), overwrite)
    checkpoint.unlink()
