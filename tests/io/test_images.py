import struct
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms, ImageOps

from lpdip.io import Metadata, imread, imwrite, read_mosaic, read_picture, tiff, write_picture
from lpdip.io.fits import frame_type

pytest.importorskip("imagecodecs")

SHAPES = {"grey": (5, 7), "grey+alpha": (5, 7, 2), "rgb": (5, 7, 3), "rgba": (5, 7, 4)}
CAMERA = {
    "Make": "Acme",
    "Artist": "Zoë Ōta",
    "ISOSpeedRatings": 3200,
    "ExposureTime": 0.004,
    "ExposureBiasValue": -0.5,
    "LensModel": "50 mm",
}


def noise(shape, dtype=np.uint16):
    rng = np.random.default_rng(0)
    if np.dtype(dtype).kind == "f":
        return rng.normal(0, 1000, shape).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def handmade_png(width, height, rows):
    header = struct.pack(">IIBBBBB", width, height, 16, 2, 0, 0, 0)
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + chunks


@pytest.mark.parametrize(
    ("suffix", "shape", "dtype"),
    [
        *((".png", shape, dtype) for shape in SHAPES.values() for dtype in ("u1", "u2")),
        *((".tif", shape, "u2") for shape in (*SHAPES.values(), (3, 5, 7), (2, 5, 7, 3), (1, 1))),
        *(
            (suffix, (5, 7, 3), t)
            for suffix in (".TIFF", ".NPY", ".fits")
            for t in ("i2", "f4", "f8")
        ),
        *(
            (".tif", shape, "u1")
            for shape in ((5, 7, 1), (1, 5, 7), (5, 1), (2, 3, 3, 5), (1, 1, 3))
        ),
        *((".ome.tif", (3, 5, 7), dtype) for dtype in ("f2", "i8", "i1")),
        (".pgm", (5, 7), "u2"),
        (".ppm", (5, 7, 3), "u2"),
        (".webp", (5, 7, 4), "u1"),
        (".fits.gz", (5, 7), "u2"),
        (".npy", (9,), "f8"),
    ],
)
def test_no_bit_is_lost(tmp_path, suffix, shape, dtype):
    image = noise(shape, dtype)
    imwrite(tmp_path / f"a é{suffix}", image[::-1])
    np.testing.assert_array_equal(imread(tmp_path / f"a é{suffix}"), image[::-1], strict=True)
    assert len(list(tmp_path.iterdir())) == 1


def test_16_bit_colour_is_read_from_files_that_we_did_not_write(tmp_path):
    image = noise((2, 3, 3))
    rows = [row.astype(">u2").tobytes() for row in image]
    (tmp_path / "a.png").write_bytes(handmade_png(3, 2, b"\0" + b"\0".join(rows)))
    (tmp_path / "a.ppm").write_bytes(b"P6\n# a comment\n3 2\n65535\n" + b"".join(rows))
    planes = np.moveaxis(image, -1, 0)
    options = {"photometric": "rgb", "planarconfig": "separate", "compression": "lzw"}
    tifffile.imwrite(tmp_path / "a.tif", planes, byteorder=">", **options)
    for name in ("a.png", "a.ppm", "a.tif"):
        np.testing.assert_array_equal(imread(tmp_path / name), image, strict=True)


def test_a_12_bit_pgm_keeps_its_counts(tmp_path):
    (tmp_path / "a.pgm").write_bytes(b"P5 2 1 4095\n\x0f\xff\x00\x01")
    picture = read_picture(tmp_path / "a.pgm")
    assert picture.pixels.tolist() == [[4095, 1]] and picture.white == 4095


@pytest.mark.parametrize(("name", "scale"), [("a.png", 1), ("a.tif", 256)])
def test_a_palette_is_expanded(tmp_path, name, scale):
    image = Image.fromarray(noise((5, 7, 3), "u1")).quantize(8)
    image.save(tmp_path / name)
    np.testing.assert_array_equal(imread(tmp_path / name) // scale, image.convert("RGB"))


def test_a_stack_saved_a_page_at_a_time_is_one_stack(tmp_path):
    stack = noise((4, 5, 7))
    for page in stack:
        tifffile.imwrite(tmp_path / "a.tif", page, append=True)
    np.testing.assert_array_equal(imread(tmp_path / "a.tif"), stack)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_images_are_read_upright(tmp_path, suffix, orientation):
    path, exif = tmp_path / f"a{suffix}", Image.Exif()
    exif[274] = orientation
    Image.fromarray(noise((5, 7, 3), "u1")).save(path, exif=exif)
    with Image.open(path) as image:
        np.testing.assert_array_equal(imread(path), ImageOps.exif_transpose(image))


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
def test_metadata_is_written_where_other_programs_look(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    imwrite(path, noise((5, 7, 3), "u1"), metadata=Metadata(CAMERA, profile, orientation=6))
    with Image.open(path) as image:
        assert image.size == (5, 7) and image.info["icc_profile"] == profile
        assert image.getexif()[271] == "Acme" and image.getexif().get(274, 1) == 1
        assert image.getexif().get_ifd(0x8769)[34855] == 3200
    assert read_picture(path).metadata.exif == CAMERA


def test_location_is_not_carried_over(tmp_path):
    exif = Image.Exif()
    exif[271], exif[0x8825] = "Acme", {1: "N"}
    Image.new("RGB", (4, 4)).save(tmp_path / "a.jpg", exif=exif)
    write_picture(tmp_path / "b.jpg", read_picture(tmp_path / "a.jpg"))
    with Image.open(tmp_path / "b.jpg") as image:
        assert 271 in image.getexif() and 0x8825 not in image.getexif()


@pytest.mark.parametrize(
    ("white", "stored"), [(1, [0, 13107, 65535]), (255, [0, 51, 255]), (65535, [0, 13107, 65535])]
)
def test_overshoot_at_an_edge_does_not_wrap_around(tmp_path, white, stored):
    imwrite(tmp_path / "a.png", np.array([[-0.01, 0.2, 1.01]]) * white)
    assert imread(tmp_path / "a.png").tolist() == [stored]


@pytest.mark.parametrize(("white", "top"), [(1, 65535), (255, 255)])
@pytest.mark.parametrize("side", [12, 300])
def test_a_bright_pixel_does_not_change_white(tmp_path, white, top, side):
    image = np.full((side, side), 0.2 * white)
    image[1, 1] = 1e6
    with pytest.warns(UserWarning, match=f"taken to be {white}, and 1 value"):
        imwrite(tmp_path / "a.png", image)
    assert np.unique(imread(tmp_path / "a.png")).tolist() == [top // 5, top]


def test_spots_on_an_empty_ground_are_not_outliers(tmp_path):
    imwrite(tmp_path / "a.png", np.pad([[200.0]], 20))
    assert imread(tmp_path / "a.png").max() == 200


@pytest.mark.parametrize(
    "suffix", [".png", ".tif", ".jpg", ".webp", ".ppm", ".npy", ".fits", ".fit.gz"]
)
def test_a_full_disk_leaves_no_file(tmp_path, suffix):
    resource = pytest.importorskip("resource")
    path, image = tmp_path / f"a{suffix}", noise((48, 60, 3), "u1")  # whole blocks of FITS
    imwrite(path, image)
    size, limits = path.stat().st_size, resource.getrlimit(resource.RLIMIT_FSIZE)
    path.unlink()
    for room in (100, size // 2, size - 300, size - 1):
        with pytest.raises(OSError, match="too large"):
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
            try:
                imwrite(path, image)
            finally:
                resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert not list(tmp_path.iterdir())


def test_further_arrays_in_an_npy_file_are_mentioned(tmp_path):
    with open(tmp_path / "a.npy", "wb") as file:
        np.save(file, np.eye(2))
        np.save(file, np.eye(3))
    with pytest.warns(UserWarning, match="several arrays"):
        assert imread(tmp_path / "a.npy").shape == (2, 2)


def test_heavy_clipping_warns_and_impossible_values_are_refused(tmp_path):
    with pytest.warns(UserWarning, match="50% of the values were clipped"):
        imwrite(tmp_path / "a.png", [[-0.5, 0.5]])
    with pytest.raises(ValueError, match="exceed 16 bits"):
        imwrite(tmp_path / "a.png", [[0, 1e6]])
    with pytest.raises(ValueError, match=r"nan at \(0, 1\)"):
        imwrite(tmp_path / "a.png", [[0, np.nan]])
    with pytest.raises(ValueError, match="cannot hold 3-D"):
        imwrite(tmp_path / "a.png", noise((5, 6, 7)))


@pytest.mark.parametrize("name", ["a.jpg", "a.tif"])
def test_cmyk_is_refused(tmp_path, name):
    Image.new("CMYK", (4, 4)).save(tmp_path / name)
    with pytest.raises(ValueError, match="is CMYK"):
        imread(tmp_path / name)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".jpg", ".webp", ".pgm", ".npy", ".fits"])
@pytest.mark.parametrize("kept", [0, 0.003, 0.6])
def test_a_truncated_file_gets_one_line(tmp_path, suffix, kept):
    path = tmp_path / f"a{suffix}"
    imwrite(path, noise((100, 100), "u1"))
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(ValueError, match=rf"^.*a\{suffix} is (empty|truncated).*$"):
        imread(path)


def test_a_stack_that_lost_its_last_pages_is_refused(tmp_path):
    path = tmp_path / "a.tif"
    for page in noise((5, 20, 20)):
        tifffile.imwrite(path, page, append=True, metadata=None)
    with tifffile.TiffFile(path) as whole:
        cut = whole.pages[3].offset
    path.write_bytes(path.read_bytes()[:cut])
    with pytest.raises(ValueError, match="truncated"):
        imread(path)


def test_a_claim_of_too_many_pixels_is_refused_from_the_header(tmp_path):
    (tmp_path / "a.png").write_bytes(handmade_png(100_000, 100_000, b""))
    (tmp_path / "a.pgm").write_bytes(b"P5 100000 100000 255\n\0")
    with open(tmp_path / "a.npy", "wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (100_000, 100_000)}
        np.lib.format.write_array_header_1_0(file, header)
    tifffile.imwrite(tmp_path / "a.tif", noise((5, 7)), metadata=None)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as file:
        for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            file.pages[0].tags[tag].overwrite(100_000)
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match="100000 pixels; the limit is"):
            imread(path)


def test_a_file_that_cannot_fit_in_memory_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("lpdip_kernels.cpu.backend.CpuKernels.free_bytes", lambda self: 2**30)
    (tmp_path / "a.png").write_bytes(handmade_png(30_000, 30_000, b""))
    with pytest.raises(MemoryError, match="30000×30000"):
        imread(tmp_path / "a.png")


def test_pickles_are_refused(tmp_path):
    np.save(tmp_path / "a.npy", np.array([[{}]]))
    with pytest.raises(ValueError, match="not an array of real numbers"):
        imread(tmp_path / "a.npy")


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def interrupted(path, picture):
        path.write_bytes(b"half")
        raise KeyboardInterrupt

    (tmp_path / "a.tif").write_bytes(b"old")
    monkeypatch.setattr(tiff, "write", interrupted)
    with pytest.raises(KeyboardInterrupt):
        imwrite(tmp_path / "a.tif", noise((5, 7)))
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize(
    ("name", "module", "extra"), [("a.CR2", "rawpy", "raw"), ("a.fit", "astropy.io.fits", "fits")]
)
def test_a_missing_extra_gives_its_command(tmp_path, monkeypatch, name, module, extra):
    (tmp_path / name).write_bytes(b"data")
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf'pip install "lpdip\[{extra}\]"'):
        read_mosaic(tmp_path / name)


def test_files_can_be_written_and_read_from_several_threads(tmp_path):
    def round_trip(index):
        path = tmp_path / f"{index}{('.png', '.tif', '.fits', '.pgm')[index % 4]}"
        imwrite(path, np.full((64, 64), index, np.uint16))
        return imread(path).mean()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(round_trip, range(32))) == list(range(32))


@pytest.mark.parametrize("suffix", [".npy", ".tif", ".fits"])
@pytest.mark.parametrize(
    "arranged",
    [
        np.rot90,
        np.asfortranarray,
        lambda a: a[::-1, ::2, ::-1],
        lambda a: np.rot90(a.astype(">f4")),
    ],
)
def test_any_layout_is_written_as_the_contiguous_array(tmp_path, suffix, arranged):
    image = arranged(np.random.default_rng(0).random((70, 45, 3), np.float32))
    image.flags.writeable = False
    imwrite(tmp_path / f"a{suffix}", image)
    found = imread(tmp_path / f"a{suffix}")
    np.testing.assert_array_equal(found, image)
    assert found.flags.c_contiguous and found.dtype.isnative


def test_a_fortran_ordered_npy_file_is_read(tmp_path):
    image = np.arange(60).reshape(4, 5, 3)
    np.save(tmp_path / "a.npy", np.asfortranarray(image))
    np.testing.assert_array_equal(imread(tmp_path / "a.npy"), image)


def test_premultiplied_colours_look_the_same_in_any_format(tmp_path):
    half_clear = np.full((4, 4, 4), (40, 20, 10, 51), np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", half_clear, photometric="rgb", extrasamples=["assocalpha"])
    for name in ("b.tif", "b.png"):
        write_picture(tmp_path / name, read_picture(tmp_path / "a.tif"))
        with Image.open(tmp_path / name) as image:
            assert image.getpixel((0, 0)) == (200, 100, 50, 51)


def test_a_compressed_fits_file_holds_no_name_or_date(tmp_path):
    for name in "ab":
        imwrite(tmp_path / f"{name}.fits.gz", np.eye(4))
    assert (tmp_path / "a.fits.gz").read_bytes() == (tmp_path / "b.fits.gz").read_bytes()
    np.testing.assert_array_equal(imread(tmp_path / "a.fits.gz"), np.eye(4))


@pytest.mark.parametrize(("name", "side"), [("a.webp", 16383), ("a.jpg", 65500)])
def test_a_side_too_long_for_the_format_is_refused(tmp_path, name, side):
    imwrite(tmp_path / name, np.zeros((1, side, 3), np.uint8))
    with pytest.raises(ValueError, match=f"at most {side} pixels a side"):
        imwrite(tmp_path / name, np.zeros((1, side + 1, 3), np.uint8))


def test_a_failed_write_names_the_file_and_not_its_draft(tmp_path):
    (tmp_path / "a.png").mkdir()
    with pytest.raises(OSError) as failure:
        imwrite(tmp_path / "a.png", np.zeros((2, 2), np.uint8))
    assert failure.value.filename == str(tmp_path / "a.png")
    assert [path.name for path in tmp_path.iterdir()] == ["a.png"]


@pytest.mark.parametrize(
    "options", [{}, {"progressive": True}, {"keep_rgb": True, "subsampling": 0}, {"mode": "L"}]
)
def test_a_jpeg_is_whole_only_if_its_own_data_ends(tmp_path, options):
    path, source = tmp_path / "a.jpg", Image.fromarray(noise((41, 53, 3), np.uint8))
    thumbnail = b"\xff\xd8\xff\xda\xff\xd9"  # has an end of its own
    source.convert(options.get("mode")).save(path, comment=thumbnail, **options)
    whole = path.read_bytes()
    with Image.open(path) as image:
        expected = np.array(image)
    path.write_bytes(whole + b"a phone's video \xff\xda")
    np.testing.assert_allclose(imread(path), expected, atol=1)
    path.write_bytes(whole[:-100])
    with pytest.raises(ValueError, match="truncated"):
        imread(path)


@pytest.mark.parametrize("name", ["a.tif", "a.png", "a.jpg", "a.fits"])
def test_a_result_names_its_maker(tmp_path, name):
    imwrite(tmp_path / name, np.ones((8, 8), np.uint8), metadata=Metadata(software="lpdip 1 merge"))
    assert read_picture(tmp_path / name).metadata.creator == "lpdip 1 merge"


def test_a_fits_frames_type_is_read_as_capture_programs_spell_it():
    spellings = ["Master Dark", "DARKFLAT", "Twilight Flat", "zero", "Light Frame", "ICRS"]
    kinds = [frame_type({"FRAME": text}) for text in spellings]
    assert kinds == ["dark", "bias", "flat", "bias", "light", None]
