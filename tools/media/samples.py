"""Made-up pictures, videos and speech. The last two need an ffmpeg that has Flite."""

import base64
import io
import re
import subprocess
import wave
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

SPEECH_RATE = 16000


def picture(width: int, height: int, seed: int = 0) -> Image.Image:
    """Patches of colour with some grain, so that both place and detail matter."""
    generator = np.random.default_rng(seed)
    coarse = Image.fromarray(generator.integers(0, 256, (5, 7, 3), dtype=np.uint8))
    smooth = np.asarray(coarse.resize((width, height), Image.Resampling.BILINEAR))
    grain = generator.normal(0, 12, smooth.shape)
    return Image.fromarray((smooth + grain).clip(0, 255).astype(np.uint8))


def saved(image: Image.Image, kind: str = "png", **options: Any) -> bytes:
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def data_url(file: bytes, label: str = "image/png") -> str:
    return f"data:{label};base64,{base64.b64encode(file).decode()}"


def ffmpeg(*arguments: object, given: bytes = b"") -> None:
    subprocess.run(["ffmpeg", "-v", "error", "-y", *map(str, arguments)], input=given, check=True)


def write_video(path: Path, frames: Sequence[Image.Image], rate: float, *options: str) -> Path:
    """Without loss, unless the options name a codec."""
    source = ["-f", "image2pipe", "-framerate", rate, "-i", "-"]
    ffmpeg(*source, *(options or ["-c:v", "png"]), path, given=b"".join(map(saved, frames)))
    return path


def write_speech(path: Path, text: str) -> Path:
    """English, as one channel of 16 bits at SPEECH_RATE."""
    script = path.with_suffix(".txt")
    script.write_text(text)
    ffmpeg("-f", "lavfi", "-i", f"flite=voice=rms:textfile={script}", "-ar", SPEECH_RATE, path)
    return path


def words(text: str) -> list[str]:
    """What can be heard of a text: not its letter case or punctuation."""
    return re.findall(r"\w+", text.lower())


def write_samples(path: Path, samples: NDArray[np.floating], rate: int = SPEECH_RATE) -> Path:
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes(np.round(samples * 32768).astype("<i2").tobytes())
    return path


def read_samples(source: Path | io.BytesIO) -> NDArray[np.float32]:
    """Of a file that this module wrote."""
    with wave.open(str(source) if isinstance(source, Path) else source) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2")
    return (samples / 32768).astype(np.float32)
