"""Score methods against ground truth. The truth never reaches one of our methods."""

from gsure_plugins.benchmark.cases import find_cases
from gsure_plugins.benchmark.entrants import entrants
from gsure_plugins.benchmark.presets import PRESETS, select
from gsure_plugins.benchmark.runner import run
from gsure_plugins.benchmark.summary import draw, table

__all__ = ["PRESETS", "draw", "entrants", "find_cases", "run", "select", "table"]
