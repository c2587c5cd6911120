"""Plug-and-play ADMM, with a network fit or least squares as its data step."""

from gsure_plugins.optim.admm import PnPADMM
from gsure_plugins.optim.fidelity import NetworkFidelity

__all__ = ["NetworkFidelity", "PnPADMM"]
