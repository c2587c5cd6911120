"""Run tasks side by side, as far as cores and memory allow. A worker that dies fails only its own task."""

import multiprocessing
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import wait
from typing import Any

import torch

from gsure_plugins.errors import GsureError
from gsure_plugins.fitting import Observer
from gsure_plugins.jobs import machine

# A forked worker starts at once, while a new one takes seconds to import torch. Forking is safe only on Linux,
# without CUDA, and while this process has used no second thread.
START_METHOD = "fork" if sys.platform == "linux" and not torch.cuda.is_available() else "spawn"


@dataclass(frozen=True)
class Failure:
    message: str

    @classmethod
    def of(cls, error: Exception) -> "Failure":
        return cls(str(error) if isinstance(error, GsureError | OSError) else f"{type(error).__name__}: {error}")


@dataclass(frozen=True)
class Task:
    """``work`` is called with an observer, maybe in another process. The callbacks run in this one.

    Attributes:
        memory: The bytes that it may need.
        is_alone: Whether no other task will run beside it, so that a worker would gain nothing.
        on_progress: Is told the fraction done.
        on_end: Is given what ``work`` returned, or a `Failure`.
    """

    work: Callable[[Observer], Any]
    threads: int
    memory: int
    is_alone: bool
    on_progress: Callable[[float], None]
    on_end: Callable[[Any], None]


def run(tasks: Iterator[Task], most: int) -> None:
    """Run at most ``most`` at once. A task is drawn only when a core is free, as drawing it may read a file."""
    pool, cores, memory = _Pool(), machine.cores(), machine.free_memory()

    def must_wait(threads: int, needed: int) -> bool:
        running = pool.running.values()
        return bool(running) and (
            len(running) >= most
            or threads + sum(task.threads for task in running) > cores
            or needed > min(memory - sum(task.memory for task in running), machine.free_memory())
        )

    try:
        for task in tasks:
            if task.is_alone or 2 * task.threads > cores:
                task.on_end(_attempt(task.work, task.threads, task.on_progress))
                continue
            while must_wait(task.threads, task.memory):
                pool.listen()
            pool.start(task)
            while must_wait(1, 0):
                pool.listen()
        while pool.running:
            pool.listen()
    finally:
        for pipe in list(pool.processes):
            pool.dismiss(pipe)


class _Pool:
    """Workers by their pipes. They write no files, so they can be stopped at any moment."""

    def __init__(self) -> None:
        self.processes: dict[Any, Any] = {}
        self.running: dict[Any, Task] = {}

    def start(self, task: Task) -> None:
        idle = (pipe for pipe, process in self.processes.items() if pipe not in self.running and process.is_alive())
        pipe = next(idle, None) or self._hire()
        self.running[pipe] = task
        with suppress(OSError):  # listening will find it dead
            pipe.send((task.work, task.threads))

    def listen(self) -> None:
        pipe: Any
        for pipe in wait(list(self.running)):
            try:
                message = pipe.recv()
            except (EOFError, OSError):
                status = self.dismiss(pipe)
                message = Failure(f"its worker died with status {status}; if memory ran out, try --workers 1")
            if isinstance(message, float):
                self.running[pipe].on_progress(message)
            else:
                self.running.pop(pipe).on_end(message)

    def dismiss(self, pipe: Any) -> int:
        process = self.processes.pop(pipe)
        process.kill()
        process.join()
        pipe.close()
        return process.exitcode

    def _hire(self) -> Any:
        context: Any = multiprocessing.get_context(START_METHOD)
        ours, theirs = context.Pipe()
        inherited = [ours, *self.processes] if START_METHOD == "fork" else []
        process = context.Process(target=_serve, args=(theirs, inherited))
        process.start()
        self.processes[ours] = process
        theirs.close()
        return ours


def _serve(pipe: Any, inherited: list[Any]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches every process, and the first stops the others
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    for other in inherited:  # or a worker would never notice that the first process is gone
        other.close()
    with suppress(EOFError, OSError):
        while True:
            work, threads = pipe.recv()
            pipe.send(_attempt(work, threads, pipe.send))


def _attempt(work: Callable[[Observer], Any], threads: int, tell: Callable[[float], None]) -> Any:
    machine.use_threads(threads)
    try:
        return work(lambda progress: tell(float(progress.step / max(progress.steps, 1))))
    except Exception as error:  # plugins may raise anything
        return Failure.of(error)
