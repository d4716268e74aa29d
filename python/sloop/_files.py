"""Pictures and sound as files, which is how the engine takes them."""

import os
import pathlib
import struct
import zlib
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sloop._errors import Error
from sloop._options import Path

Media = Path | bytes | ArrayLike


def _read(source: Media) -> bytes | NDArray[Any]:
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    if isinstance(source, str | os.PathLike):
        return pathlib.Path(source).read_bytes()
    return np.asarray(source)


def _png_chunk(kind: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def image_file(image: Media) -> bytes:
    pixels = _read(image)
    if isinstance(pixels, bytes):
        return pixels
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3 or pixels.size == 0:
        raise Error(
            "an image must be a path, a file's bytes, or uint8 [height, width, 3], "
            f"not {pixels.dtype} {list(pixels.shape)}"
        )
    height, width, _ = pixels.shape
    eight_bit_rgb = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    # Each row starts with its filter, which is none.
    rows = np.pad(pixels.reshape(height, -1), ((0, 0), (1, 0)))
    return (
        b"\x89PNG\r\n\x1a\n"
        + _png_chunk(b"IHDR", eight_bit_rgb)
        + _png_chunk(b"IDAT", zlib.compress(rows.tobytes(), 0))
        + _png_chunk(b"IEND", b"")
    )


def _riff_chunk(kind: bytes, data: bytes) -> bytes:
    # A length that does not fit is left to the limit on a request.
    return kind + struct.pack("<I", min(len(data), 0xFFFFFFFF)) + data


def audio_file(audio: Media, sample_rate: int | None) -> bytes:
    samples = _read(audio)
    if isinstance(samples, bytes):
        if sample_rate is not None:
            raise Error("sample_rate is for an array; a file states its own")
        return samples
    if sample_rate is None or not 4_000 <= sample_rate <= 768_000:
        raise Error(f"an array needs a sample_rate from 4,000 to 768,000, not {sample_rate}")
    if samples.dtype == np.int16:
        samples = samples / np.float32(1 << 15)
    channels = samples.shape[1] if samples.ndim == 2 else 1
    if samples.dtype.kind != "f" or samples.ndim not in (1, 2) or not 1 <= channels <= 64:
        raise Error(
            "sound must be floats or int16, as [samples] or [samples, channels], "
            f"not {samples.dtype} {list(samples.shape)}"
        )
    if not np.isfinite(samples).all():
        raise Error("the sound has samples that are not finite")
    data = samples.astype("<f4", copy=False).tobytes()
    float_samples, rate, frame_bytes = 3, int(sample_rate), 4 * channels
    layout = struct.pack(
        "<HHIIHH", float_samples, channels, rate, rate * frame_bytes, frame_bytes, 32
    )
    return _riff_chunk(b"RIFF", b"WAVE" + _riff_chunk(b"fmt ", layout) + _riff_chunk(b"data", data))
