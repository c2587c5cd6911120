"""Image and kernel files as users save them. The bicubic method at scale 1 changes no pixel, which tests the rest."""

import imagecodecs
import numpy as np
import pytest
import tifffile
from helpers import photo
from PIL import Image, ImageCms, ImageOps
from scipy.io import savemat

from gsure_plugins.errors import InputError
from gsure_plugins.io import read_kernel, read_picture

COPY = ("--method", "bicubic", "--sigma", "0.001")
KERNEL = np.array([[0, 1.5, 0, 0], [2, 4, 0.25, 1], [0, 1, 0, 0]])


def pixels(dtype, channels):
    x = photo(24, 32, channels) * np.linspace(1, 0.5, channels)
    x = x[..., 0] if channels == 1 else x
    return (x * 300 - 20 if np.dtype(dtype).kind == "f" else x * np.iinfo(dtype).max).astype(dtype, order="C")


@pytest.fixture
def copied(gsure):
    def run(source, output, *options):
        status, _, errors = gsure("restore", source, "-o", output, *COPY, *options)
        assert status == 0, errors
        return output

    return run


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
    ],
)
def test_ambiguous_text_kernels_are_refused(tmp_path, text, cause):
    (tmp_path / "k.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_kernel(tmp_path / "k.csv")
