"""What the tests of files share. The bicubic method at scale 1 changes no pixel, which tests the rest."""

import json
from pathlib import Path

import numpy as np
from helpers import photo

from gsure_plugins import plugins

COPY = ("--method", "bicubic", "--sigma", "0.001")


def pixels(dtype, channels):
    x = photo(24, 32, channels) * np.linspace(1, 0.5, channels)
    x = x[..., 0] if channels == 1 else x
    return (x * 300 - 20 if np.dtype(dtype).kind == "f" else x * np.iinfo(dtype).max).astype(dtype, order="C")


def restored(gsure, source, output, *options):
    """The record of a run that must succeed."""
    status, printed, errors = gsure("restore", source, "-o", output, "--json", *COPY, *options)
    assert status == 0, errors
    return json.loads(printed)


def notes(gsure, source, output, *options):
    return " ".join(restored(gsure, source, output, *options)["warnings"])


def refusal(gsure, source, output, *options):
    """The one line of a run that must fail and write nothing."""
    status, _, errors = gsure("restore", source, "-o", output, *COPY, *options)
    assert status == 2 and len(errors.splitlines()) == 1 and not Path(output).exists(), errors
    return errors


def star(peak=60000, sky=2000, std=1.6):
    rows, columns = np.mgrid[:32, :32] - 16
    return np.rint(sky + (peak - sky) * np.exp(-(rows**2 + columns**2) / (2 * std**2)))


def sharpen(register):
    """Register a method that raises peaks and keeps flux, and return the options that choose it."""
    register(plugins.Method("sharpen", lambda: lambda y, physics: 2 * y - physics.A(y)))
    return "--method", "sharpen", "--kernel", "gaussian:1.6", "--trust-kernel", "--sigma", 0
