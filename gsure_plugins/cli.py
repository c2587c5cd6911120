"""The ``gsure`` command: parse, call, print. Whatever needs torch is imported only when a command runs."""

import ast
import json
import logging
import math
import os
import re
import signal
import sys
from fractions import Fraction
from io import TextIOWrapper
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from gsure_plugins import __version__
from gsure_plugins.errors import GsureError, InputError, require
from gsure_plugins.plugins import registry
from gsure_plugins.terminal import one_line, print_record, progress_bar, say

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

_KERNEL = (
    "A point-spread function's file, or gaussian:STD, disk:RADIUS, box:SIZE, motion:LENGTH,DEGREES, bicubic, lanczos"
)
Kernel = Annotated[str | None, Option(metavar="FILE|SPEC", help=f"{_KERNEL} or a plugin's.")]
Kernels = Annotated[
    list[str] | None,
    Option(
        metavar="FILE|SPEC",
        help=f"{_KERNEL}, widefield:NA,WAVELENGTH,INDEX, confocal:NA,WAVELENGTH,INDEX,PINHOLE or a plugin's. One with "
        "a Z axis makes a stack a volume. Repeat it to give each channel its own.",
    ),
]
Voxel = Annotated[
    str | None,
    Option(metavar="Z,Y,X", help="The input's voxel in micrometres. By default, as an ImageJ or OME file says."),
]
Scale = Annotated[
    int, Option(metavar="N", help="The ratio of the sharp size to the measured. Alone, it means bicubic.")
]
Seed = Annotated[int, Option(metavar="N", help="The same seed gives the same result.")]
Effort = Annotated[str, Option(metavar="instant|quick|standard|best", help="How long the default method adapts.")]
Device = Annotated[str | None, Option(metavar="cpu|cuda|cuda:N", help="By default, a GPU if there is one.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace existing output.")]
Operator = Annotated[str | None, Option(metavar="NAME", help="A registered operator in place of the convolution.")]
Denoiser = Annotated[str | None, Option(metavar="NAME", help="A registered denoiser, for the plug-and-play methods.")]
Loss = Annotated[str | None, Option(metavar="NAME", help="A registered loss, for dip and p-gsure.")]
MethodOptions = Annotated[list[str] | None, Option("--option", metavar="KEY=VALUE", help="For the method; repeatable.")]
OperatorOptions = Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="For the operator; repeatable.")]
DenoiserOptions = Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="For the denoiser; repeatable.")]
Axes = Annotated[
    str | None,
    Option(metavar="LETTERS", help="For unlabelled arrays: Z planes, Y rows, X columns, C channels, others pages."),
]
DataType = Annotated[
    str | None,
    Option(
        metavar="TYPE", help="The output's type, such as uint16 or float32. By default, the input's if it suffices."
    ),
]
_DTYPES = ("uint8", "uint16", "int16", "uint32", "int32", "float32", "float64")
_SIGMA = "The noise's standard deviation: a fraction of the file's range, such as 25/255, or in a float file's units."


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context, version: Annotated[bool, Option("--version", help="Show the version.")] = False
) -> None:
    """Restore one blurred, noisy or low-resolution image from that image alone."""
    if context.invoked_subcommand is None:
        print(__version__ if version else context.get_help())


@app.command()
def restore(
    inputs: Annotated[
        list[Path], Argument(metavar="INPUT...", help="PNG, JPEG, TIFF, FITS or NPY files, or folders of them.")
    ],
    output: Annotated[str, Option("--output", "-o", metavar="PATH", help="A file, or a folder for several inputs.")],
    kernel: Kernels = None,
    scale: Scale = 1,
    sigma: Annotated[str | None, Option(metavar="S", help=f"{_SIGMA} By default the noise is estimated.")] = None,
    method: Annotated[str, Option(metavar="NAME", help="See `gsure plugins`.")] = "self-trained",
    effort: Effort = "standard",
    seed: Seed = 0,
    device: Device = None,
    trust_kernel: Annotated[bool, Option("--trust-kernel", help="Never correct the kernel.")] = False,
    centre_kernel: Annotated[
        bool, Option("--centre-kernel", help="Move the kernel's centre of mass, or a volume's peak, to its centre.")
    ] = False,
    mask: Annotated[
        Path | None, Option(metavar="FILE", help="An image that is non-zero where samples are to be ignored.")
    ] = None,
    save_start: Annotated[
        Path | None, Option(metavar="FILE.npz", help="Keep the adapted network, for `--option start=FILE.npz`.")
    ] = None,
    report: Annotated[Path | None, Option(metavar="FILE.png", help="Also draw the result and its checks.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print a line of JSON for each input.")] = False,
    overwrite: Overwrite = False,
    dtype: DataType = None,
    axes: Axes = None,
    voxel: Voxel = None,
    workers: Annotated[
        int | None, Option(metavar="N", help="The most pages to restore at once. By default, one for each core.")
    ] = None,
    option: MethodOptions = None,
    operator: Operator = None,
    operator_option: OperatorOptions = None,
    denoiser: Denoiser = None,
    denoiser_option: DenoiserOptions = None,
    loss: Loss = None,
) -> None:
    """Deblur, enlarge or denoise image files and z-stacks."""
    settings = {
        "kernel": _one_or_all(kernel),
        "scale": scale,
        "sigma": _level(sigma),
        "method": method,
        "effort": effort,
        "seed": seed,
        "device": device,
        "trust_kernel": trust_kernel,
        "centre_kernel": centre_kernel,
        "mask": mask and str(mask),
        "options": (options := _keywords(option)),
        "operator": operator,
        "operator_options": _keywords(operator_option),
        "denoiser": denoiser,
        "denoiser_options": _keywords(denoiser_option),
        "loss": loss,
        **_layout(dtype, axes, voxel),
    }
    require(workers is None or workers > 0, f"--workers must be at least 1, not {workers}")
    for kind, name in (("method", method), ("operator", operator), ("denoiser", denoiser), ("loss", loss)):
        if name is not None:
            registry.find(kind, name)
    require(any(path.exists() for path in inputs), f"{inputs[0]}: no such file")
    from gsure_plugins import jobs

    planned = jobs.plan(inputs, output, report, save_start, [*(kernel or []), settings["mask"], options.get("start")])
    batch = jobs.Batch(planned, settings, overwrite, workers)
    with progress_bar() as watch:
        observer = watch(f"{len(batch.jobs)} files" if len(batch.jobs) > 1 else batch.jobs[0].source.name)
        failures = batch.run(lambda record: print_record(record, as_json), observer)
    if failures:
        raise typer.Exit(2 if failures == len(batch.jobs) else 1)


@app.command()
def degrade(
    source: Annotated[Path, Argument(metavar="INPUT")],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE")],
    kernel: Kernels = None,
    scale: Scale = 1,
    sigma: Annotated[str, Option(metavar="S", help=_SIGMA)] = "0",
    seed: Seed = 0,
    overwrite: Overwrite = False,
    dtype: DataType = None,
    axes: Axes = None,
    voxel: Voxel = None,
    operator: Operator = None,
    operator_option: OperatorOptions = None,
) -> None:
    """Blur, reduce and add noise to an image file, as `restore` assumes."""
    settings: dict[str, Any] = {"kernel": _one_or_all(kernel), "scale": scale, "sigma": _level(sigma), "seed": seed}
    settings |= _layout(dtype, axes, voxel) | {"operator": operator, "operator_options": _keywords(operator_option)}
    require(source.is_file(), f"{source}: no such file")
    from gsure_plugins import jobs

    jobs.use_threads()
    for note in jobs.degrade_file(source, output, overwrite, **settings):
        say(f"warning: {source}: {note}")


@app.command("plugins")
def list_plugins(
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    check: Annotated[bool, Option("--check", help="Also import every target, which takes seconds.")] = False,
) -> None:
    """List the operators, kernels, rules, losses, denoisers and methods, and any plugin that failed to load."""
    rows = registry.listing(check)
    if as_json:
        print(json.dumps(rows, indent=2))
        return
    columns = ("kind", "name", "distribution")
    widths = [max(len(row[column]) for row in rows) for column in columns]
    for row in rows:
        cells = [row[column].ljust(width) for column, width in zip(columns, widths, strict=True)]
        print(*cells, one_line(f"ERROR {row['error']}" if row["error"] else row["summary"]), sep="  ")


@app.command()
def benchmark(
    data: Annotated[Path, Option(metavar="DIR", help="Holds set5/, set14/ and noisy_sr/, or any folder of images.")],
    preset: Annotated[list[str] | None, Option(metavar="NAME", help="Such as survey; default reference.")] = None,
    method: Annotated[
        list[str] | None, Option(metavar="NAME", help="Such as dip, self-trained@quick or peers.")
    ] = None,
    dataset: Annotated[
        list[str] | None, Option("--set", metavar="NAME", help="A folder of images within DIR; default set5.")
    ] = None,
    image: Annotated[list[str] | None, Option(metavar="NAME", help="Only these images.")] = None,
    crop: Annotated[int | None, Option(metavar="N", help="Only each image's central N×N pixels.")] = None,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE.json", help="Resumed if it exists.")] = Path(
        "benchmark.json"
    ),
    plots: Annotated[Path | None, Option(metavar="DIR", help="Also draw the curves and quality against time.")] = None,
    effort: Effort = "standard",
    seed: Seed = 0,
    device: Device = None,
    option: MethodOptions = None,
    kernel: Kernel = None,
    scale: Scale = 1,
    sigma: Annotated[str | None, Option(metavar="S", help="Defines a scenario of your own, with --kernel.")] = None,
    operator: Operator = None,
    operator_option: OperatorOptions = None,
    denoiser: Denoiser = None,
    denoiser_option: DenoiserOptions = None,
    loss: Loss = None,
) -> None:
    """Score methods against ground truth on the papers' scenarios. --preset, --method, --set and --image repeat."""
    require(data.is_dir(), f"{data}: no such folder")
    from gsure_plugins import benchmark as bench
    from gsure_plugins import jobs

    jobs.use_threads()
    scenarios = bench.select(preset or [], kernel, scale, _level(sigma), operator, _keywords(operator_option))
    cases = bench.find_cases(data, dataset or [], scenarios, image or [], crop)
    shared = {"options": _keywords(option), "denoiser": denoiser, "denoiser_options": _keywords(denoiser_option)}
    entrants = bench.entrants(method or ["self-trained"], effort, seed, loss=loss, **shared)
    with progress_bar() as watch:
        rows = bench.run(cases, entrants, output, device, watch)
    print(bench.table(rows))
    if plots is not None:
        bench.draw(rows, plots)
    if any("error" in row for row in rows):
        raise typer.Exit(1)


@app.command()
def pretrain(
    output: Annotated[Path, Option("--output", "-o", metavar="FILE.npz", help="For `--option start=FILE.npz`.")],
    steps: Annotated[int, Option(metavar="N", min=1, help="Each trains on eight patches.")] = 20000,
    scenes: Annotated[int, Option(metavar="N", min=1, help="How many to draw.")] = 1500,
    seed: Seed = 0,
    device: Device = None,
    overwrite: Overwrite = False,
    volumes: Annotated[bool, Option("--volumes", help="Train the start for volumes, on drawn specimens.")] = False,
) -> None:
    """Train the default method's start on scenes that a program draws. Run it again to resume."""
    from gsure_plugins import jobs

    jobs.use_threads()
    for done, gain in jobs.pretrain(output, steps, scenes, seed, device, overwrite, volumes=volumes):
        say(f"step {done} of {steps}: {gain:+.2f} dB over a linear filter")


def main() -> None:
    # Unwinding, as after Ctrl-C, removes any partial file.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    # NumPy's own threads would compete with torch's, and with the workers.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # what matters is raised, or noted in the result
    if isinstance(sys.stdout, TextIOWrapper):  # a Windows pipe's encoding has no σ
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="gsure")
    except (GsureError, OSError) as error:
        say(f"error: {error}")
        sys.exit(2)


def _level(text: str | None) -> float | None:
    if text is None:
        return None
    try:
        level = math.prod(
            float(Fraction(part)) ** power for part, power in zip(text.split("/", 1), (1, -1), strict=False)
        )
    except (ValueError, ArithmeticError):
        raise InputError(f"sigma must be a number such as 0.02 or 25/255, not {text!r}") from None
    require(level >= 0, f"sigma must not be negative, and is {text}")
    return level


def _one_or_all(kernels: list[str] | None) -> str | list[str] | None:
    return kernels[0] if kernels and len(kernels) == 1 else kernels or None


def _layout(dtype: str | None, axes: str | None, voxel: str | None) -> dict[str, Any]:
    require(dtype is None or dtype in _DTYPES, f"unknown --dtype {dtype!r}; choose from {', '.join(_DTYPES)}")
    if axes is not None:
        axes = axes.upper()
        require(
            re.fullmatch("[A-Z]+", axes) and len(set(axes)) == len(axes) and {"Y", "X"} <= set(axes),
            f"--axes needs Y, X, and another letter for each further axis, as in ZYX or YXC, not {axes!r}",
        )
    try:
        sides = None if voxel is None else [float(side) for side in voxel.split(",")]
    except ValueError:
        raise InputError(f"--voxel needs micrometres along Z, Y and X, as in 0.25,0.1,0.1, not {voxel!r}") from None
    return {"dtype": dtype, "axes": axes, "voxel": sides}


def _keywords(pairs: list[str] | None) -> dict[str, Any]:
    keywords = {}
    for key, equals, text in (pair.partition("=") for pair in pairs or []):
        require(key and equals, f"an option must be KEY=VALUE, not {key + equals + text!r}")
        try:
            value = ast.literal_eval({"true": "True", "false": "False", "none": "None"}.get(text, text))
        except (ValueError, SyntaxError):
            value = text
        keywords[key.replace("-", "_")] = value
    return keywords
