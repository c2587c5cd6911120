import errno
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from helpers import photo, psnr
from PIL import Image

BRIEF = ("--effort", "quick", "--option", "steps=2")


def save(path, size=32, channels=3):
    Path(path).parent.mkdir(exist_ok=True)
    Image.fromarray(np.rint(photo(size, channels=channels) * 255).astype(np.uint8).squeeze()).save(path)


def files():
    return {str(path): path.read_bytes() for path in sorted(Path().rglob("*")) if path.is_file()}


@pytest.mark.parametrize("channels", [1, 3])
def test_degrade_then_restore(gsure, channels):
    save("sharp.png", 64, channels)
    assert gsure("degrade", "sharp.png", "-o", "in.png", "--kernel", "disk:2", "--sigma", "3/255")[0] == 0
    status, output, _ = gsure(
        "restore", "in.png", "-o", "out.png", "--kernel", "disk:2", *BRIEF, "--json", "--report", "r.png"
    )
    sharp, given, restored = (np.asarray(Image.open(name)) / 255 for name in ("sharp.png", "in.png", "out.png"))
    assert status == 0 and restored.shape == sharp.shape and psnr(restored, sharp) > psnr(given, sharp) + 2
    record = json.loads(output)
    assert record["sigma"] == pytest.approx(3 / 255, rel=0.2) and record["risk"] > 0 and record["seconds"] > 0
    assert record["settings"]["kernel"] == "disk:2" and "torch" in record["versions"]
    assert Image.open("r.png").width > 1000


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.png"], "no such file"),
        (["nan.npy", "-o", "out.npy"], "NaN"),
        (["broken.png"], "cannot be read"),
        (["in.png", "--kernel", "zero.npy"], "all zero"),
        (["in.png", "--kernel", "box:99"], "larger than"),
        (["in.png", "--sigma", "-1"], "negative"),
        (["in.png", "--sigma", "1/0"], "sigma must be a number"),
        (["in.png", "--sigma", "25"], "25/255"),
        (["in.png", "--method", "magic"], "unknown method"),
        (["in.png", "--scale", "0"], "scale"),
        (["in.png", "--dtype", "float"], "unknown --dtype"),
        (["in.png", "--axes", "ZYY"], "--axes needs"),
        (["nan.npy", "-o", "out.npy", "--axes", "ZYX", "--workers", "0"], "--workers"),
        (["in.png", "--option", "steps=many"], "steps must be int"),
        (["in.png", "--option", "steps=2.5"], "steps must be int"),
        (["in.png", "--denoiser", "tv"], "takes no denoiser"),
        (["in.png", "link.png"], "is a folder"),
        (["in.png", "-o", "out.gif"], "unknown file type"),
        (["in.png", "-o", "in.png", "--overwrite"], "is an input"),
        (["in.png", "-o", "link.png", "--overwrite"], "is an input"),
        (["in.png", "-o", ".", "--overwrite"], "is an input"),
        (["in.png", "--report", "in.png", "--overwrite"], "is an input"),
        (["in.png", "--kernel", "broken.png", "-o", "broken.png", "--overwrite"], "is an input"),
        (["in.png", "-o", "broken.png"], "--overwrite"),
    ],
)
def test_bad_input_gives_one_line_and_changes_nothing(gsure, arguments, cause):
    save("in.png")
    np.save("nan.npy", np.full((8, 8), np.nan))
    np.save("zero.npy", np.zeros((3, 3)))
    Path("broken.png").write_bytes(Path("in.png").read_bytes()[:200])
    Path("link.png").symlink_to("in.png")
    before = files()
    status, output, errors = gsure("restore", "-o", "out.png", *arguments)
    assert (status, output, len(errors.splitlines())) == (2, "", 1) and cause in errors
    assert files() == before


def test_a_folder_goes_on_past_a_bad_file_and_a_rerun_skips_what_is_done(gsure):
    for name in ("a.png", "c.tif", "d.jpg"):
        save(f"in/{name}")
    np.save("in/e.npy", photo(32))
    Path("in/b.png").write_text("not an image")

    def run(*options):
        status, output, _ = gsure("restore", "in", "-o", "out", "--json", *BRIEF, *options)
        return status, "".join(json.loads(line)["status"][0] for line in output.splitlines())

    assert run() == (1, "rfrrr")
    save("in/b.png")
    assert run() == (0, "srsss")
    before = files()
    assert run("--seed", 1) == (2, "fffff") and files() == before
    save("in/a.png", 24)
    assert run() == (1, "fssss")
    assert run("--overwrite") == (0, "rrrrr") and Image.open("out/a.png").size == (24, 24)


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_an_interrupted_write_leaves_the_old_file_and_no_partial_one(gsure, monkeypatch, failure):
    save("in.png")
    save("out.png", 16)
    before = files()

    def fail(descriptor):
        raise failure

    monkeypatch.setattr(os, "fsync", fail)
    status, _, errors = gsure("restore", "in.png", "-o", "out.png", "--overwrite", *BRIEF)
    assert files() == before
    assert status == 130 if isinstance(failure, KeyboardInterrupt) else status == 2 and "No space" in errors


def test_a_files_name_stays_text(gsure):
    name = "[red]$x$\x1b[2J.png"
    save(name)
    status, _, errors = gsure("restore", name, "-o", "out/", *BRIEF, "--report", "r.svg")
    assert status == 0 and "[red]$x$" in errors and "\x1b" not in errors and Path("out", name).exists()


def test_two_processes_under_torchrun_write_what_one_does_and_go_on_past_a_bad_file(gsure):
    save("in/a.png")
    Path("in/b.png").write_text("not an image")
    # The first process is still at this stack long after the second has finished.
    tifffile.imwrite("in/c.tif", np.stack([photo(24, channels=1)[..., 0] * (1 - n / 99) for n in range(25)]))
    save("in/d.png", 24)
    arguments = ["restore", "--kernel", "gaussian:1", "--device", "cpu", "--json", *BRIEF]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    shared = subprocess.run(
        [*launcher, "--nproc-per-node", "2", "-m", "gsure_plugins", *arguments, "in", "-o", "two"], capture_output=True
    )
    assert shared.returncode == 1 and shared.stdout.count(b'"restored"') == 3, shared.stderr
    assert shared.stdout.count(b'"failed"') == 1 and gsure(*arguments, "in/a.png", "in/d.png", "-o", "one")[0] == 0
    assert all(Path("two", path.name).read_bytes() == path.read_bytes() for path in Path("one").iterdir())


@pytest.mark.parametrize("arguments", [["--help"], ["plugins"], ["plugins", "--json"], ["restore", "--help"]])
def test_help_and_the_listing_never_import_torch(arguments):
    run = subprocess.run([sys.executable, "-X", "importtime", "-m", "gsure_plugins", *arguments], capture_output=True)
    assert run.returncode == 0 and b"typer" in run.stderr and b"torch" not in run.stderr and b"numpy" not in run.stderr


@pytest.mark.parametrize("scale", [0, -1])
def test_degrade_refuses_a_scale_in_one_line(gsure, scale):
    save("in.png")
    assert gsure("degrade", "in.png", "-o", "out.png", "--scale", scale) == (
        2,
        "",
        f"error: scale must be 1, 2 … 16, not {scale}\n",
    )


def test_a_table_is_printed_in_an_encoding_that_lacks_its_letters(gsure, monkeypatch):
    save("data/σ.png", 48)
    monkeypatch.setattr("sys.stdout", stdout := io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    assert gsure("benchmark", "--data", "data", "--kernel", "box:3", "--sigma", "0.01", "--method", "bicubic")[0] == 0
    assert b"bicubic" in stdout.buffer.getvalue()
