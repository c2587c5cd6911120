"""Samples that are missing, painted over or defective."""

import io

import numpy as np
import pytest
import torch
from damaged import DAMAGE, SIDE, damaged, gain_on_a_random_case
from helpers import photo, problem, psnr
from PIL import Image, ImageDraw
from scenes import eight_bits, shapes, text

import gsure_plugins as gp
from gsure_plugins.errors import InputError, RestorationWarning

pytestmark = pytest.mark.filterwarnings("ignore::gsure_plugins.errors.RestorationWarning")

KERNEL = "gaussian:1.5"
SHARP = 0.1 + 0.8 * photo(160)[20 : 20 + SIDE, 30 : 30 + SIDE]
BLURRED = gp.degrade(SHARP, KERNEL, sigma=0.01)
KEPT = dict.fromkeys(("bar", "label", "frame", "round mask"), "overlay") | dict.fromkeys(("NaN", "no data"), "missing")


def restored(y, kernel=KERNEL, **keywords):
    return gp.restore(y, kernel, effort="instant", **keywords)


@pytest.fixture(scope="module")
def clean():
    return restored(BLURRED)


@pytest.mark.parametrize("kind", DAMAGE[1:])
def test_damage_is_found_and_costs_the_other_samples_little(kind, clean):
    y, where = damaged(BLURRED, kind, np.random.default_rng(1))
    result = restored(y)
    found = result.flagged[KEPT.get(kind, "defect")].any(2)
    assert found[where].mean() > 0.95 and found[~where].mean() < 0.01
    assert result.summary()["flagged"] == {name: flags.sum() for name, flags in result.flagged.items()}
    assert psnr(result.image[~where], SHARP[~where]) > psnr(clean.image[~where], SHARP[~where]) - 0.6
    if kind in KEPT:
        np.testing.assert_array_equal(result.image[where], y[where])
    else:
        assert psnr(result.image[where], SHARP[where]) > psnr(BLURRED[where], SHARP[where])


@pytest.mark.parametrize("seed", range(1000, 1011))
def test_no_mixture_of_scene_kernel_noise_and_damage_comes_out_worse(seed):
    gain, description = gain_on_a_random_case(seed, "instant")
    assert gain > 0, description


@pytest.mark.parametrize("kernel", [None, "gaussian:1", "disk:3", "motion:11,30"])
@pytest.mark.parametrize("scene", [photo(128), shapes(128, 6), text(128, 13)], ids=["photo", "shapes", "text"])
def test_next_to_nothing_is_set_aside_in_a_clean_image(scene, kernel):
    y = eight_bits(gp.degrade(scene, kernel, sigma=0.01))
    found = sum(where.mean() for kind, where in restored(y, kernel).flagged.items() if kind != "clipped")
    assert found <= (0.002 if scene.ndim == 2 else 0)  # pure black ink can be as crisp as an overlay


def test_a_scale_bar_is_found_after_jpeg():
    y = BLURRED.copy()
    y[70:75, 40:85] = 1
    Image.fromarray(eight_bits(y)).save(file := io.BytesIO(), "JPEG", quality=92)
    y = np.asarray(Image.open(file))
    image, around = restored(y).image, np.s_[77:90, 35:90]
    assert psnr(image[around], SHARP[around]) > psnr(y[around] / 255, SHARP[around])


@pytest.mark.parametrize("kernel", [KERNEL, "disk:3"])
@pytest.mark.parametrize("style", ["hard", "smoothed", "orange", "JPEG"])
def test_lettering_stays_and_does_not_ring(style, kernel):
    pen = ImageDraw.Draw(page := Image.new("L", (SIDE, SIDE)))
    pen.fontmode = "1" if style == "hard" else "L"
    pen.text((12, 62), "10 um", 255, font_size=13)
    pen.rectangle((10, 80, 60, 84), 255)
    x, ink = 0.5 * shapes(SIDE, 15), np.asarray(page)[..., None] / 255
    y = eight_bits(gp.degrade(x, kernel, sigma=0.01) * (1 - ink) + ink * ([1, 0.6, 0] if style == "orange" else 1))
    if style == "JPEG":
        Image.fromarray(y).save(file := io.BytesIO(), "JPEG", quality=92)
        y = np.asarray(Image.open(file))
    image, inked, bare = restored(y, kernel).image, ink[..., 0] > 0.9, ink[..., 0] == 0
    assert np.abs(image - y / 255)[inked].mean() < 0.02 and psnr(image[bare], x[bare]) > psnr(y[bare] / 255, x[bare])


@pytest.mark.parametrize("kernel", [KERNEL, "disk:3", "motion:9,20"])
def test_cosmic_rays_and_clusters_are_not_amplified(kernel):
    x, hit = 0.5 * shapes(SIDE, 15), np.zeros((SIDE, SIDE), bool)
    hit[20:22, 70:72] = hit[1:3, 40:42] = hit[50 + np.arange(9), 30 + np.arange(9) // 2] = True
    y = gp.degrade(x, kernel, sigma=0.005) + 0.5 * hit[..., None]
    result = restored(y, kernel)
    assert (result.image - y)[hit].max() <= 0 and result.settings["kernel_width"] == 1
    assert psnr(result.image[~hit], x[~hit]) > psnr(y[~hit], x[~hit]) + 2


@pytest.mark.parametrize("form", ["keyword", "masked array", "infinity"])
def test_what_lies_under_a_mask_changes_nothing_else(form):
    where = np.zeros((SIDE, SIDE), bool)
    where[30:45, 20:50] = True
    y = np.where(where[..., None], np.random.default_rng(0).random(BLURRED.shape), BLURRED)
    expected = restored(np.where(where[..., None], np.nan, BLURRED)).image
    if form == "infinity":
        y[where] = np.inf
    given = np.ma.array(y, mask=np.dstack([where] * 3)) if form == "masked array" else y
    image = restored(given, mask=255 * where if form == "keyword" else None).image
    np.testing.assert_array_equal(image[where], y[where])
    np.testing.assert_allclose(image[~where], expected[~where], atol=1e-6)


def test_missing_samples_cover_their_pixels_in_an_enlargement():
    y = gp.degrade(SHARP, scale=2, sigma=0.01)
    y[10:14, 20:23] = np.nan
    missing = np.isnan(restored(y, None, scale=2).image)
    assert missing[20:28, 40:46].all() and missing.sum() == 8 * 6 * 3


def test_a_mask_that_hides_most_of_the_image_may_be_inverted():
    with pytest.warns(RestorationWarning, match="mask"):
        restored(BLURRED, mask=np.pad(np.zeros((40, 40)), (0, SIDE - 40), constant_values=1))


@pytest.mark.parametrize(("mask", "cause"), [(np.ones((SIDE, SIDE)), "every sample"), (np.zeros((5, 5)), "shape")])
def test_a_bad_mask_names_its_cause(mask, cause):
    with pytest.raises(InputError, match=cause):
        restored(BLURRED, mask=mask)


@pytest.mark.parametrize(
    "model", [gp.models.SelfTrainedGSURE("instant"), gp.optim.PnPADMM(gp.models.LearntDenoiser(), iterations=4)]
)
def test_a_reconstructor_takes_nan_as_missing(model):
    x, y, physics = problem()
    y[..., 20:24, 30:40] = torch.nan
    x_hat, known = model(y, physics), y.isfinite()
    assert torch.equal(x_hat.isfinite(), known) and psnr(x_hat[known], x[known]) > psnr(y[known], x[known]) + 2


def test_the_report_shows_what_was_set_aside():
    y, where = damaged(BLURRED, "NaN", np.random.default_rng(0))
    (legend,) = [axes.get_legend() for axes in restored(y).plot().axes if axes.get_title() == "Samples set aside"]
    assert [label.get_text() for label in legend.get_texts()] == [f"missing: {3 * where.sum():,}"]


def test_a_black_page_stays_black():
    assert restored(np.zeros((48, 48), np.uint8)).image.max() < 0.5 / 255


def test_a_mask_file_serves_every_page_and_counts_in_the_stamp(gsure):
    pages, mask = np.stack([BLURRED[..., 0], BLURRED[..., 1]]), np.zeros((SIDE, SIDE, 3), np.uint8)
    pages[:, 30:40, 30:40], mask[30:40, 30:40] = np.random.default_rng(0).random((2, 10, 10)), 255
    np.save("in.npy", pages)
    Image.fromarray(mask).save("mask.png")
    command = f"restore in.npy -o out.npy --axes ZYX --kernel {KERNEL} --effort instant --mask mask.png --workers 1"
    assert "masked: 200" in gsure(*command.split())[2]
    np.testing.assert_allclose(np.load("out.npy"), [restored(page, mask=mask[..., 0]).image for page in pages])
    Image.fromarray(mask[::-1]).save("mask.png")
    assert "exists" in gsure(*command.split())[2]
