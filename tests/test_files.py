"""Image and kernel files as users save them."""

import struct
from pathlib import Path

import h5py
import imagecodecs
import numpy as np
import pytest
import tifffile
from file_helpers import COPY, notes, pixels, refusal, restored, sharpen, star
from PIL import Image, ImageCms, ImageOps, PngImagePlugin
from scipy.io import savemat

from gsure_plugins.errors import InputError
from gsure_plugins.io import Picture, Stack, read_kernel, read_picture, resolve_kernel, write_picture

KERNEL = np.array([[0, 1.5, 0, 0], [2, 4, 0.25, 1], [0, 1, 0, 0]])


@pytest.fixture
def copied(gsure):
    return lambda source, output, *options: restored(gsure, source, output, *options)["output"]


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_png_keeps_its_depth_and_channels(copied, tmp_path, dtype, channels):
    (tmp_path / "in.png").write_bytes(imagecodecs.png_encode(pixels(dtype, channels)))
    found = imagecodecs.png_decode((tmp_path / copied("in.png", "out.png")).read_bytes())
    np.testing.assert_array_equal(found, pixels(dtype, channels), strict=True)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.int16, np.float32, np.float64])
@pytest.mark.parametrize(
    ("channels", "options"),
    [
        (1, {}),
        (1, {"byteorder": ">", "compression": "zlib"}),
        (1, {"photometric": "miniswhite"}),
        (3, {"photometric": "rgb"}),
        (3, {"photometric": "rgb", "planarconfig": "separate"}),
        (4, {"photometric": "rgb", "extrasamples": ["unassalpha"]}),
        (6, {"photometric": "minisblack", "planarconfig": "contig"}),
        (6, {"photometric": "minisblack"}),
    ],
)
def test_tiff_keeps_its_type_and_layout(copied, dtype, channels, options):
    array = pixels(dtype, channels)
    array = np.moveaxis(array, 2, 0) if options.get("planarconfig") == "separate" else array
    tifffile.imwrite("in.tif", array, **options)
    found = tifffile.imread(copied("in.tif", "out.tif"))
    assert found.dtype == dtype
    np.testing.assert_allclose(found, array, atol=1e-3)


@pytest.mark.parametrize("layout", [(0, 1, 2), (2, 0, 1)])
def test_npy_keeps_its_units_and_layout(copied, layout):
    array = pixels(np.float64, 3).transpose(layout)
    np.save("in.npy", array)
    np.testing.assert_allclose(np.load(copied("in.npy", "out.npy")), array, atol=1e-3, strict=True)


def test_a_palette_is_looked_up(copied):
    image = Image.fromarray(pixels(np.uint8, 3)).quantize(32)
    for name in ("in.png", "in.tif"):
        image.save(name)
        np.testing.assert_array_equal(Image.open(copied(name, f"out-{name}")), image.convert("RGB"))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_exif_rotation_is_applied(tmp_path, orientation, suffix):
    image, path = Image.fromarray(pixels(np.uint8, 3)), tmp_path / f"in.{suffix}"
    image.getexif()[274] = orientation
    image.save(path, exif=image.getexif(), quality=100, subsampling=0) if suffix == "jpg" else image.save(
        path, exif=image.getexif()
    )
    np.testing.assert_allclose(read_picture(path).stacks[0].pixels, ImageOps.exif_transpose(image), atol=4)


@pytest.mark.parametrize("source", ["in.png", "in.jpg", "in.tif"])
@pytest.mark.parametrize("output", ["out.png", "out.jpg", "out.tif"])
def test_the_profile_is_kept_and_pixels_shrink_with_the_scale(copied, source, output):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.fromarray(pixels(np.uint8, 3)).save(source, icc_profile=profile, dpi=(300, 150))
    with Image.open(copied(source, output, "--scale", 2)) as found:
        assert found.size == (64, 48) and found.info["icc_profile"] == profile
        assert found.info["dpi"] == pytest.approx((600, 300), rel=1e-3)


def test_alpha_is_enlarged_and_not_restored(copied):
    array = pixels(np.uint8, 4)
    Image.fromarray(array).save("in.png")
    found = np.asarray(Image.open(copied("in.png", "out.png", "--scale", 2)))
    np.testing.assert_array_equal(found[..., 3], array[..., 3].repeat(2, 0).repeat(2, 1))


def test_what_lies_under_transparent_pixels_is_not_used(gsure):
    array, results = pixels(np.uint8, 4) | 1, []
    for hidden in (0, 255):
        array[:8] = hidden, hidden, hidden, 0
        Image.fromarray(array).save("in.png")
        gsure("restore", "in.png", "-o", f"{hidden}.png", "--kernel", "disk:2", "--option", "steps=2")
        results.append(np.asarray(Image.open(f"{hidden}.png"))[8:])
    np.testing.assert_array_equal(*results)


def test_a_hyperstack_is_restored_page_by_page_and_stays_calibrated(copied):
    stack = np.stack([np.moveaxis(pixels(np.uint16, 2), 2, 0) // n for n in (1, 2, 4)])
    metadata = {"axes": "ZCYX", "unit": "um", "spacing": 0.5}
    tifffile.imwrite("in.tif", stack, imagej=True, resolution=(10, 10), metadata=metadata)
    with tifffile.TiffFile(copied("in.tif", "out.tif", "--scale", 2)) as found:
        assert found.series[0].axes == "ZCYX" and found.pages.first.resolution == (20, 20)
        assert (found.imagej_metadata["unit"], found.imagej_metadata["spacing"]) == ("um", 0.5)
        np.testing.assert_allclose(found.asarray().mean((2, 3)), stack.mean((2, 3)), rtol=0.01)


def test_ome_pixel_size_is_kept(copied):
    metadata = {"axes": "YX", "PhysicalSizeX": 0.2, "PhysicalSizeY": 0.2}
    tifffile.imwrite("in.ome.tif", pixels(np.uint16, 1), metadata=metadata)
    with tifffile.TiffFile(copied("in.ome.tif", "out.tif", "--scale", 2)) as found:
        assert found.pages.first.get_resolution(tifffile.RESUNIT.MICROMETER) == pytest.approx((10, 10))


def test_pages_of_different_sizes_all_come_back(copied):
    pages = [Image.fromarray(pixels(np.uint8, 1)[:size]) for size in (24, 16, 24)]
    pages[0].save("in.tif", save_all=True, append_images=pages[1:])
    with tifffile.TiffFile(copied("in.tif", "out.tif")) as found:
        assert [page.shape for page in found.pages] == [(24, 32), (16, 32), (24, 32)]


@pytest.mark.parametrize(
    ("array", "output"),
    [
        (pixels(np.float32, 1), "out.png"),
        (pixels(np.uint16, 1), "out.jpg"),
        (pixels(np.uint8, 6), "out.png"),
        (np.zeros((5, 8, 8), np.uint8), "out.jpg"),
    ],
)
def test_a_format_that_would_lose_data_is_refused(gsure, tmp_path, array, output):
    tifffile.imwrite("in.tif", array, photometric="minisblack")
    status, _, errors = gsure("restore", "in.tif", "-o", output, *COPY)
    assert status == 2 and ".tif file" in errors and not (tmp_path / output).exists()


def test_an_oversized_file_is_refused_from_its_header(tmp_path):
    tifffile.imwrite(tmp_path / "huge.tif", shape=(20000, 20000), dtype=np.uint8)
    with pytest.raises(InputError, match="too large"):
        read_picture(tmp_path / "huge.tif")


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("k.npy", np.save),
        ("k.mat", lambda path, k: savemat(path, {"psf": k, "note": "measured", "size": 3})),
        ("k.tif", lambda path, k: tifffile.imwrite(path, k.astype(np.float32), photometric="minisblack")),
        ("k.png", lambda path, k: Image.fromarray((k * 8000).astype(np.uint16)).save(path)),
        ("rgba.png", lambda path, k: Image.fromarray((k * 60).astype(np.uint8)).convert("RGBA").save(path)),
        ("k.txt", np.savetxt),
    ],
)
def test_kernel_formats_agree(tmp_path, name, save):
    save(tmp_path / name, KERNEL)
    found = np.atleast_3d(read_kernel(tmp_path / name))
    np.testing.assert_allclose(found / found.max(), np.broadcast_to(KERNEL[..., None] / 4, found.shape))


@pytest.mark.parametrize(
    "text",
    [
        "0,1.5,0,0\n2,4,0.25,1\n0,1,0,0",
        "\ufeff0;1,5;0;0\r\n2;4;0,25;1\r\n0;1;0;0\r\n;;;\r\n",
        "0\t1,5\t0\t0\n2\t4\t2,5E-01\t1\n0\t1\t0\t0\n",
        'Measured PSF,,,\n\na,b,c,d\n0,"1,5",0,0\n2,4,"0,25",1\n0,1,0,0\n',
        "# comment\n,0,1.5,0,0,\n,2,4,0.25,1,\n,0,1,0,0,\n",
        "sep=;\n0;1.5;0;0\n2;4;0.25;1\n0;1;0;0",
        "0 1,5 0 0\n2 4 0,25 1\n0 1 0 0\n",
        "0,0 1,5 0,0 0,0\n2,0 4,0 0,25 1,0\n0,0 1,0 0,0 0,0\n",
    ],
)
def test_text_kernels_as_spreadsheets_save_them(tmp_path, text):
    (tmp_path / "k.csv").write_text(text, encoding="utf-8", newline="")
    np.testing.assert_array_equal(read_kernel(tmp_path / "k.csv"), KERNEL)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,2,1\n2,,2\n1,2,1", "line 2 has an empty cell"),
        ("1,2,1\n2,x,2\n1,2,1", "line 2: 'x'"),
        ("0,1,2\n1,2,1\n2,4,2\n1,2,1", "labels"),
        ("500;1,234;500\n500;2,468;500", "thousands"),
        ('0.5,"1,200"\n0.25,1', "thousands"),
        ("1,2,1\n#DIV/0!,4,2\n1,2,1", "line 2"),
        ("0,1,2,3,4\n.1,.2,.4,.2,.1\n.1,.2,.4,.2,.1", "labels"),
        ("", "no numbers"),
        ("0,-1,0,1\n-1,1,2,1\n0,2,4,2\n1,1,2,1", "row and column look like labels"),
        ("9;10;20;30\n0,5;1;2;1\n1;2;4;2\n1,5;1;2;1", "row and column look like labels"),
        ("x,value\n-2,0.1\n-1,0.2\n0,0.4\n1,0.2\n2,0.1", "column looks like labels"),
        ("-0.5 0 0.5\n1 2 1", "row looks like labels"),
        ("0.1,1\n0.4,3\n0.5,3\n0.9,1", "column looks like labels"),
        ("".join(f"{x},{y},0.5\n" for x in (-1, 0, 1) for y in (-1, 0, 1)), "x and y"),
        ("0,25\n0,5\n0,25", "line 3: '0,25' could be two numbers or have a decimal comma"),
        ("2,5E-01\n1\n2,5E-01", "decimal comma"),
    ],
)
def test_ambiguous_text_kernels_are_refused(tmp_path, text, cause):
    (tmp_path / "k.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_kernel(tmp_path / "k.csv")


@pytest.mark.parametrize(
    "kernel", [[[1, 2, 3], [2, 4, 2], [3, 2, 1]], [[1, 2, 3, 4]], [[0.5, 0.25], [0.25, 0]], np.eye(9)[:, :3], np.tri(5)]
)
def test_weights_that_merely_rise_are_not_taken_for_labels(tmp_path, kernel):
    np.savetxt(tmp_path / "k.csv", kernel, "%g", ",")
    np.testing.assert_array_equal(read_kernel(tmp_path / "k.csv"), kernel)


@pytest.mark.parametrize("version", ["7", "7.3"])
def test_a_matrix_in_a_mat_file_is_chosen_by_its_name(tmp_path, version):
    path, column = tmp_path / "k.mat", KERNEL[:, 1:2]
    if version == "7":
        cell = np.empty(2, object)
        cell[:] = KERNEL, column
        savemat(path, {"cell": cell, "optics": {"psf": 2 * KERNEL, "name": "lens"}})
    else:
        with h5py.File(path, "w", userblock_size=512) as file:
            links = [file.create_dataset(f"#refs#/{n}", data=k.T).ref for n, k in enumerate((KERNEL, column))]
            file.create_dataset("cell", data=[links], dtype=h5py.ref_dtype)
            file["optics/psf"], file["optics/name"] = 2 * KERNEL.T, np.arange(97, 101, dtype=np.uint16)
            file["optics/name"].attrs["MATLAB_class"] = np.bytes_("char")
    for name, expected in (("cell{1}", KERNEL), ("cell{2}", column), ("optics.psf", 2 * KERNEL)):
        np.testing.assert_array_equal(resolve_kernel(f"{path}:{name}"), expected, strict=True)
    for spec in (path, f"{path}:psf"):
        with pytest.raises(InputError, match=r"holds cell\{1\}, cell\{2\}, optics.psf; name one, as in .*k.mat:cell"):
            resolve_kernel(spec)


@pytest.mark.parametrize("shape", [(100, 48, 64), (40, 40, 90), (2, 3, 8, 8)])
def test_an_array_that_could_be_read_two_ways_asks_for_axes(gsure, shape):
    np.save("in.npy", np.zeros(shape, np.uint8))
    assert "--axes" in refusal(gsure, "in.npy", "out.npy")


@pytest.mark.parametrize(
    ("axes", "shape", "pages"),
    [("zyx", (7, 8, 6), 7), ("YXC", (7, 8, 6), 1), ("YXT", (7, 8, 3), 3), ("ZCYX", (2, 3, 8, 6), 2)],
)
def test_axes_say_what_is_enlarged_and_what_are_pages(gsure, axes, shape, pages):
    np.save("in.npy", np.random.default_rng(0).random(shape))
    record = restored(gsure, "in.npy", "out.npy", "--axes", axes, "--scale", 2)
    assert np.load("out.npy").shape == tuple(n * (1 + (a in "YX")) for n, a in zip(shape, axes.upper(), strict=True))
    assert len(record.get("pages", [0])) == pages
    restored(gsure, "in.npy", "out.tif", "--axes", axes, "--scale", 2)
    np.testing.assert_array_equal(
        *(read_picture(f"out.{s}", axes=axes.upper()).stacks[0].pages for s in ("npy", "tif"))
    )


@pytest.mark.parametrize(
    ("name", "save", "load"), [("tif", tifffile.imwrite, tifffile.imread), ("npy", np.save, np.load)]
)
@pytest.mark.parametrize("dtype", [np.uint16, np.int16])
def test_a_result_that_outgrows_its_integers_is_written_as_floats(gsure, register, name, save, load, dtype):
    stack = np.stack([star(peak * np.iinfo(dtype).max) for peak in (0.1, 0.1, 0.95, 0.1, 0.1)]).astype(dtype)
    save(f"in.{name}", stack)
    save(f"faint.{name}", stack[0])
    options = sharpen(register)
    assert "written as float32" in notes(gsure, f"in.{name}", f"out.{name}", *options)
    found = load(f"out.{name}")
    assert found.dtype == np.float32 and found.max() > 1.3 * np.iinfo(dtype).max
    assert found[2].sum() == pytest.approx(stack[2].sum(), rel=0.002)
    assert restored(gsure, f"faint.{name}", f"kept.{name}", *options)["dtype"] == load(f"kept.{name}").dtype == dtype


@pytest.mark.parametrize(
    ("output", "options", "profile"),
    [("out.png", (), None), ("out.tif", ("--dtype", "uint16"), None), ("out.tif", (), b"icc")],
)
def test_peaks_that_must_be_cut_off_are_named(gsure, register, output, options, profile):
    tifffile.imwrite("in.tif", star().astype(np.uint16), iccprofile=profile)
    assert "peaks are cut off" in notes(gsure, "in.tif", output, *sharpen(register), *options)
    assert read_picture(output).stacks[0].pixels.max() == 65535


@pytest.mark.parametrize(
    ("given", "dtype", "gain"),
    [
        (pixels(np.uint16, 1), "float32", 1),
        (pixels(np.uint16, 1), "int32", 1),
        (pixels(np.uint16, 3), "uint8", 1 / 257),
        (pixels(np.uint8, 3), "uint16", 257),
        (pixels(np.uint8, 1) / 255, "uint8", 255),
        (pixels(np.float32, 1), "int16", 1),
    ],
)
def test_dtype_keeps_the_values_or_else_the_look(gsure, given, dtype, gain):
    np.save("in.npy", given)
    assert ("multiplied" in notes(gsure, "in.npy", "out.tif", "--dtype", dtype)) == (gain != 1)
    assert tifffile.imread("out.tif").dtype == dtype
    np.testing.assert_allclose(tifffile.imread("out.tif"), given.astype(float) * gain, atol=0.51)


@pytest.mark.parametrize(
    ("given", "output", "options"),
    [
        (pixels(np.uint8, 1) * 4e-9, "out.png", ()),
        (pixels(np.uint8, 1) / 255 * 1.4 - 0.3, "out.png", ()),
        (np.random.default_rng(0).uniform(-0.3, 1.1, (24, 32)), "out.jpg", ()),
        (np.where(np.eye(8), np.nan, 0.5), "out.png", ()),
        (pixels(np.uint8, 1), "out.png", ("--dtype", "float32")),
        (pixels(np.uint16, 1), "out.tif", ("--dtype", "int16")),
        (pixels(np.uint8, 1) * 4e-9, "out.tif", ("--dtype", "uint16")),
    ],
)
def test_values_that_the_output_cannot_hold_are_refused(gsure, given, output, options):
    np.save("in.npy", given)
    assert "cannot hold" in refusal(gsure, "in.npy", output, *options)


def test_floats_that_only_noise_takes_beyond_their_range_become_a_png(gsure):
    given = pixels(np.uint8, 3) / 255 + np.random.default_rng(0).normal(0, 0.05, (24, 32, 3))
    np.save("in.npy", given)
    restored(gsure, "in.npy", "out.png")
    np.testing.assert_allclose(read_picture("out.png").stacks[0].pixels / 65535, given.clip(0, 1), atol=1e-4)


def test_png_keeps_its_colour_space_and_texts_but_no_earlier_stamp(gsure):
    chunks = {b"gAMA": struct.pack(">I", 55000), b"cHRM": bytes(range(32)), b"cICP": bytes([9, 16, 0, 1])}
    chunks |= {b"sRGB": b"\0", b"tEXt": b"Author\0Ada"}
    info = PngImagePlugin.PngInfo()
    for kind, body in chunks.items():
        info.add(kind, body)
    Image.fromarray(pixels(np.uint8, 3)).save("in.png", pnginfo=info)
    restored(gsure, "in.png", "once.png")
    restored(gsure, "once.png", "twice.png")
    contents = Path("twice.png").read_bytes()
    assert all(0 < contents.find(kind + body) < contents.find(b"IDAT") for kind, body in chunks.items())
    assert contents.count(b"gsure-plugins") == 1
    assert "does not keep PNG's colour space" in notes(gsure, "in.png", "out.tif")


@pytest.mark.parametrize(("unit", "metres"), [("nm", 1e-9), ("mm", 1e-3), ("\\u00B5m", 1e-6), ("km", None)])
def test_any_unit_of_length_goes_into_a_png_or_is_named(gsure, unit, metres):
    tifffile.imwrite("in.tif", pixels(np.uint8, 1), imagej=True, resolution=(0.25, 0.5), metadata={"unit": unit})
    assert ("cannot hold this pixel size" in notes(gsure, "in.tif", "out.png", "--scale", 2)) == (metres is None)
    assert Image.open("out.png").info.get("dpi") == (metres and pytest.approx((0.0127 / metres, 0.0254 / metres)))


@pytest.mark.parametrize("resolution", [{}, {282: 240, 283: 240, 296: 2}])
def test_a_jpeg_has_the_resolution_that_it_had(gsure, resolution):
    exif = Image.Exif()
    exif.update({271: "a camera", **resolution})
    Image.fromarray(pixels(np.uint8, 3)).save("in.jpg", exif=exif)
    assert "EXIF" in notes(gsure, "in.jpg", "out.jpg")
    assert Image.open("out.jpg").info.get("dpi") == ((240, 240) if resolution else None)


@pytest.mark.parametrize("source", ["png", "tif", "ome.tif", "npy", "fits"])
@pytest.mark.parametrize("output", ["png", "tif", "ome.tif", "npy", "fits"])
def test_any_format_is_enlarged_into_any_other(gsure, source, output):
    write_picture(f"in.{source}", Picture([Stack(pixels(np.uint16, 1), "YX")]))
    restored(gsure, f"in.{source}", f"out.{output}", "--scale", 2)
    found = read_picture(f"out.{output}").stacks[0].pixels
    assert found.shape == (48, 64) and found.mean() == pytest.approx(pixels(np.uint16, 1).mean(), rel=0.01)


def test_axes_apply_only_where_a_file_has_no_labels(gsure):
    tifffile.imwrite("plain.tif", pixels(np.uint8, 6), photometric="minisblack", metadata=None)
    assert "pages" not in restored(gsure, "plain.tif", "out.tif", "--axes", "YXC")
    np.testing.assert_array_equal(tifffile.imread("out.tif"), pixels(np.uint8, 6))
    assert "its own axes, YXS" in notes(gsure, "out.tif", "again.tif", "--axes", "ZYX")


def test_degrading_saturates_as_a_sensor_does_without_a_warning(gsure):
    tifffile.imwrite("white.tif", np.full((16, 16), 65000, np.uint16))
    assert gsure("degrade", "white.tif", "-o", "noisy.tif", "--sigma", 0.1) == (0, "", "")
    noisy = tifffile.imread("noisy.tif")
    assert noisy.dtype == np.uint16 and noisy.max() == 65535
