"""What a benchmark runs: registered methods, named variants of them, and peers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from gsure_plugins.benchmark.peers import PEERS
from gsure_plugins.by_name import build_method
from gsure_plugins.errors import PluginError, require
from gsure_plugins.models.efforts import EFFORTS

_VARIANTS: dict[str, dict[str, Any]] = {
    "dip@unstopped": {"stop": False, "steps": 2000},
    "noise-gan@plain": {"adversarial": 0, "self_supervision": 0},
    "noise-gan@critic": {"self_supervision": 0},
    "noise-gan@self-supervision": {"adversarial": 0},
}
_GROUPS = {
    "peers": [name for name in PEERS if name != "peer:bm3d"],
    "ablation": [*(name for name in _VARIANTS if name.startswith("noise-gan")), "noise-gan"],
}


@dataclass(frozen=True)
class Entrant:
    """One of our methods has a single candidate. A peer has several, of which the ground truth picks the best."""

    name: str
    settings: dict[str, Any]
    candidates: list[Callable[..., Tensor]]


def entrants(names: Sequence[str], effort: str, seed: int, **shared: Any) -> list[Entrant]:
    """``shared`` holds the other keywords of `restore` that build a method."""
    found = []
    for name in (member for given in names for member in _GROUPS.get(given, [given])):
        if name in PEERS:
            found.append(Entrant(name, {}, PEERS[name]))
            continue
        method, _, variant = name.partition("@")
        known = not variant or variant in EFFORTS or name in _VARIANTS
        require(known, f"unknown variant {name!r}; after @ comes an effort, or use {', '.join(_VARIANTS)}")
        settings: dict[str, Any] = {key: value for key, value in shared.items() if value} | {"seed": seed}
        options = _VARIANTS.get(name, {}) | settings.get("options", {})
        own_effort = variant if variant in EFFORTS else effort
        try:
            model = build_method(method, own_effort, **settings | {"options": options})
        except PluginError as error:
            raise PluginError(f"{error}. A benchmark also takes {', '.join([*_GROUPS, *PEERS])}") from error
        found.append(Entrant(f"{method}@{own_effort}" if hasattr(model, "effort") else name, settings, [model]))
    return found
