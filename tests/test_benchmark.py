import json
from pathlib import Path
from shutil import copytree

import numpy as np
import pytest
from helpers import photo, psnr, tensor
from PIL import Image
from skimage.color import rgb2ycbcr

from gsure_plugins.benchmark import runner


@pytest.fixture
def benchmark(gsure):
    """A data folder in the published layout, and the command on it."""
    for name in "abcde":
        image = Image.fromarray(np.rint(photo(48) * 255).astype(np.uint8))
        for folder, side in (("set5", 48), ("noisy_sr/set5/x2_truth", 48), ("noisy_sr/set5/x2_sigma25", 24)):
            Path("data", folder).mkdir(parents=True, exist_ok=True)
            image.resize((side, side), Image.LANCZOS).save(f"data/{folder}/{name}.png")
    return lambda *arguments: gsure("benchmark", "--data", "data", *arguments)


def rows():
    return json.loads(Path("benchmark.json").read_text())["rows"]


def test_scores_are_right_and_stand_beside_the_published_ones(benchmark):
    status, table, _ = benchmark("--preset", "noisy-x2-25", "--method", "bicubic")
    small, truth = (Image.open(f"data/noisy_sr/set5/x2_{kind}/a.png") for kind in ("sigma25", "truth"))
    expected = psnr(np.asarray(small.resize((48, 48), Image.BICUBIC)) / 255, np.asarray(truth) / 255)
    assert status == 0 and rows()[0]["psnr"] == pytest.approx(expected, abs=0.15) and "22.91" in table
    assert 0.7 < rows()[0]["ssim"] < 1 and 0.7 < rows()[0]["fsim"] < 1


def test_a_run_resumes_and_keeps_other_rows(benchmark, monkeypatch):
    arguments = ("--preset", "sr-3", "--method", "bicubic", "--image", "a")
    first = benchmark(*arguments)
    benchmark("--preset", "deblur-1", "--method", "bicubic", "--image", "a")
    monkeypatch.setattr(runner, "_score", None)
    assert benchmark(*arguments) == first and len(rows()) == 2


def test_the_ablation_and_the_curves_are_drawn(benchmark):
    methods = ("--method", "ablation", "--method", "p-gsure", "--option", "steps=4")
    assert benchmark("--preset", "sr-5", "--image", "a", "--crop", 32, *methods, "--plots", "plots")[0] == 0
    assert len({row["psnr"] for row in rows()}) == 5 and None not in rows()[-1]["curve"][0]
    assert len(list(Path("plots").glob("*.png"))) == 2


@pytest.mark.parametrize("peer", ["tv", "wiener", "richardson-lucy"])
@pytest.mark.parametrize("preset", ["deblur-5", "sr-3", "sr-1"])
def test_peers_are_given_the_right_problem(benchmark, peer, preset):
    assert benchmark("--preset", preset, "--image", "a", "--method", f"peer:{peer}", "--method", "bicubic")[0] == 0
    assert rows()[0]["psnr"] > rows()[1]["psnr"]


def test_another_file_is_not_written_over(benchmark):
    Path("benchmark.json").write_text("[1]")
    status, _, errors = benchmark("--preset", "sr-3", "--method", "bicubic")
    assert status == 2 and "not a benchmark" in errors and Path("benchmark.json").read_text() == "[1]"


def test_the_survey_deals_one_scenario_to_each_image_of_each_set(benchmark):
    copytree("data/set5", "data/other")
    assert benchmark("--preset", "survey", "--set", "set5", "--set", "other", "--method", "bicubic")[0] == 0
    dealt = dict(zip("abcde", ["deblur-1", "sr-1", "deblur-2", "sr-2", "deblur-3"], strict=True))
    expected = [(name, f"{image}.png", scenario) for name in ("set5", "other") for image, scenario in dealt.items()]
    assert [(row["set"], row["image"], row["scenario"]) for row in rows()] == expected


@pytest.mark.parametrize("option", ["--set", "--image"])
def test_a_misspelt_set_or_image_is_refused(benchmark, option):
    status, _, errors = benchmark("--preset", "sr-3", "--method", "bicubic", "--image", "a", option, "absent")
    assert status == 2 and "absent" in errors


def test_a_changed_image_is_scored_again(benchmark):
    arguments = ("--preset", "sr-3", "--method", "bicubic", "--image", "a.png", "--set", "set5", "--set", "set5/")
    first = benchmark(*arguments)[1]
    Image.new("RGB", (48, 48), "grey").save("data/set5/a.png")
    assert benchmark(*arguments)[1] != first and len(rows()) == 2 and rows()[1]["psnr"] > rows()[0]["psnr"]


def test_results_without_digests_are_resumed(benchmark, monkeypatch):
    arguments = ("--preset", "sr-3", "--method", "bicubic")
    first = benchmark(*arguments)
    stored = [{name: value for name, value in row.items() if name != "digest"} for row in rows()]
    Path("benchmark.json").write_text(json.dumps({"format": "gsure-plugins benchmark/1", "rows": stored}))
    monkeypatch.setattr(runner, "_score", None)
    assert benchmark(*arguments) == first and rows() == stored


@pytest.mark.parametrize(
    ("arguments", "advice"), [((), "--preset survey"), (("--preset", "sr-3", "--method", "wiener"), "peer:wiener")]
)
def test_a_refusal_says_what_would_work(benchmark, arguments, advice):
    status, _, errors = benchmark(*arguments)
    assert status == 2 and advice in errors


def test_the_luma_psnr_is_that_of_super_resolution_papers():
    random = np.random.default_rng(0)
    truth, image = random.random((2, 20, 24, 3))
    lumas = [rgb2ycbcr(array)[3:-3, 3:-3, 0] / 255 for array in (truth, image)]
    assert runner.luma_psnr(tensor(image), tensor(truth), 3) == pytest.approx(psnr(*lumas), abs=1e-3)
