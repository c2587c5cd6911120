"""Whatever happens to a run, it leaves only whole files and replaces nothing. Pages run side by side."""

import errno
import json
import multiprocessing
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
import tifffile
import torch
from file_helpers import COPY, pixels, restored

from gsure_plugins import cli, plugins
from gsure_plugins.fitting import Method, Outcome, Progress
from gsure_plugins.io import Picture, Stack, read_picture, write_atomically, write_picture
from gsure_plugins.jobs import machine, workers

GREY = pixels(np.uint8, 1)
forks = pytest.mark.skipif(workers.START_METHOD != "fork", reason="only forked workers know the tests' methods")
SET_HANDLER = signal.signal  # the gsure fixture replaces it


@pytest.fixture(autouse=True)
def _two_cores(monkeypatch):
    monkeypatch.setattr(machine, "cores", lambda: 2)
    monkeypatch.setattr(machine, "free_memory", lambda: 10**11)
    yield
    torch.set_num_threads(1)


@pytest.fixture
def hooked(register):
    """Options for a method that changes no pixel, and first calls a function."""

    def options(hook):
        def method(y, physics):
            hook(y)
            return y

        register(plugins.Method("hooked", lambda: method))
        return "--method", "hooked", "--sigma", "0.001"

    return options


def folder(*widths):
    Path("in").mkdir()
    for name, width in zip("abcdef", widths, strict=False):
        np.save(f"in/{name}.npy", GREY[:, :width])


def statuses(gsure, *options):
    status, output, _ = gsure("restore", "in", "-o", "out", "--json", *options)
    return status, "".join(json.loads(line)["status"][0] for line in output.splitlines())


def outputs():
    return sorted(path.name for path in Path("out").iterdir())


def wait_for(condition):
    deadline = time.monotonic() + 15
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "npy", "fits"])
@pytest.mark.parametrize("short", [1, 100, 500])
def test_a_write_that_runs_out_of_room_leaves_no_file(tmp_path, suffix, short):
    resource = pytest.importorskip("resource")
    path, picture = tmp_path / f"out.{suffix}", Picture([Stack(pixels(np.uint8, 3), "YXS")])
    write_picture(path, picture)
    size, before = path.stat().st_size, resource.getrlimit(resource.RLIMIT_FSIZE)
    path.unlink()
    with pytest.raises(OSError, match="cannot write"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size - short, before[1]))
        try:
            write_picture(path, picture)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("has_links", [True, False])
def test_creating_a_file_never_replaces_one(tmp_path, monkeypatch, has_links):
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    if not has_links:
        monkeypatch.setattr(os, "link", refuse)
    write_atomically(tmp_path / "out", lambda file: file.write(b"first"), overwrite=False)
    with pytest.raises(FileExistsError):
        write_atomically(tmp_path / "out", lambda file: file.write(b"second"), overwrite=False)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"first"]


@pytest.mark.parametrize("name", ["out.npy", "report.svg"])
def test_a_file_that_appears_during_the_work_is_kept(gsure, hooked, name):
    np.save("in.npy", GREY)
    options = hooked(lambda y: Path(name).write_text("mine")) + ("--report", name) * name.endswith("svg")
    status, _, errors = gsure("restore", "in.npy", "-o", "out.npy", *options)
    assert status == 2 and "appeared during the work" in errors and Path(name).read_text() == "mine"


def test_the_second_of_two_equal_runs_finds_its_job_done(gsure, hooked):
    np.save("in.npy", GREY)
    options = hooked(lambda y: [path.rename("out.npy") for path in Path().glob("first.npy")])
    assert [restored(gsure, "in.npy", name, *options)["status"] for name in ("first.npy", "out.npy")] == [
        "restored",
        "skipped",
    ]


def test_a_report_added_later_leaves_an_edited_output_alone(gsure):
    np.save("in.npy", GREY)
    restored(gsure, "in.npy", "out.npy")
    np.load("out.npy", mmap_mode="r+")[:4] = 7
    edited = Path("out.npy").read_bytes()
    assert restored(gsure, "in.npy", "out.npy", "--report", "r.svg")["status"] == "skipped"
    assert Path("out.npy").read_bytes() == edited and b"<svg" in Path("r.svg").read_bytes()


@pytest.mark.parametrize("output", ["out.tif", "out.jpg"])
def test_a_truncated_output_is_not_done(gsure, output):
    np.save("in.npy", GREY)
    restored(gsure, "in.npy", output)
    Path(output).write_bytes(Path(output).read_bytes()[:-50])
    status, _, errors = gsure("restore", "in.npy", "-o", output, *COPY)
    assert b"gsure-plugins job/1" in Path(output).read_bytes() and status == 2 and "--overwrite" in errors


def test_workers_write_what_a_serial_run_does(gsure):
    folder(32, 16)
    tifffile.imwrite("in/stack.tif", np.stack([GREY, GREY // 2]))
    arguments = (
        "restore",
        "in",
        "--kernel",
        "gaussian:1",
        "--effort",
        "quick",
        "--option",
        "steps=3",
        "--device",
        "cpu",
    )
    assert gsure(*arguments, "-o", "one", "--workers", 1)[0] == gsure(*arguments, "-o", "two")[0] == 0
    for name in ("a.npy", "b.npy", "stack.tif"):
        assert Path("one", name).read_bytes() == Path("two", name).read_bytes()


@forks
@pytest.mark.parametrize("source", ["in", "stack.tif"])
def test_files_and_pages_run_side_by_side(gsure, hooked, source):
    folder(32, 32)
    tifffile.imwrite("stack.tif", np.stack([GREY] * 2))
    both = multiprocessing.Barrier(2, timeout=30)
    assert gsure("restore", source, "-o", "out/", "--device", "cpu", *hooked(lambda y: both.wait()))[0] == 0


@forks
@pytest.mark.parametrize(
    ("source", "options", "memory", "in_workers"),
    [("in/a.npy", (), 10**11, False), ("in", ("--workers", 1), 10**11, False), ("in", (), 15 * 10**8, True)],
)
def test_one_process_serves_one_page_one_worker_or_little_memory(
    gsure, hooked, monkeypatch, source, options, memory, in_workers
):
    folder(32, 32, 32)
    monkeypatch.setattr(machine, "free_memory", lambda: memory)
    options += hooked(lambda y: Path(f"{os.getpid()}.pid").touch())
    assert gsure("restore", source, "-o", "out/", "--device", "cpu", *options)[0] == 0
    (used,) = Path().glob("*.pid")
    assert (used.stem != str(os.getpid())) == in_workers


@forks
def test_a_killed_worker_fails_only_its_file_and_a_rerun_finishes_it(gsure, hooked):
    folder(32, 32, 32, 32)
    Path("once").touch()

    def die(y):
        try:
            Path("once").unlink()
        except FileNotFoundError:
            return
        os.kill(os.getpid(), signal.SIGKILL)

    options = (*hooked(die), "--device", "cpu")
    status, first = statuses(gsure, *options)
    assert status == 1 and sorted(first) == list("frrr") and len(outputs()) == 3
    assert statuses(gsure, *options) == (0, first.replace("r", "s").replace("f", "r"))


@forks
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_a_signal_leaves_whole_files_and_no_workers_and_a_rerun_finishes(gsure, register, number, status):
    class Endless(Method):
        def solve_one(self, y, physics, observer):
            while y.mean() < 0.05 and Path("hold").exists():
                Path(f"{os.getpid()}.pid").touch()
                observer(Progress(0, 1))
                time.sleep(0.01)
            return Outcome(y)

    def command():
        os.setpgid(0, 0)
        signal.signal = SET_HANDLER
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.argv = ["gsure", "restore", "in", "-o", "out", *options]
        cli.main()

    folder(32)
    for name in "bc":
        np.save(f"in/{name}.npy", GREY * 0)
    Path("hold").touch()
    register(plugins.Method("endless", Endless))
    options = ("--method", "endless", "--sigma", "0.001", "--device", "cpu")
    process = multiprocessing.get_context("fork").Process(target=command)
    process.start()
    try:
        wait_for(lambda: len(list(Path().glob("*.pid"))) == 2)
        hired = [psutil.Process(int(path.stem)) for path in Path().glob("*.pid")]
        (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)  # a terminal signals the whole group
        wait_for(lambda: process.exitcode is not None and not any(map(_is_working, hired)))
    finally:
        Path("hold").unlink()
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    assert process.exitcode == status and outputs() == ["a.npy"]
    np.testing.assert_array_equal(read_picture("out/a.npy").stacks[0].pixels, GREY)
    assert statuses(gsure, *options) == (0, "srr")


def _is_working(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_full_disk_fails_its_files_and_a_rerun_finishes_them(gsure, monkeypatch):
    def fsync(descriptor):
        if len(outputs()) > 1:
            raise OSError(errno.ENOSPC, "No space left on device")

    folder(32, 32, 32)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        assert statuses(gsure, *COPY, "--workers", 1) == (1, "rff") and outputs() == ["a.npy"]
    assert statuses(gsure, *COPY) == (0, "srr")


@pytest.mark.parametrize(
    ("cores", "pages", "asked", "threads"),
    [(2, 1, "", 1), (16, 1, "", 8), (16, 2, "", 4), (16, 16, "", 1), (2, 1, "2", 2)],
)
def test_threads_take_half_the_cores_unless_their_number_is_given(monkeypatch, cores, pages, asked, threads):
    monkeypatch.setattr(machine, "cores", lambda: cores)
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    assert machine.threads_each(pages) == threads


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no interval timer")
def test_threads_give_way_on_a_busy_machine_and_come_back(monkeypatch):
    clock, threads = {"now": 0.0, "offered": 0.0}, []
    monkeypatch.delenv("OMP_NUM_THREADS")
    monkeypatch.setattr(time, "monotonic", lambda: clock["now"])
    monkeypatch.setattr(machine, "_seconds_on_offer", lambda: clock["offered"])
    monkeypatch.setattr(torch, "set_num_threads", threads.append)
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads[-1])
    machine.use_threads(4)
    assert signal.setitimer(signal.ITIMER_VIRTUAL, 0)[1] > 0  # stopped, for the test to send the signals
    for free in (8, 2.6, 0.3, 8, 8):
        clock["now"], clock["offered"] = clock["now"] + 1, clock["offered"] + free
        signal.raise_signal(signal.SIGVTALRM)
    assert threads == [4, 2, 1, 2, 3]


def test_a_containers_limits_count(tmp_path, monkeypatch):
    monkeypatch.undo()
    (tmp_path / "job/step").mkdir(parents=True)
    limits = {"self": "0::/job/step\n", "job/cpu.max": "50000 100000", "job/step/cpu.max": "max 100000"}
    for name, text in (limits | {"job/step/memory.max": "12345"}).items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "self")
    assert (machine.cores(), machine.free_memory()) == (1, 12345)
