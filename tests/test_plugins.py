import json
from pathlib import Path

import deepinv as dinv
import numpy as np
import pytest
import torch
from helpers import ROOT, photo, psnr
from PIL import Image

import gsure_plugins as gp
from gsure_plugins import plugins
from gsure_plugins.errors import PluginError
from gsure_plugins.plugins import registry
from gsure_plugins.testing import check_operator

HEADER = "from gsure_plugins import hookimpl\nfrom gsure_plugins.plugins import *\n"


def offering(hook, record):
    return f"{HEADER}@hookimpl\ndef {hook}():\n    return [{record}]\n"


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Make a distribution with one entry point visible, as pip would."""

    def run(name, source=None):
        if source is not None:
            (tmp_path / f"{name}.py").write_text(source)
        info = tmp_path / f"{name}-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[gsure_plugins]\nplugin = {name}\n")
        monkeypatch.syspath_prepend(tmp_path)
        registry._installed.cache_clear()

    yield run
    registry._installed.cache_clear()


def test_broken_plugins_are_listed_and_stop_nothing(install, gsure):
    install("crashes", "raise RuntimeError('no licence')")
    install("exits", "raise SystemExit(3)")
    install("misspelt", offering("gsure_kernel", "Kernel('a', 'numpy:ones')"))
    install("stray", offering("gsure_kernels", "'a'"))
    install("dangling", offering("gsure_kernels", "Kernel('lost', 'nowhere:f')"))
    install("sound", offering("gsure_kernels", "Kernel('pair', lambda: [[1, 1]], 'Two taps')"))
    status, output, _ = gsure("plugins", "--json")
    errors = {row["distribution"]: row["error"] for row in json.loads(output)}
    assert status == 0 and errors["sound"] is None and errors["gsure-plugins"] is None
    causes = {"crashes": "licence", "exits": "Exit", "misspelt": "hook", "stray": "record", "dangling": "nowhere"}
    assert all(cause in errors[name] for name, cause in causes.items())
    assert "Two taps" in gsure("plugins")[1]
    assert gp.degrade(np.eye(8), "pair")[4, 4] == pytest.approx(0.5)
    for name, cause in (("lost", "nowhere"), ("a", "no licence")):
        with pytest.raises(PluginError, match=cause):
            gp.degrade(np.eye(8), name)


def test_clashes_are_named_and_built_ins_keep_their_names(install):
    install("first", offering("gsure_methods", "Method('mine', int), Method('dip', str)"))
    install("second", offering("gsure_methods", "Method('mine', float)"))
    with pytest.raises(PluginError, match="first:mine, second:mine"):
        plugins.load("method", "mine")
    assert plugins.load("method", "second:mine") is float
    assert plugins.load("method", "dip") is gp.models.DIP and plugins.load("method", "first:dip") is str


def test_every_built_in_loads():
    assert [row for row in registry.listing(check=True) if row["error"]] == []


def test_what_a_notebook_registers_works_by_name_everywhere(register, gsure):
    calls = []

    def spy_denoiser(factor=0.5):
        return lambda x, sigma: calls.append(factor) or x

    class Counted(dinv.loss.MCLoss):
        def forward(self, **keywords):
            calls.append("loss")
            return super().forward(**keywords)

    register(
        plugins.Operator("dim", lambda img_size, gain: dinv.physics.Inpainting(img_size, gain * torch.ones(img_size))),
        plugins.Method("adjoint", lambda: lambda y, physics: physics.A_adjoint(y)),
        plugins.Denoiser("spy", spy_denoiser),
        plugins.Loss("counted", Counted),
    )
    x = photo(32)
    options = {"operator": "dim", "operator_options": {"gain": 0.9}}
    np.testing.assert_allclose(gp.restore(x, sigma=0.2, method="adjoint", **options).image, 0.9 * x, atol=1e-6)
    np.save("x.npy", x)
    dim = ("--operator", "dim", "--operator-option", "gain=0.9", "--sigma", "0.01")
    spy = ("--method", "pnp", "--denoiser", "spy", "--denoiser-option", "factor=7", "--option", "iterations=1")
    assert gsure("restore", "x.npy", "-o", "a.npy", *dim, *spy)[0] == 0 and calls == [7]
    np.testing.assert_allclose(np.load("a.npy"), x / 0.9, atol=1e-5)
    assert (
        gsure("restore", "x.npy", "-o", "b.npy", "--method", "dip", "--loss", "counted", "--option", "steps=1")[0] == 0
    )
    assert calls == [7, "loss"]
    status, output, _ = gsure("benchmark", "--data", ".", "--image", "x", *dim, "--method", "adjoint")
    assert status == 0 and "adjoint" in output


def test_the_example_plugin_develops_a_raw_mosaic(install, gsure, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples/plugin")
    install("gsure_optics")
    x = photo(64)
    Image.fromarray(np.rint(x * 255).astype(np.uint8)).save("x.png")
    camera = ("--operator", "bayer", "--operator-option", "pattern=GRBG", "--kernel", "airy:1.5", "--sigma", "0.01")
    assert gsure("degrade", "x.png", "-o", "raw.png", *camera)[0] == 0 and Image.open("raw.png").mode == "L"
    assert gsure("restore", "raw.png", "-o", "out.png", *camera, "--effort", "instant")[0] == 0
    assert psnr(np.asarray(Image.open("out.png")) / 255, x) > 24
    check_operator(plugins.build("operator", "bayer", (3, 12, 14), torch.rand(3, 3)))
    assert sum(len(path.read_text().splitlines()) for path in Path(ROOT, "examples/plugin").rglob("*.py")) < 60
