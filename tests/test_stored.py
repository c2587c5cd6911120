"""The files in `stored/` were written by commit a81fde9, and must stay recognised. Never write them again."""

import json
from pathlib import Path
from shutil import copytree

import pytest
from helpers import ROOT

from gsure_plugins.benchmark import runner

QUICK = ("--kernel", "kernel.csv", "--effort", "quick", "--option", "steps=20")
ENLARGE = ("--scale", 2, "--sigma", "5/255", "--method", "bicubic", "--trust-kernel", "--seed", 3)


@pytest.fixture(autouse=True)
def _stored(gsure):
    copytree(ROOT / "tests/stored", ".", dirs_exist_ok=True)


@pytest.mark.parametrize(
    ("source", "output", "options"),
    [
        *((f"disc.{kind}", f"disc.{kind}", QUICK) for kind in ("png", "jpg", "tif", "npy")),
        ("disc.png", "enlarged.png", ENLARGE),
    ],
)
def test_a_stored_stamp_is_recognised_for_its_own_settings_only(gsure, source, output, options):
    arguments, before = (
        ("restore", f"inputs/{source}", "-o", f"outputs/{output}", *options),
        Path("outputs", output).read_bytes(),
    )
    status, _, errors = gsure(*arguments)
    assert status == 0 and "already done" in errors
    assert gsure(*arguments, "--seed", 9)[0] == 2 and Path("outputs", output).read_bytes() == before


def test_a_stored_benchmark_is_resumed_whole(gsure, monkeypatch):
    stored = json.loads(Path("benchmark.json").read_text())["rows"]
    methods = [word for row in stored for word in ("--method", row["method"])]
    with monkeypatch.context() as patch:
        patch.setattr(runner, "_score", None)
        status, table, _ = gsure("benchmark", "--data", "data", "--preset", "sr-3", *methods)
    assert status == 0 and all(f"{row['psnr']:.2f}" in table for row in stored)
    assert gsure("benchmark", "--data", "data", "--preset", "sr-4", "--method", "bicubic")[0] == 0
    assert json.loads(Path("benchmark.json").read_text())["rows"][:-1] == stored
