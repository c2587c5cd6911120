"""Store the network's weights as plain arrays, which load without running any code."""

import copy
import os
import zipfile
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch

from gsure_plugins.errors import InputError, require
from gsure_plugins.models.self_trained.network import Network, StagedNetwork
from gsure_plugins.models.self_trained.volume_network import VolumeNetwork

STARTS = {2: Path(__file__).with_name("start.npz"), 3: Path(__file__).with_name("volume_start.npz")}


def write_weights(network: object, file: BinaryIO) -> None:
    if not isinstance(network, StagedNetwork):
        raise InputError(f"cannot save a {type(network).__name__}: give the .network of a result of the default method")
    arrays = {name: weight.detach().half().cpu().numpy() for name, weight in network.state_dict().items()}
    np.savez_compressed(file, allow_pickle=False, **arrays)


def starting_network(start: object, axes: int = 2) -> StagedNetwork:
    """A copy of a result's network, or that in a file. ``"synthetic"`` is the package's own for so many axes."""
    if isinstance(start, str | os.PathLike):
        return read_weights(STARTS[axes] if start == "synthetic" else start)
    if not isinstance(start, StagedNetwork):
        raise InputError(f"start must be 'synthetic', a file or a result's network, not {type(start).__name__}")
    return copy.deepcopy(start).float().requires_grad_()


def read_weights(path: str | os.PathLike) -> StagedNetwork:
    try:
        with np.load(path) as arrays, torch.random.fork_rng([]):  # the caller's random numbers stay as they were
            network = VolumeNetwork() if arrays["maps.weight"].ndim == 5 else Network()
            network.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})
    except OSError as error:
        raise InputError(f"cannot read the start {path}: {error.strerror or error}") from error
    except (ValueError, KeyError, RuntimeError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} does not hold the weights of the default method's network") from error
    require(all(weight.isfinite().all() for weight in network.parameters()), f"{path} holds NaN or infinity")
    return network
