"""Restore and degrade files, in batches and side by side."""

from gsure_plugins.jobs.batch import Batch
from gsure_plugins.jobs.degrade import degrade_file
from gsure_plugins.jobs.machine import use_threads
from gsure_plugins.jobs.planning import Job, plan
from gsure_plugins.jobs.pretrain import pretrain

__all__ = ["Batch", "Job", "degrade_file", "plan", "pretrain", "use_threads"]
