"""Time a folder on one core and on two, and two commands at once against one: python benchmarks/cores.py [SIDE [STEPS]]

It needs Linux and two idle cores. Times are of whole commands, with their imports.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import mirrored, row, timed
from PIL import Image

import gsure_plugins as gp
from gsure_plugins.io.picture import stored_as

KERNEL, IMAGES = "gaussian:1.6", 8
side = sys.argv[1] if len(sys.argv) > 1 else 256
options = ["--kernel", KERNEL, "--effort", "quick", "--device", "cpu", *(f"--option=steps={n}" for n in sys.argv[2:3])]
# The command is to choose its threads itself.
environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
two_cores = sorted(os.sched_getaffinity(0))[:2]


def at_once(cores, source, *outputs):
    os.sched_setaffinity(0, cores)  # the commands inherit it
    commands = [[sys.executable, "-m", "gsure_plugins", "restore", source, "-o", path, *options] for path in outputs]
    for process in [subprocess.Popen(command, env=environment, stderr=subprocess.PIPE) for command in commands]:
        errors = process.communicate()[1]
        if process.returncode:
            sys.exit(errors.decode())


def contents(folder):
    return [path.read_bytes() for path in sorted(folder.iterdir())]


if len(two_cores) < 2:
    sys.exit("this needs two cores")
with tempfile.TemporaryDirectory() as temporary:
    work = Path(temporary)
    (work / "in").mkdir()
    for seed in range(IMAGES):
        blurred = gp.degrade(mirrored(int(side), int(side)), KERNEL, sigma=0.01, seed=seed)
        Image.fromarray(stored_as(blurred, np.dtype(np.uint8))).save(work / f"in/{seed}.png")

    row("Run", "Seconds", "Against", "Seconds", "Ratio", "Target")
    one = timed(at_once, two_cores[:1], work / "in", work / "one")[1]
    two = timed(at_once, two_cores, work / "in", work / "two")[1]
    row(f"{IMAGES} images on two cores", f"{two:.1f}", "on one", f"{one:.1f}", f"{two / one:.2f}", "0.6")
    alone = timed(at_once, two_cores, work / "in/0.png", work / "alone.png")[1]
    both = timed(at_once, two_cores, work / "in/0.png", work / "a.png", work / "b.png")[1]
    row("Two commands at once", f"{both:.1f}", "one", f"{alone:.1f}", f"{both / alone:.2f}", "2.2")
    if contents(work / "one") != contents(work / "two"):
        sys.exit("the outputs on one core and on two differ")
