"""A measurement with all that is known about it, and the steps that prepare one for any method."""

from gsure_plugins.problem.preparation import Plan, Prepared, prepare
from gsure_plugins.problem.problem import Problem

__all__ = ["Plan", "Prepared", "Problem", "prepare"]
