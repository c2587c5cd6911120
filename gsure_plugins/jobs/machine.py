"""The cores and memory that this process may use, and how many threads to take."""

import atexit
import math
import os
import signal
import time
from contextlib import suppress
from pathlib import Path

import psutil
import torch

_CGROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_SECONDS_BETWEEN_LOOKS = 0.5
_LARGE_PAGE = 2 * 10**6


def cores() -> int:
    quotas = (math.ceil(quota / period) for quota, period in _limits("cpu.max"))
    return min([len(_allowed_cores()), *quotas])


def free_memory() -> int:
    return min([psutil.virtual_memory().available, *(limit for (limit,) in _limits("memory.max"))])


def threads_each(pages: int, pixels: int = 0) -> int:
    """For each of so many pages at once.

    Threads wait for each other at every operation, so one that lacks a core slows all of them many times over. They
    also gain less than processes do. So they get only half of the cores, which leaves room for another command.
    Only on a page of many ``pixels`` are the operations long enough to be worth every core.
    """
    return _threads_asked() or max(cores() // (1 if pixels > _LARGE_PAGE else 2) // pages, 1)


def use_threads(count: int | None = None) -> None:
    """Set torch's threads, and from now on give up those that the machine has no core for."""
    most = count or threads_each(1)
    torch.set_num_threads(most)
    if not hasattr(signal, "setitimer"):  # Windows
        return
    _stop_looking()
    if most == 1 or _threads_asked():
        return
    looked, had = time.monotonic(), _seconds_on_offer()

    def give_way(*_: object) -> None:
        nonlocal looked, had
        if (now := time.monotonic()) - looked >= _SECONDS_BETWEEN_LOOKS:
            has, current = _seconds_on_offer(), torch.get_num_threads()
            threads = max(min(most, int((has - had) / (now - looked) + 0.25), current + 1), 1)
            looked, had = now, has
            if threads != current:  # setting them empties torch's caches
                torch.set_num_threads(threads)

    # Only the main thread can change its team. A signal reaches it between any two operations, in any method.
    signal.signal(signal.SIGVTALRM, give_way)
    signal.setitimer(signal.ITIMER_VIRTUAL, _SECONDS_BETWEEN_LOOKS / 4, _SECONDS_BETWEEN_LOOKS / 4)
    atexit.register(_stop_looking)  # without its handler, the signal would kill


def _stop_looking() -> None:
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    atexit.unregister(_stop_looking)


def _threads_asked() -> int:
    text = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return int(text) if text.isdecimal() else 0


def _allowed_cores() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def _seconds_on_offer() -> float:
    """The processor time that this process has used, or that nobody has."""
    allowed = _allowed_cores()
    return time.process_time() + sum(times.idle for n, times in enumerate(psutil.cpu_times(True)) if n in allowed)


def _limits(name: str) -> list[list[int]]:
    """What a container or a cluster's scheduler has set, on this process's control group or one above it."""
    limits = []
    with suppress(OSError):
        group = Path(_MEMBERSHIP.read_text().rpartition("::/")[2].strip())
        for folder in (group, *group.parents):
            with suppress(OSError, ValueError):  # "max" is no limit
                limits.append([int(word) for word in (_CGROUPS / folder / name).read_text().split()])
    return limits
