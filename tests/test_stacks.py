"""Stacks through `restore` and the command: their axes, kernels, calibration and limits."""

import json

import numpy as np
import pytest
import tifffile
from file_helpers import refusal
from scipy import ndimage
from specimens import PSF, VOXEL, gain, stack

import gsure_plugins as gp
from gsure_plugins.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::gsure_plugins.errors.RestorationWarning")
LUCY = {"method": "richardson-lucy", "options": {"iterations": 10}}
LUCY_COMMAND = ("--method", "richardson-lucy", "--option", "iterations=10", "--json")
LOPSIDED = np.random.default_rng(0).random((3, 5, 3)) + np.pad([[[9.0]]], ((1, 1), (2, 2), (1, 1)))
X, Y = stack()


def lucy(y, psf=PSF, axes="ZYX", **keywords):
    return gp.restore(y, psf, axes=axes, **LUCY, **keywords)


def test_degrade_is_scipys_convolution_with_mirrored_borders():
    expected = ndimage.convolve(X, LOPSIDED / LOPSIDED.sum(), mode="reflect")
    np.testing.assert_allclose(gp.degrade(X, LOPSIDED, axes="ZYX"), expected, atol=1e-4 * X.max())


@pytest.mark.parametrize("axes", ["YXZ", "XZY", "TZCYX", "CYTXZ"])
def test_the_order_of_the_axes_changes_nothing(axes):
    def arranged(array, letters):
        return np.einsum(f"{'TCZYX'[-array.ndim :]}->{letters}", array)

    psf = arranged(LOPSIDED, "".join(letter for letter in axes if letter in "ZYX"))
    result = lucy(arranged(Y[None, None], axes), psf, axes)
    expected = arranged(lucy(Y, LOPSIDED).image[None, None], axes)
    np.testing.assert_allclose(result.image, expected, rtol=1e-3, atol=0.01)
    assert result.settings["volume"] and result.residual.shape == expected.shape


def test_channels_have_their_own_kernels_and_time_points_are_restored_apart():
    other = stack(psf=LOPSIDED / LOPSIDED.sum(), seed=1)[1]
    y = np.stack([[Y, other], [2 * Y, other]])
    result = gp.restore(y, [PSF, LOPSIDED], axes="TCZYX", sigma=5, **LUCY)
    for own, alone in zip(result.image[1], (lucy(2 * Y, sigma=5), lucy(other, LOPSIDED, sigma=5)), strict=True):
        assert np.abs(own - alone.image).mean() < 0.03 * alone.image.mean()
    assert len(result.frames) == 2


def test_a_flat_kernel_restores_plane_by_plane():
    result = lucy(Y[:3], "gaussian:1")
    np.testing.assert_array_equal(result.image[2], lucy(Y[2], "gaussian:1", None).image)
    assert not result.settings["volume"]


def test_a_kernel_may_be_larger_than_the_stack():
    result = lucy(Y[:6, :14, :14])
    assert result.kernel.shape == (1, 5, 13, 13) and gain(result.image, Y[:6, :14, :14], X[:6, :14, :14]) > 0


def test_a_measured_kernel_loses_its_pedestal_and_its_place_in_the_corners():
    wide = np.pad(PSF, ((0, 0), (8, 8), (8, 8)))
    for given in (3000 * wide / wide.max() + 100, np.fft.ifftshift(wide)):
        np.testing.assert_allclose(lucy(Y, given).kernel.max(), PSF.max(), rtol=0.02)


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"axes": "ZYXC"}, "names 4 axes"),
        ({"axes": "ZZX"}, "each once"),
        ({"axes": "TYX"}, "has a Z axis and the image has none"),
        ({"axes": None}, "axes='ZYX'"),
        ({"scale": 2}, "cannot be enlarged"),
        ({"axes": None, "voxel": VOXEL}, "which axis"),
        ({"voxel": (1, -1, 1)}, "positive lengths"),
        ({"method": "dip"}, "only 2-D"),
    ],
)
def test_a_mistake_is_named(keywords, cause):
    with pytest.raises(InputError, match=cause):
        gp.restore(Y, PSF, **{"axes": "ZYX"} | keywords)


def saved(name, pixels, axes, voxel=VOXEL):
    if name.endswith(".ome.tif"):
        sizes = {f"PhysicalSize{axis}": side for axis, side in zip("ZYX", voxel, strict=True)}
        tifffile.imwrite(name, pixels, metadata={"axes": axes, **sizes}, photometric="minisblack")
    else:
        metadata = {"axes": axes, "spacing": voxel[0], "unit": "um"}
        tifffile.imwrite(name, pixels, imagej=True, resolution=(1 / voxel[2], 1 / voxel[1]), metadata=metadata)
    return name


@pytest.mark.parametrize(("name", "axes"), [("in.tif", "TZCYX"), ("in.ome.tif", "TCZYX")])
def test_a_file_gives_its_axes_and_voxel_and_keeps_them(gsure, name, axes):
    y = np.einsum(f"TCZYX->{axes}", np.stack([[Y, Y[::-1] / 2], [Y[:, ::-1], Y]]))
    specs = ["widefield:1.2,0.52,1.33", "confocal:1.2,0.6,1.33"]
    command = ("--kernel", specs[0], "--kernel", specs[1], "--report", "report.png", *LUCY_COMMAND)
    status, printed, errors = gsure("restore", saved(name, y, axes), "-o", f"out-{name}", *command)
    assert status == 0, errors
    assert json.loads(printed)["settings"]["voxel"] == pytest.approx(VOXEL)
    with tifffile.TiffFile(f"out-{name}") as file:
        assert file.series[0].axes == axes
        assert 'PhysicalSizeZ="0.25"' in file.ome_metadata if file.is_ome else file.imagej_metadata["spacing"] == 0.25
        np.testing.assert_allclose(file.asarray(), lucy(y, specs, axes, voxel=VOXEL).image, rtol=1e-3, atol=0.01)
    assert json.loads(gsure("restore", name, "-o", f"out-{name}", *command)[1])["status"] == "skipped"


def test_a_kernel_file_is_resampled_to_the_stacks_voxel(gsure):
    def ball(step):
        return ndimage.gaussian_filter(np.pad([[[1.0]]], ((int(1 / step),) * 2, (7, 7), (7, 7))), (0.3 / step, 1, 1))

    fine = saved("psf.tif", ball(0.125).astype(np.float32), "ZYX", (0.125, 0.1, 0.1))
    printed = gsure("restore", saved("in.tif", Y, "ZYX"), "-o", "out.tif", "--kernel", fine, *LUCY_COMMAND)[1]
    assert "resampled" in json.loads(printed)["warnings"][0]
    assert np.abs(tifffile.imread("out.tif") - lucy(Y, ball(0.25)).image).mean() < 0.02 * Y.mean()


def test_too_large_a_volume_is_refused_from_its_header(gsure):
    np.lib.format.open_memmap("in.npy", "w+", np.uint8, (160, 2048, 2048))
    np.save("psf.npy", PSF)
    assert "600 million" in refusal(gsure, "in.npy", "out.npy", "--axes", "ZYX", "--kernel", "psf.npy")


def test_the_report_shows_orthogonal_sections():
    titles = " ".join(axes.get_title() for axes in lucy(Y, voxel=VOXEL).plot().axes)
    assert all(titles.count(view) == 3 for view in ("XY", "XZ", "YZ"))


def test_an_eight_bit_stack_keeps_its_peaks(gsure):
    y = np.rint(Y * 250 / Y.max()).clip(0).astype(np.uint8)
    np.save("psf.npy", PSF)
    assert gsure("restore", saved("in.tif", y, "ZYX"), "-o", "out.tif", "--kernel", "psf.npy", *LUCY_COMMAND)[0] == 0
    assert tifffile.imread("out.tif").max() == pytest.approx(lucy(y.astype(np.float32)).image.max(), rel=0.02)


def test_planes_that_a_file_calls_time_can_be_named_z(gsure):
    np.save("psf.npy", PSF)
    command = ("restore", saved("in.tif", Y, "TYX"), "-o", "out.tif", "--kernel", "psf.npy", "--axes", "ZYX")
    record = json.loads(gsure(*command, *LUCY_COMMAND)[1])
    assert record["settings"]["volume"] and not any("--axes" in text for text in record["warnings"])
    unnamed = gsure("restore", "in.tif", "-o", "flat.tif", "--kernel", "widefield:1.2,0.52,1.33", *LUCY_COMMAND)[1]
    assert "--axes" in json.loads(unnamed)["warnings"][0]
