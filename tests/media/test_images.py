"""Decoding and resizing, against Pillow."""

import contextlib
import io
import random
import struct
import subprocess
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.text.driver import DriverError
from tools.media.samples import ffmpeg, picture, saved

PICTURE = picture(61, 38)


@pytest.fixture
def decode(media_driver, tmp_path):
    def pixels(file, *size):
        path = tmp_path / "misnamed.JPG"
        path.write_bytes(file)
        raw = media_driver("image", path, *size)
        width, height = struct.unpack_from("ii", raw)
        return np.frombuffer(raw, np.uint8, offset=8).reshape(height, width, 3).astype(int)

    return pixels


def as_shown(file):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGBA")
    white = Image.new("RGBA", image.size, "white")
    return np.asarray(Image.alpha_composite(white, image).convert("RGB"))


def with_alpha(mode):
    image = PICTURE.convert(mode)
    image.putalpha(picture(61, 38, seed=1).convert("L"))
    return image


def turned(orientation):
    exif = Image.Exif()
    exif[0x112] = orientation
    return exif


FILES = {
    "jpeg": saved(PICTURE, "jpeg"),
    "progressive jpeg": saved(PICTURE, "jpeg", progressive=True, subsampling=0),
    "grey jpeg": saved(PICTURE.convert("L"), "jpeg"),
    "cmyk jpeg": saved(PICTURE.convert("CMYK"), "jpeg"),
    "jpeg with a trailer": saved(PICTURE, "jpeg") + b"a motion photo's video",
    "png": saved(PICTURE),
    "one-bit png": saved(PICTURE.convert("1")),
    "png with alpha": saved(with_alpha("RGB")),
    "grey png with alpha": saved(with_alpha("L")),
    "palette png with tRNS": saved(PICTURE.quantize(16), transparency=3),
    "png with a colour key": saved(PICTURE, transparency=PICTURE.getpixel((0, 0))),
    "lossy webp": saved(PICTURE, "webp"),
    "lossless webp with alpha": saved(with_alpha("RGB"), "webp", lossless=True),
    "animated webp": saved(PICTURE, "webp", save_all=True, append_images=[picture(61, 38, 2)]),
    "gif": saved(PICTURE.quantize(16), "gif", transparency=3),
    "bmp": saved(PICTURE, "bmp"),
    "tiff": saved(PICTURE, "tiff"),
}


@pytest.mark.parametrize("name", FILES)
def test_case_37_a_file_gives_the_pixels_that_a_viewer_shows(name, decode):
    assert np.abs(decode(FILES[name]) - as_shown(FILES[name])).max() <= 1


@pytest.mark.parametrize("kind", ["jpeg", "png", "webp"])
def test_case_37_every_orientation_is_turned_upright(kind, decode):
    for orientation in range(1, 9):
        file = saved(PICTURE, kind, exif=turned(orientation))
        assert np.abs(decode(file) - as_shown(file)).max() <= 1, orientation


def test_sixteen_bits_are_scaled_and_not_clipped(decode, tmp_path):
    grey = np.asarray(PICTURE.convert("L"))
    assert np.array_equal(
        decode(saved(Image.fromarray(grey.astype(np.uint16) * 257)))[..., 1], grey
    )
    ffmpeg("-i", "-", "-pix_fmt", "rgb48be", tmp_path / "deep.png", given=saved(PICTURE))
    assert np.abs(decode((tmp_path / "deep.png").read_bytes()) - np.asarray(PICTURE)).mean() < 2


def test_a_phone_s_heic(decode, tmp_path):
    image = picture(7, 5).resize((128, 96), Image.Resampling.BILINEAR)
    image.save(tmp_path / "a.png")
    subprocess.run(["heif-enc", "-q", "95", "a.png", "-o", "a.heic"], cwd=tmp_path, check=True)
    assert np.abs(decode((tmp_path / "a.heic").read_bytes()) - np.asarray(image)).mean() < 3


@pytest.mark.parametrize("size", [(61, 38), (32, 32), (200, 17), (5, 90), (1, 1), (61, 64)])
def test_resizing_is_pillow_s(size, decode):
    expected = PICTURE.resize(size, Image.Resampling.BICUBIC)
    assert np.array_equal(decode(saved(PICTURE), *size), np.asarray(expected))


NOISE = np.random.RandomState(0).randint(0, 256, (45, 61, 3)).astype(np.uint8)


@pytest.mark.parametrize("size", [(60, 44), (61, 15), (17, 45), (1, 1)])
def test_shrinking_by_area_takes_each_area_s_mean(size, decode):
    fine = NOISE.repeat(size[1], axis=0).repeat(size[0], axis=1)
    means = fine.reshape(size[1], 45, size[0], 61, 3).mean(axis=(1, 3))
    assert np.abs(decode(saved(Image.fromarray(NOISE)), *size, "area") - means).max() < 0.65


@pytest.mark.parametrize(
    ("size", "checksum"),  # Of what OpenCV 4.13 gives.
    [((64, 48), 0x76532BC9), ((200, 46), 0x6FEFCBAD), ((30, 90), 0x4F41A299)],
)
def test_growing_by_area_is_opencv_s(size, checksum, decode):
    pixels = decode(saved(Image.fromarray(NOISE)), *size, "area")
    assert zlib.crc32(pixels.astype(np.uint8).tobytes()) == checksum


@pytest.mark.parametrize("name", ["jpeg", "progressive jpeg", "png", "lossy webp", "bmp", "tiff"])
def test_a_file_that_is_cut_short_is_refused(name, decode):
    with pytest.raises(DriverError, match="damaged"):
        decode(FILES[name][: len(FILES[name]) * 3 // 4])


@pytest.mark.parametrize(("file", "reason"), [(b"", "empty"), (b"<svg/>", "no JPEG, PNG")])
def test_what_is_no_image_is_refused(file, reason, decode):
    with pytest.raises(DriverError, match=reason):
        decode(file)


def test_too_many_pixels_are_refused_from_the_header(decode):
    header = b"IHDR" + struct.pack(">II", 60000, 60000) + FILES["png"][24:29]
    png = FILES["png"][:12] + header + struct.pack(">I", zlib.crc32(header)) + FILES["png"][33:]
    jpeg = FILES["jpeg"].replace(struct.pack(">HH", 38, 61), struct.pack(">HH", 60000, 60000), 1)
    for file in (png, jpeg):
        with pytest.raises(DriverError, match="60000 x 60000 pixels"):
            decode(file)


@pytest.mark.parametrize("kind", ["jpeg", "png", "webp"])
def test_changed_bytes_give_pixels_or_a_message(kind, decode):
    generator = random.Random(0)
    whole = saved(picture(16, 16), kind, exif=turned(6))
    for _ in range(60):
        file = bytearray(whole)
        for _ in range(3):
            file[generator.randrange(len(file))] = generator.randrange(256)
        with contextlib.suppress(DriverError):
            assert decode(file).size > 0
