import sys
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from astropy.wcs import WCS
from file_helpers import notes, pixels, refusal, restored, sharpen, star

from gsure_plugins.errors import InputError
from gsure_plugins.io import read_kernel, resolve_kernel

IMAGE = pixels(np.float32, 1)
SKY = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRVAL1": 202.5, "CRVAL2": 47.2, "CRPIX1": 10.0, "CRPIX2": 7.5}
MATRIX = {"CD1_1": -1e-3, "CD1_2": 2e-4, "CD2_1": 3e-4, "CD2_2": 1e-3}
SIP = {"CTYPE1": "RA---TAN-SIP", "CTYPE2": "DEC--TAN-SIP", "A_ORDER": 2, "B_ORDER": 2, "A_2_0": 1e-3, "B_1_1": -2e-3}


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16", "uint16", "int32", "uint32", "float32", "float64"])
def test_the_type_values_and_header_are_kept(gsure, dtype):
    array = (IMAGE / 3 + 10).astype(dtype)
    header = fits.Header([("OBJECT", "M 51"), ("HIERARCH ESO DET GAIN", 1.5, "e/ADU"), ("HISTORY", "flat-fielded")])
    fits.writeto("in.fits", array, header, checksum=True)
    Path("in.fits").write_bytes(
        Path("in.fits").read_bytes().replace(b"OBJECT  =", b"object  =")
    )  # against the standard
    restored(gsure, "in.fits", "out.fits")
    found, header = fits.getdata("out.fits", header=True, checksum=True)
    assert found.dtype.name == dtype and "CHECKSUM" not in header
    np.testing.assert_allclose(found, array, atol=1e-4)
    assert (header["OBJECT"], header.comments["ESO DET GAIN"], header["HISTORY"][0]) == (
        "M 51",
        "e/ADU",
        "flat-fielded",
    )


@pytest.mark.parametrize("suffix", ["fits", "fit", "fits.gz"])
def test_a_stamp_is_recognised_and_not_handed_on(gsure, suffix):
    fits.writeto(f"a.{suffix}", IMAGE)
    assert [restored(gsure, f"a.{suffix}", f"b.{suffix}")["status"] for _ in range(2)] == ["restored", "skipped"]
    restored(gsure, f"b.{suffix}", f"c.{suffix}")
    np.testing.assert_allclose(fits.getdata(f"c.{suffix}"), IMAGE, atol=1e-3)
    assert "--overwrite" in gsure("restore", f"a.{suffix}", "-o", f"c.{suffix}", "--method=bicubic", "--sigma=0.001")[2]


@pytest.mark.parametrize(
    ("dtype", "cards"),
    [
        ("float32", {}),
        ("int16", {"BLANK": -32768}),
        ("int16", {"BLANK": 32767, "BZERO": 32768}),
        ("int16", {"BLANK": 9999, "BSCALE": 0.25, "BZERO": -3.0}),
    ],
)
def test_gaps_are_filled_for_the_fit_and_come_back_as_they_were(gsure, register, dtype, cards):
    stored = np.full((2, 24, 32), 100, dtype)
    stored[0, 5:9, 3:20] = stored[1] = cards.get("BLANK", np.nan)
    hdu = fits.PrimaryHDU(stored)
    hdu.header.update(cards)
    hdu.writeto("in.fits")
    restored(gsure, "in.fits", "out.fits", *sharpen(register))
    if "BSCALE" in cards:
        np.testing.assert_allclose(fits.getdata("out.fits"), np.where(stored == 100, 22, np.nan), atol=0.5)
    else:
        found, header = fits.getdata("out.fits", header=True, do_not_scale_image_data=True)
        np.testing.assert_allclose(found, stored, atol=2)
        assert all(header[key] == value for key, value in cards.items())


def test_a_bright_star_keeps_its_flux_in_floats_with_nan_for_blanks(gsure, register):
    array = star(32000).astype(np.int16)
    array[0, 0] = -1
    fits.writeto("in.fits", array, fits.Header({"BLANK": -1, "DATAMAX": 32000}))
    restored(gsure, "in.fits", "out.fits", *sharpen(register))
    found, header = fits.getdata("out.fits", header=True)
    assert header["BITPIX"] == -32 and "BLANK" not in header and np.isnan(found[0, 0])
    assert np.nansum(found) == pytest.approx(array.sum(), rel=0.002)
    assert header["DATAMAX"] == pytest.approx(np.nanmax(found))


@pytest.mark.parametrize(
    ("cards", "key"),
    [
        (SKY | MATRIX, " "),
        (SKY | MATRIX | SIP, " "),
        (SKY | {"CDELT1": -1e-3, "CDELT2": 2e-3, "CROTA2": 20.0}, " "),
        (SKY | {"PC1_1": -1e-3, "PC1_2": 2e-4, "PC2_2": 1e-3, "PC3_1": 0.5, "CTYPE3": "FREQ", "CDELT3": 7.0}, " "),
        ({f"{name}B": value for name, value in (SKY | MATRIX).items()}, "B"),
    ],
)
@pytest.mark.parametrize("command", ["restore", "degrade"])
def test_the_wcs_follows_the_scale(gsure, cards, key, command):
    fits.writeto("in.fits", np.stack([IMAGE] * 2) if "CTYPE3" in cards else IMAGE, fits.Header(cards))
    options = ["--method", "bicubic"] if command == "restore" else []
    assert gsure(command, "in.fits", "-o", "out.fits", "--scale", 2, *options)[0] == 0

    def corners(path):
        header = fits.getheader(path)
        width, height = header["NAXIS1"] + 0.5, header["NAXIS2"] + 0.5
        points = np.array([[0.5, 0.5, 1], [width, 0.5, 2], [width, height, 2]])[:, : header["NAXIS"]]
        return WCS(header, key=key).all_pix2world(points, 1)

    assert fits.getdata("out.fits").shape[-1] == (64 if command == "restore" else 16)
    np.testing.assert_allclose(corners("out.fits"), corners("in.fits"), rtol=0, atol=1e-9)


def test_a_wcs_that_cannot_follow_the_scale_is_refused(gsure):
    fits.writeto("in.fits", IMAGE, fits.Header(SKY | {"CPDIS1": "Lookup"}))
    assert "CPDIS1" in refusal(gsure, "in.fits", "out.fits", "--scale", 2)


def test_images_are_restored_and_other_extensions_come_along(gsure):
    flags = (IMAGE > 100).astype(np.uint16) * 40000
    table = fits.BinTableHDU.from_columns(
        [fits.Column("flux", "E", array=[1.5, 2.5]), fits.Column("hits", "PJ()", array=[[1], [2, 3]])], name="STARS"
    )
    chips = [fits.ImageHDU(IMAGE, name="CCD1"), fits.CompImageHDU(IMAGE[:16].astype(np.int16), name="CCD2")]
    primary = fits.PrimaryHDU(header=fits.Header({"OBSERVER": "Ada"}))
    fits.HDUList(
        [primary, *chips, fits.ImageHDU(flags, name="DQ"), table, fits.ImageHDU(IMAGE[0], name="WAVE")]
    ).writeto("in.fits")
    record = restored(gsure, "in.fits", "out.fits", "--scale", 2)
    assert len(record["pages"]) == 2 and "not restored, so still describing the input: DQ, WAVE" in record["warnings"]
    with fits.open("out.fits") as found:
        found.verify("exception")
        assert [hdu.name for hdu in found] == ["PRIMARY", "CCD1", "CCD2", "DQ", "STARS", "WAVE"]
        assert (found[0].header["OBSERVER"], found[1].shape, found[2].shape) == ("Ada", (48, 64), (32, 64))
        assert found[2].data.mean() == pytest.approx(IMAGE[:16].mean(), abs=1)
        np.testing.assert_array_equal(found["DQ"].data, flags.repeat(2, 0).repeat(2, 1))
        np.testing.assert_array_equal(found["WAVE"].data, IMAGE[0])
        assert found["STARS"].data["flux"].tolist() == [1.5, 2.5] and found["STARS"].data["hits"][1].tolist() == [2, 3]


def test_a_cube_is_pages_unless_its_axes_say_channels(gsure):
    cube = np.moveaxis(pixels(np.uint8, 3), 2, 0)
    fits.writeto("in.fits", cube)
    assert len(restored(gsure, "in.fits", "out.fits")["pages"]) == 3
    assert "does not keep the FITS headers" in notes(gsure, "in.fits", "out.png", "--axes", "CYX")
    restored(gsure, "out.png", "back.fits")
    np.testing.assert_array_equal(fits.getdata("back.fits"), cube)


def test_a_psf_is_read_and_one_of_several_is_named(tmp_path):
    kernel, path = IMAGE[:5, :7], tmp_path / "k.fits"
    fits.writeto(path, kernel)
    np.testing.assert_array_equal(read_kernel(path)[..., 0], kernel)
    fits.append(path, kernel.T, fits.Header({"EXTNAME": "PSF"}))
    np.testing.assert_array_equal(resolve_kernel(f"{path}:PSF")[..., 0], kernel.T)
    with pytest.raises(InputError, match="PRIMARY, PSF; name one"):
        read_kernel(path)


@pytest.mark.parametrize("length", [4000, 8640 + 1000, 8640 + 4000])
def test_a_truncated_file_is_refused(gsure, length):
    fits.HDUList([fits.PrimaryHDU(IMAGE), fits.ImageHDU(IMAGE)]).writeto("in.fits")
    Path("in.fits").write_bytes(Path("in.fits").read_bytes()[:length])
    assert "cannot be read" in refusal(gsure, "in.fits", "out.fits")


def test_without_astropy_the_message_installs_it(gsure, monkeypatch):
    fits.writeto("in.fits", IMAGE)
    np.save("in.npy", IMAGE)
    monkeypatch.setitem(sys.modules, "astropy.io", None)
    for source, output in (("in.fits", "out.npy"), ("in.npy", "out.fits")):
        assert 'pip install "gsure-plugins[fits]"' in refusal(gsure, source, output)
