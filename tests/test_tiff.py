"""A TIFF looks the same and measures the same after its restoration."""

import struct
from pathlib import Path

import numpy as np
import pytest
import tifffile
from file_helpers import notes, pixels, refusal, restored, sharpen, star
from PIL import Image, ImageOps

from gsure_plugins.io import read_picture

GREY, RGB = pixels(np.uint16, 1), pixels(np.uint8, 3)


def by_hand(path, shape, bits, photometric, samples, extra=()):
    """One strip of 32-bit tags, for what tifffile does not write."""
    tags = {
        256: [shape[1]],
        257: [shape[0]],
        258: [bits],
        262: [photometric],
        273: [8],
        279: [len(samples)],
        **dict(extra),
    }
    samples += bytes(len(samples) % 2)
    values, entries = b"", b""
    for code, numbers in sorted(tags.items()):
        packed = struct.pack(f"<{len(numbers)}H", *numbers)
        place = packed.ljust(4, b"\0") if len(packed) <= 4 else struct.pack("<I", 8 + len(samples) + len(values))
        entries, values = entries + struct.pack("<HHI", code, 3, len(numbers)) + place, values + packed
    header = b"II*\0" + struct.pack("<I", 8 + len(samples) + len(values))
    Path(path).write_bytes(header + samples + values + struct.pack("<H", len(tags)) + entries + bytes(4))


def packed(levels, bits):
    return np.packbits((levels[..., None] >> np.arange(bits)[::-1]) & 1).tobytes()


def ome_of(path):
    with tifffile.TiffFile(path) as file:
        return tifffile.xml2dict(file.ome_metadata)["OME"]


@pytest.mark.parametrize("scale", [1, 2])
def test_lab_stays_lab_and_becomes_srgb_in_a_png(gsure, scale):
    ramp = np.linspace(-30, 30, 32).astype(np.int8).view(np.uint8)  # through grey, where a and b wrap around
    lab = np.stack(np.broadcast_arrays(np.full((24, 1), 150, np.uint8), ramp, ramp[::-1]), 2)
    tifffile.imwrite("in.tif", lab, photometric="cielab")
    look = np.asarray(Image.open("in.tif").convert("RGB")).repeat(scale, 0).repeat(scale, 1)
    for output, mode in (("out.tif", "LAB"), ("out.png", "RGB")):
        restored(gsure, "in.tif", output, "--scale", scale)
        assert Image.open(output).mode == mode
        np.testing.assert_allclose(np.asarray(Image.open(output).convert("RGB"), int), look, atol=6 * (scale - 1))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_ycbcr_keeps_its_colours(tmp_path, orientation):
    image = Image.fromarray(RGB)
    image.getexif()[274] = orientation
    tags = [(274, "H", 1, orientation)]
    tifffile.imwrite(tmp_path / "in.tif", np.asarray(image.convert("YCbCr")), photometric="ycbcr", extratags=tags)
    found = read_picture(tmp_path / "in.tif").stacks[0].pixels
    np.testing.assert_allclose(found.astype(int), ImageOps.exif_transpose(image), atol=4)


@pytest.mark.parametrize("compression", [None, "jpeg"])
def test_subsampled_ycbcr_is_restored(gsure, compression):
    colour = np.full((16, 16, 3), (200, 90, 30), np.uint8)
    if compression:
        tifffile.imwrite("in.tif", colour, photometric="rgb", compression="jpeg", subsampling=(2, 2))
    else:
        luma, blue, red = Image.fromarray(colour).convert("YCbCr").getpixel((0, 0))
        by_hand("in.tif", (16, 16), 8, 6, bytes([luma] * 4 + [blue, red]) * 64, {277: [3], 530: [2, 2]})
    restored(gsure, "in.tif", "out.tif")
    np.testing.assert_allclose(np.asarray(Image.open("out.tif").convert("RGB"), int), colour, atol=3)


@pytest.mark.parametrize("bits", [1, 2, 4, 12])
def test_samples_of_few_bits_keep_their_brightness(gsure, bits):
    levels = GREY >> (16 - bits)
    by_hand("in.tif", levels.shape, bits, 1, packed(levels, bits))
    assert "multiplied" in notes(gsure, "in.tif", "out.tif")
    found = tifffile.imread("out.tif")
    np.testing.assert_allclose(found / np.iinfo(found.dtype).max, levels / (2**bits - 1), atol=1e-4)


def test_a_one_bit_palette_is_looked_up(gsure):
    levels, colours = GREY >> 15, np.array([[200, 10, 10], [0, 90, 250]])
    by_hand("in.tif", levels.shape, 1, 3, packed(levels, 1), {320: (colours.T * 257).ravel().tolist()})
    restored(gsure, "in.tif", "out.tif")
    np.testing.assert_array_equal(tifffile.imread("out.tif"), colours[levels])


@pytest.mark.parametrize(
    ("photometric", "extras"),
    [("rgb", (0,)), ("rgb", (1,)), ("rgb", (2, 0)), ("minisblack", (0, 0)), ("separated", ()), ("separated", (2,))],
)
@pytest.mark.parametrize("planar", [False, True])
def test_channels_keep_their_meaning(gsure, photometric, extras, planar):
    array = pixels(np.uint16, {"rgb": 3, "minisblack": 1, "separated": 4}[photometric] + len(extras))
    array = np.minimum(array, array[..., -1:]) if 1 in extras else array
    array = np.moveaxis(array, 2, 0) if planar else array
    layout = "separate" if planar else "contig"
    tifffile.imwrite("in.tif", array, photometric=photometric, extrasamples=extras or None, planarconfig=layout)
    restored(gsure, "in.tif", "out.tif")
    with tifffile.TiffFile("out.tif") as found:
        assert (found.pages.first.photometric.name.lower(), found.pages.first.extrasamples) == (photometric, extras)
        np.testing.assert_array_equal(found.asarray(), array)


def test_premultiplied_colour_is_straight_in_a_png(gsure):
    tifffile.imwrite("in.tif", np.full((8, 8, 4), (40, 20, 10, 51), np.uint8), photometric="rgb", extrasamples=[1])
    restored(gsure, "in.tif", "out.png")
    assert Image.open("out.png").getpixel((3, 3)) == (200, 100, 50, 51)


@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True},
        {"imagej": True, "truncate": True},
        {"ome": True},
        {},
        {"metadata": None, "compression": "zlib"},
    ],
)
def test_a_truncated_stack_is_refused(gsure, options):
    tifffile.imwrite("whole.tif", np.stack([GREY] * 6), **options)
    contents = Path("whole.tif").read_bytes()
    for share in (0.3, 0.6):
        Path("in.tif").write_bytes(contents[: int(share * len(contents))])
        assert "cannot be read" in refusal(gsure, "in.tif", "out.tif")


def test_a_truncated_jpeg_page_is_refused(gsure):
    tifffile.imwrite("in.tif", RGB, compression="jpeg")
    Path("in.tif").write_bytes(Path("in.tif").read_bytes()[:-100])
    assert "cut off" in refusal(gsure, "in.tif", "out.tif")


def test_each_page_keeps_its_resolution_orientation_and_name(gsure):
    with tifffile.TiffWriter("in.tif") as writer:
        for number, (dpi, orientation) in enumerate([(100, 1), (100, 1), (300, 1), (300, 6)]):
            tags = [(274, "H", 1, orientation), (285, "s", 0, f"página {number}".encode()), (65000, "s", 0, "private")]
            writer.write(GREY, resolution=(dpi, 50), metadata=None, extratags=tags, description=f"scan {number}")
    assert "tag 65000" in notes(gsure, "in.tif", "out.tif", "--scale", 2)
    with tifffile.TiffFile("out.tif") as found:
        assert [page.resolution for page in found.pages] == [(200, 100), (200, 100), (600, 100), (100, 600)]
        assert [page.shape for page in found.pages] == [(48, 64)] * 3 + [(64, 48)]
        names = [(page.tags[285].value, page.description) for page in found.pages]
        assert names == [(f"página {number}", f"scan {number}") for number in range(4)]


@pytest.mark.parametrize("raster", [1, 2])
@pytest.mark.parametrize("byteorder", "<>")
def test_a_geotiff_covers_the_same_ground_and_keeps_its_gaps(gsure, raster, byteorder):
    keys, array = (1, 1, 0, 2, 1025, 0, 1, raster, 3072, 0, 1, 32633), GREY.copy()
    array[:6] = 0
    matrix = np.array([[30.0, 4, 0, 500], [3, -30, 0, 900], [0, 0, 0, 0], [0, 0, 0, 1]])
    tags = [(33550, "d", 3, (30, 20, 0)), (33922, "d", 6, (2, 3, 0, 500, 900, 0)), (34264, "d", 16, matrix.ravel())]
    tifffile.imwrite(
        "in.tif", array, byteorder=byteorder, extratags=[*tags, (34735, "H", 12, keys), (42113, "s", 0, "0")]
    )
    restored(gsure, "in.tif", "out.tif", "--scale", 2)

    def corners(path):
        with tifffile.TiffFile(path) as file:
            tags, (height, width) = file.pages.first.tags, file.pages.first.shape
            assert tags[34735].value == keys and tags[42113].value == "0"
            points, tie = np.array([[0, 0], [width, height]]) - (raster - 1) / 2, tags[33922].value
            matrix = np.reshape(tags[34264].value, (4, 4))
            return (points - tie[:2]) * tags[33550].value[:2] + tie[3:5], points @ matrix[:2, :2].T + matrix[:2, 3]

    np.testing.assert_allclose(corners("out.tif"), corners("in.tif"))
    np.testing.assert_array_equal(tifffile.imread("out.tif") == 0, (array == 0).repeat(2, 0).repeat(2, 1))


def test_imagej_keeps_its_luts_labels_origin_and_calibration(gsure):
    luts = [np.arange(768, dtype=np.uint8).reshape(3, 256) // n for n in (1, 2)]
    kept = {"Labels": list("αβγδ"), "Ranges": (0.0, 900.0, 5.0, 800.0), "Info": "µ = 1", "mode": "composite"}
    kept |= {"cf": 0, "c0": -10, "c1": 0.5, "vunit": "photons", "finterval": 2.5}
    metadata = kept | {"axes": "TCYX", "LUTs": luts, "xorigin": 4, "unit": "Xm", "ROI": b"Iout" + bytes(60)}
    tifffile.imwrite("in.tif", np.stack([[GREY] * 2] * 2), imagej=True, resolution=(5, 5), metadata=metadata)
    Path("in.tif").write_bytes(Path("in.tif").read_bytes().replace(b"unit=Xm", "unit=µm".encode("latin-1")))
    assert "selections" in notes(gsure, "in.tif", "out.tif", "--scale", 2)
    with tifffile.TiffFile("out.tif") as found:
        assert found.imagej_metadata.items() >= (kept | {"xorigin": 8, "unit": "\\u00B5m"}).items()
        assert found.pages.first.resolution == (10, 10) and found.series[0].axes == "TCYX"
        np.testing.assert_array_equal(found.imagej_metadata["LUTs"], luts)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_imagej_keeps_the_tint_of_one_channel(gsure, dtype):
    colormap = np.arange(768, dtype=np.uint16).reshape(3, 256) * 80
    tifffile.imwrite("in.tif", pixels(dtype, 1), imagej=True, colormap=colormap)
    restored(gsure, "in.tif", "out.tif")
    with tifffile.TiffFile("out.tif") as found:
        np.testing.assert_array_equal(found.pages.first.colormap, colormap)
        np.testing.assert_array_equal(found.asarray(), pixels(dtype, 1))


def test_imagejs_calibration_is_applied_to_floats_for_which_it_ignores_one(gsure, register):
    tifffile.imwrite(
        "in.tif", star(sky=20000, peak=60000).astype(np.uint16), imagej=True, metadata={"cf": 0, "c0": -10, "c1": 0.5}
    )
    restored(gsure, "in.tif", "out.tif", *sharpen(register))
    with tifffile.TiffFile("out.tif") as found:
        assert "cf" not in found.imagej_metadata and found.asarray()[0, 0] == pytest.approx(9990, abs=1)


@pytest.mark.parametrize("unit", ["Å", "pm", "in", "pixel"])
def test_each_ome_image_keeps_its_own_description(gsure, unit):
    with tifffile.TiffWriter("in.ome.tif") as writer:
        for size in (1, 3):
            sizes = {"PhysicalSizeX": size, "PhysicalSizeXUnit": unit, "PhysicalSizeY": 2, "PhysicalSizeYUnit": unit}
            metadata = {
                "axes": "CZYX",
                "Name": f"<{size}> é",
                "PhysicalSizeZ": 0.7,
                "Channel": {"Name": ["DAPI", "GFP"]},
            }
            writer.write(np.array([[GREY // size, GREY // 4], [GREY // 5, GREY // 6]]), metadata=metadata | sizes)
    restored(gsure, "in.ome.tif", "out.ome.tif", "--scale", 2, "--dtype", "float32")
    for index, (size, image) in enumerate(zip((1, 3), ome_of("out.ome.tif")["Image"], strict=True)):
        found = image["Pixels"]
        assert [found[f"PhysicalSize{key}"] for key in ("X", "Y", "Z", "XUnit")] == [size / 2, 1, 0.7, unit]
        assert [channel["Name"] for channel in found["Channel"]] == ["DAPI", "GFP"] and found["Type"] == "float"
        assert image["Name"] == f"<{size}> é"
        means = (tifffile.imread(name, series=index).mean((2, 3)) for name in ("out.ome.tif", "in.ome.tif"))
        np.testing.assert_allclose(*means, rtol=0.01)


@pytest.mark.parametrize("holder", ["each", "0.ome.tif", "set.companion.ome", "gone.ome"])
def test_each_file_of_an_ome_set_is_restored_on_its_own(gsure, holder):
    def xml(number, body):
        return f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:{number}">{body}</OME>'

    whole = (
        '<Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYCZT" Type="uint16" SizeX="32" SizeY="24" '
        'SizeC="2" SizeZ="3" SizeT="1" PhysicalSizeX="0.5" PhysicalSizeY="0.5"><Channel ID="Channel:0" Name="red"/>'
        '<Channel ID="Channel:1" Name="green"/>'
        + "".join(
            f'<TiffData FirstC="{c}" FirstZ="{z}" IFD="{z}"><UUID FileName="{c}.ome.tif">urn:uuid:{c}</UUID></TiffData>'
            for c in range(2)
            for z in range(3)
        )
        + "".join(f'<Plane TheC="{c}" TheZ="0" TheT="0" ExposureTime="{c + 5}"/>' for c in range(2))
        + "</Pixels></Image>"
    )
    Path("set.companion.ome").write_text(xml(9, whole))
    stacks = [np.stack([GREY // (1 + z + 3 * c) for z in range(3)]) for c in range(2)]
    for c, stack in enumerate(stacks):
        body = whole if holder in ("each", f"{c}.ome.tif") else f'<BinaryOnly MetadataFile="{holder}" UUID="x"/>'
        tifffile.imwrite(f"{c}.ome.tif", stack, photometric="minisblack", description=xml(c, body), metadata=None)
    said = notes(gsure, "1.ome.tif", "out/1.ome.tif")
    np.testing.assert_array_equal(tifffile.imread("out/1.ome.tif"), stacks[1])
    if holder == "gone.ome":
        assert "gone.ome, which is missing" in said
    else:
        found = ome_of("out/1.ome.tif")["Image"]["Pixels"]
        assert (found["Channel"]["Name"], found["SizeC"], found["SizeZ"]) == ("green", 1, 3)
        assert (found["Plane"]["TheC"], found["Plane"]["ExposureTime"], found["PhysicalSizeX"]) == (0, 6, 0.5)


def test_an_aborted_acquisition_keeps_the_planes_that_it_has(gsure):
    description = tifffile.OmeXml()
    description.addimage(np.uint16, (2, 3, 24, 32), (6, 1, 1, 24, 32, 1), axes="TZYX")
    stack, xml = np.stack([GREY // n for n in range(1, 6)]), description.tostring().replace('Count="6"', 'Count="5"')
    tifffile.imwrite("in.ome.tif", stack, description=xml, metadata=None)
    assert "no whole stack" in notes(gsure, "in.ome.tif", "out.ome.tif")
    np.testing.assert_array_equal(tifffile.imread("out.ome.tif"), stack)


def test_an_output_named_ome_is_ome(gsure):
    metadata = {"axes": "ZYX", "unit": "nm", "spacing": 300}
    tifffile.imwrite("in.tif", np.stack([GREY] * 2), imagej=True, resolution=(0.01, 0.01), metadata=metadata)
    restored(gsure, "in.tif", "out.ome.tif", "--scale", 2)
    found = ome_of("out.ome.tif")["Image"]["Pixels"]
    assert [found[key] for key in ("PhysicalSizeX", "PhysicalSizeZ", "SizeZ")] == pytest.approx([0.05, 0.3, 2])
    Image.fromarray(RGB).save("in.png")
    restored(gsure, "in.png", "colour.ome.tiff")
    assert ome_of("colour.ome.tiff")["Image"]["Pixels"]["SizeC"] == 3
