"""The papers' scenarios, and the figures that they publish."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gsure_plugins.errors import require


@dataclass(frozen=True)
class Scenario:
    """A degradation in 0–1 units.

    Attributes:
        files: The folder of published measurements. Without one, they are simulated with periodic borders.
        images: The only images that it uses, if any.
        turn: ``(i, n)`` takes every n-th image of a set, from the i-th on.
    """

    name: str
    kernel: Any
    scale: int
    sigma: float
    threshold: float | None = None
    files: str | None = None
    images: tuple[str, ...] = ()
    turn: tuple[int, int] = (0, 1)
    operator: str | None = None
    operator_options: dict[str, Any] = field(default_factory=dict)


def _papers_scenarios() -> list[Scenario]:
    squared_radius = np.add.outer(*[np.arange(-7, 8) ** 2] * 2)
    rational, binomial = 1 / (1 + squared_radius), np.outer([1, 4, 6, 4, 1], [1, 4, 6, 4, 1])
    wide, narrow = (np.exp(-squared_radius / (2 * std**2)) for std in (1.6, 0.4))
    # kernel, factor, noise variance on the 0–255 scale, threshold
    rows: dict[str, tuple[Any, int, float, float]] = {
        "deblur-1": (rational, 1, 2, 0.05),
        "deblur-2": (rational, 1, 8, 0.1),
        "deblur-3": ("box:9", 1, 0.3, 0.005),
        "deblur-4": (binomial, 1, 49, 0.1),
        "deblur-5": (wide, 1, 4, 0.05),
        "deblur-6": (narrow, 1, 64, 0),
        "sr-1": (wide, 3, 10, 0.01),
        "sr-2": (wide, 3, 49, 0.01),
        "sr-3": ("bicubic", 2, 10, 0.01),
        "sr-4": ("bicubic", 3, 10, 0),
        "sr-5": ("bicubic", 2, 49, 0),
        "sr-6": ("bicubic", 3, 49, 0),
        "bicubic-x2-25": ("bicubic", 2, 25**2, 0),
        "denoise-25": (None, 1, 25**2, 0),
    }
    simulated = [Scenario(name, k, factor, math.sqrt(var) / 255, xi) for name, (k, factor, var, xi) in rows.items()]
    published = [
        Scenario(f"noisy-x{factor}-{sigma}", "lanczos", factor, sigma / 255, files=f"x{factor}_sigma{sigma}")
        for factor in (2, 4)
        for sigma in (15, 25)
    ]
    return simulated + published


PRESETS = {scenario.name: scenario for scenario in _papers_scenarios()}
_REFERENCE = {
    "deblur-2": "butterfly",
    "deblur-4": "head",
    "deblur-3": "bird",
    "bicubic-x2-25": "bird",
    "sr-1": "butterfly",
}
_SURVEY = [f"{task}-{number}" for number in range(1, 7) for task in ("deblur", "sr")]
_GROUPS = {
    "survey": [replace(PRESETS[name], turn=(index, len(_SURVEY))) for index, name in enumerate(_SURVEY)],
    "reference": [replace(PRESETS[name], images=(image,)) for name, image in _REFERENCE.items()],
    **{group: [s for s in PRESETS.values() if s.name.startswith(f"{group}-")] for group in ("deblur", "sr", "noisy")},
}

# Mean PSNR in Tables 1 and 3 of Han et al., for ×2 σ15, ×2 σ25, ×4 σ15 and ×4 σ25.
_PUBLISHED = {
    ("set5", "bicubic"): (25.74, 22.91, 22.81, 21.04),
    ("set5", "dip@unstopped"): (23.07, 18.35, 21.43, 17.58),
    ("set5", "dip-seq"): (26.97, 22.36, 22.86, 18.83),
    ("set5", "noise-gan"): (27.81, 26.72, 25.13, 22.03),
    ("set5", "noise-gan@plain"): (None, 18.35, None, None),
    ("set5", "noise-gan@critic"): (None, 25.85, None, None),
    ("set14", "bicubic"): (24.44, 22.06, 21.81, 20.31),
    ("set14", "dip@unstopped"): (22.59, 18.44, 20.69, 17.16),
    ("set14", "dip-seq"): (25.64, 23.08, 22.23, 18.76),
    ("set14", "noise-gan"): (24.96, 24.15, 23.26, 21.10),
}


def published_psnr(dataset: str, scenario: str, method: str) -> tuple[float | None, float | None]:
    """The paper's mean for this method, and for its best method."""
    names = [s.name for s in _GROUPS["noisy"]]
    if scenario not in names:
        return None, None
    column = {m: row[names.index(scenario)] for (d, m), row in _PUBLISHED.items() if d == dataset}
    return column.get(method), max(filter(None, column.values()), default=None)


def select(
    names: Sequence[str],
    kernel: str | None = None,
    scale: int = 1,
    sigma: float | None = None,
    operator: str | None = None,
    operator_options: dict[str, Any] | None = None,
) -> list[Scenario]:
    """Presets and groups by name, and a scenario of the user's own if ``sigma`` is given."""
    scenarios = []
    for name in names or ([] if sigma is not None else ["reference"]):
        require(
            name in PRESETS or name in _GROUPS,
            f"unknown preset {name!r}; choose from {', '.join([*_GROUPS, *PRESETS])}",
        )
        scenarios += _GROUPS.get(name) or [PRESETS[name]]
    if sigma is None:
        require(kernel is None and operator is None and scale == 1, "a scenario of your own needs --sigma")
        return scenarios
    label = " ".join(str(word) for word in (operator, operator_options, kernel, f"×{scale}", f"σ={sigma:.4g}") if word)
    return [
        *scenarios,
        Scenario(label, kernel, scale, sigma, operator=operator, operator_options=operator_options or {}),
    ]
