"""PNG, JPEG, WebP, GIF, BMP and PNM files, as other programs write them."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageSequence, PngImagePlugin

from lpdip.io import Metadata, imread, imwrite, read_picture, write_picture

pytestmark = pytest.mark.filterwarnings("error")


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def rewritten(path, name):
    write_picture(path.with_name(name), read_picture(path))
    return Image.open(io.BytesIO(path.with_name(name).read_bytes()))


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def handmade_png(path, width, depth, colour_type, row, *chunks):
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, 1, depth, colour_type, 0, 0, 0))
    rest = b"".join(chunks) + chunk(b"IDAT", zlib.compress(b"\0" + row)) + chunk(b"IEND", b"")
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + header + rest)
    return path


@pytest.mark.parametrize(
    ("depth", "colour_type", "row", "transparent", "expected"),
    [
        (1, 0, b"\x40", None, [0, 255]),
        (2, 0, b"\x60", None, [85, 170]),
        (4, 0, b"\x3f", b"\0\3", [[51, 0], [255, 255]]),
        (8, 0, b"\7\x09", b"\0\7", [[7, 0], [9, 255]]),
        (16, 0, b"\1\2\1\3", b"\1\3", [[258, 65535], [259, 0]]),
        (8, 2, b"\1\2\3\1\2\4", b"\0\1\0\2\0\4", [[1, 2, 3, 255], [1, 2, 4, 0]]),
        (16, 4, b"\1\2\0\3\0\4\5\0", None, [[258, 3], [4, 1280]]),
    ],
)
def test_every_kind_of_png_has_the_values_of_the_standard(
    tmp_path, depth, colour_type, row, transparent, expected
):
    chunks = [chunk(b"tRNS", transparent)] if transparent else []
    path = handmade_png(tmp_path / "a.png", 2, depth, colour_type, row, *chunks)
    assert imread(path).tolist() == [expected]


def test_a_palette_keeps_its_opacity(tmp_path):
    palette = chunk(b"PLTE", bytes(range(6))), chunk(b"tRNS", b"\x80")
    path = handmade_png(tmp_path / "a.png", 2, 8, 3, b"\0\1", *palette)
    assert imread(path).tolist() == [[[0, 1, 2, 128], [3, 4, 5, 255]]]


@pytest.mark.parametrize("kind", ["jpeg", "webp", "bmp", "gif"])
def test_contents_count_and_not_the_name(tmp_path, kind):
    Image.fromarray(noise(9, 8, 3)).save(path := tmp_path / "a.png", kind)
    with Image.open(path) as image:
        np.testing.assert_array_equal(imread(path), image.convert("RGB"))


def test_the_limit_on_pixels_is_ours_and_not_pillows(tmp_path, monkeypatch):
    imwrite(tmp_path / "a.jpg", noise(9, 8, 3))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert imread(tmp_path / "a.jpg").shape == (9, 8, 3) and Image.MAX_IMAGE_PIXELS == 10


@pytest.mark.parametrize(
    ("source", "target", "channels"),
    [("a.png", "b.png", 3), ("a.png", "b.webp", 4), ("a.webp", "b.webp", 3), ("a.gif", "b.png", 3)],
)
def test_an_animation_keeps_its_frames_and_timing(tmp_path, source, target, channels):
    first, *rest = map(Image.fromarray, noise(3, 5, 6, channels))
    timing = {"duration": [40, 80, 120], "loop": 2, "lossless": True, "exact": True}
    first.save(tmp_path / source, save_all=True, append_images=rest, **timing)
    mode = "RGBA"[:channels]
    with Image.open(tmp_path / source) as image:
        frames = [np.array(frame.convert(mode)) for frame in ImageSequence.Iterator(image)]
    picture = read_picture(tmp_path / source)
    assert picture.axes == "TYXS"
    np.testing.assert_array_equal(picture.pixels, frames)

    result = rewritten(tmp_path / source, target)
    assert result.n_frames == 3 and result.info["loop"] == 2
    for frame, expected, duration in zip(
        ImageSequence.Iterator(result), frames, timing["duration"], strict=True
    ):
        seen = expected[..., 3:].all(axis=-1)
        np.testing.assert_array_equal(np.array(frame.convert(mode))[seen], expected[seen])
        assert frame.info["duration"] == duration
    with pytest.raises(ValueError, match="JPEG file cannot hold 3-D"):
        write_picture(tmp_path / "b.jpg", picture)


def test_a_second_view_in_a_jpeg_is_mentioned(tmp_path):
    left, right = map(Image.fromarray, noise(2, 8, 8, 3))
    left.save(tmp_path / "a.jpg", "MPO", save_all=True, append_images=[right])
    with pytest.warns(UserWarning, match="1 more picture"):
        assert imread(tmp_path / "a.jpg").shape == (8, 8, 3)


def test_a_pnm_file_may_hold_several_images(tmp_path):
    whole = b"P5\n2 1\n1023\n\0\x0a\1\2" + b"P5 2 1 1023 \0\3\0\4\n"
    (path := tmp_path / "a.pgm").write_bytes(whole)
    write_picture(tmp_path / "b.pgm", read_picture(path))
    assert imread(path).tolist() == imread(tmp_path / "b.pgm").tolist() == [[[10, 258]], [[3, 4]]]
    assert (tmp_path / "b.pgm").read_bytes().count(b"P5") == 2
    for tail, cause in ((b"P5 1 1 1023 \0\3", "different sizes"), (b"P5 2 1 1023 \0", "truncated")):
        path.write_bytes(whole + tail)
        with pytest.raises(ValueError, match=cause):
            imread(path)


def test_a_set_bit_is_black_in_a_pbm_file(tmp_path):
    (tmp_path / "a.pbm").write_bytes(b"P4\n3 2\n\x80\x20")
    assert np.array(rewritten(tmp_path / "a.pbm", "b.png")).tolist() == [
        [0, 255, 255],
        [255, 255, 0],
    ]


@pytest.mark.parametrize(
    ("name", "options"), [("a.png", {}), ("a.jpg", {}), ("a.jpg", {"progressive": True})]
)
def test_damage_inside_a_file_is_refused(tmp_path, name, options):
    Image.fromarray(noise(64, 64, 3)).save(path := tmp_path / name, quality=95, **options)
    data = path.read_bytes()
    middle = len(data) // 2
    path.write_bytes(data[:middle] + bytes(200) + data[middle + 200 :])
    with pytest.raises(ValueError, match="corrupt"):
        imread(path)


def test_a_pngs_checksum_is_checked(tmp_path):
    data = bytearray(handmade_png(path := tmp_path / "a.png", 1, 8, 0, b"\7").read_bytes())
    data[-13] ^= 1
    path.write_bytes(data)
    with pytest.raises(ValueError, match="checksum"):
        imread(path)


def test_padding_in_a_jpeg_is_not_damage(tmp_path):
    Image.fromarray(noise(16, 16, 3)).save(path := tmp_path / "a.jpg")
    expected = imread(path)
    data = path.read_bytes()
    padded, odd = data[:-2] + bytes(300) + data[-2:], data[:20] + b"a stray comment" + data[20:]
    for each in (padded, odd):
        path.write_bytes(each)
        np.testing.assert_array_equal(imread(path), expected)


def test_damaged_exif_does_not_cost_the_pixels(tmp_path):
    Image.new("L", (8, 8), 7).save(tmp_path / "a.jpg", exif=b"Exif\0\0nonsense")
    with pytest.warns(UserWarning, match="damaged EXIF"):
        assert (imread(tmp_path / "a.jpg") == 7).all()


@pytest.mark.parametrize("depth", [8, 16])
def test_a_png_keeps_its_colour_chunks_and_pixel_size(tmp_path, depth):
    chunks = [
        chunk(b"gAMA", struct.pack(">I", 100_000)),
        chunk(b"cICP", b"\x09\x10\0\1"),
        chunk(b"pHYs", struct.pack(">IIB", 23622, 11811, 1)),
    ]
    path = handmade_png(tmp_path / "a.png", 1, depth, 2, bytes(3 * depth // 8), *chunks)
    rewritten(path, "b.png")
    assert all(each in (tmp_path / "b.png").read_bytes() for each in chunks)
    with pytest.warns(UserWarning, match="only PNG can keep"):
        assert rewritten(path, "b.tif").info["dpi"] == pytest.approx((600, 300), abs=0.01)


def as_srgb(image):
    own = ImageCms.ImageCmsProfile(io.BytesIO(image.info["icc_profile"]))
    srgb = ImageCms.createProfile("sRGB")
    return ImageCms.profileToProfile(image, own, srgb, outputMode="RGB").getpixel((0, 0))


@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_a_linear_png_looks_the_same_as_a_tiff(tmp_path, mode):
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"gAMA", struct.pack(">I", 100_000))
    Image.new("L", (2, 2), 55).convert(mode).save(tmp_path / "a.png", pnginfo=chunks)
    assert as_srgb(rewritten(tmp_path / "a.png", "b.tif")) == pytest.approx([128] * 3, abs=1)


def test_a_cameras_adobe_rgb_gets_a_profile(tmp_path):
    exif = Image.Exif()
    exif[0x8769] = {0xA001: 0xFFFF, 0xA005: {1: "R03"}}
    # The green of sRGB, in Adobe RGB.
    Image.new("RGB", (8, 8), (144, 255, 60)).save(tmp_path / "a.jpg", exif=exif, quality=100)
    result = rewritten(tmp_path / "a.jpg", "b.png")
    red, green, blue = as_srgb(result)
    assert red < 25 and green == 255 and blue < 15
    assert result.getexif().get_ifd(0x8769)[0xA001] == 0xFFFF


@pytest.mark.parametrize("encoding", ["latin-1", "utf-8"])
@pytest.mark.parametrize("name", ["a.jpg", "a.tif"])
def test_text_in_either_encoding_is_kept(tmp_path, name, encoding):
    exif = Image.Exif()
    exif[33432] = "© José".encode(encoding)
    Image.new("RGB", (8, 8)).save(tmp_path / name, exif=exif)
    rewritten(tmp_path / name, "b.jpg")
    assert "© José".encode() in (tmp_path / "b.jpg").read_bytes()


def test_a_turn_swaps_the_pixels_sides(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    Image.new("RGB", (8, 4)).save(tmp_path / "a.jpg", exif=exif, dpi=(100, 300))
    for name in ("b.jpg", "b.png", "b.tif"):
        result = rewritten(tmp_path / "a.jpg", name)
        assert result.size == (4, 8) and result.info["dpi"] == pytest.approx((300, 100), abs=0.01)


@pytest.mark.parametrize("name", ["b.png", "b.tif", "b.pgm"])
def test_a_white_of_12_bits_is_remembered(tmp_path, name):
    imwrite(tmp_path / name, np.uint16([[4095, 819]]), white=4095, metadata=Metadata())
    picture = read_picture(tmp_path / name)
    assert picture.pixels.tolist() == [[4095, 819]] and picture.white == 4095


def test_exif_after_the_pixels_of_a_16_bit_colour_png_turns_it(tmp_path):
    tags, path = Image.Exif(), tmp_path / "a.png"
    tags[274] = 6
    handmade_png(path, 2, 16, 2, bytes(12))
    data = path.read_bytes()
    path.write_bytes(data[:-12] + chunk(b"eXIf", tags.tobytes()[6:]) + data[-12:])
    assert imread(path).shape == (2, 1, 3)
