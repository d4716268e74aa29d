"""Times a vision tower and Qwen3-ASR beside transformers, both in BF16 with random weights.

Both go from a file to the last token. Sloop's time is that of a whole HTTP request. Each run has
a new file, since Sloop would remember an old one. Last comes the 27B's first token for an image.
"""

import argparse
import io
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image

from tools.media import reference, samples
from tools.media.checkpoints import write_side_files
from tools.media.recipes import PUBLISHED_MEDIA_MODELS
from tools.retrieval.speed import OPENER, median_seconds, parse_arguments, serving

SIDE = 1024  # Of an image, in pixels.
CLIP_SECONDS = 30
CLIP_TOKENS = 90  # About what is said in that time.


def ask(url: str, kind: str, file: bytes, tokens: int) -> Any:
    part = {"type": kind, kind: samples.data_url(file)}
    body = {"messages": [{"role": "user", "content": [part]}], "max_tokens": tokens}
    request = json.dumps(body | {"ignore_eos": True, "temperature": 0}).encode()
    with OPENER.open(f"{url}/v1/chat/completions", request) as response:
        return json.load(response)


def time_on_each(work: Callable[[bytes], object], files: list[bytes]) -> float:
    unused = iter(files)
    return median_seconds(lambda: work(next(unused)), len(files) - 1)


def photographs(count: int) -> list[bytes]:
    return [samples.saved(samples.picture(SIDE, SIDE, seed), "jpeg") for seed in range(count)]


def clips(count: int, folder: Path) -> list[bytes]:
    noises = np.random.default_rng(0).normal(0, 0.1, (count, CLIP_SECONDS * samples.SPEECH_RATE))
    return [samples.write_samples(folder / "clip.wav", noise).read_bytes() for noise in noises]


def in_transformers(folder: Path, kind: str, tokens: int, device: str) -> Callable[[bytes], Any]:
    config = transformers.AutoConfig.from_pretrained(folder)
    with torch.device(device):
        architecture = getattr(transformers, config.architectures[0])
        model = architecture._from_config(config, dtype=torch.bfloat16).eval()
    sees = kind == "image"
    processor = (reference.vision_processor if sees else reference.speech_processor)(folder)

    def answer(file: bytes) -> Any:
        if sees:
            messages = [{"role": "user", "content": [{"type": "image"}]}]
            inputs = reference.vision_inputs(processor, messages, [Image.open(io.BytesIO(file))])
        else:
            inputs = reference.speech_inputs(processor, samples.read_samples(io.BytesIO(file)))
        lengths = {"min_new_tokens": tokens, "max_new_tokens": tokens}
        return model.generate(**reference.for_model(model, inputs), **lengths).tolist()

    return answer


def compare(name: str, folder: Path, arguments: argparse.Namespace) -> None:
    config = PUBLISHED_MEDIA_MODELS[name]
    (folder / "config.json").write_text(json.dumps(config))
    write_side_files(config, folder)
    count = arguments.runs + 1
    if "vision_config" in config:
        kind, tokens, files = "image", 1, photographs(count)
    else:
        kind, tokens, files = "audio", CLIP_TOKENS, clips(count, folder)

    flags = ["--vision", "on", "--tokenizer", str(folder), "--max-context", "4096", "--spec", "off"]
    flags += ["--weights", "q4" if name == "qwen3.5-27b" else "bf16", "--max-active-requests", "1"]
    with serving(arguments.sloop, f"chat={folder}", arguments.device, *flags) as wait_for_url:
        url = wait_for_url()
        ours = time_on_each(lambda file: ask(url, kind, file, tokens), files)
    figures = f"{ours * 1e3:.1f} | | "
    if name != "qwen3.5-27b":
        theirs = time_on_each(in_transformers(folder, kind, tokens, arguments.device), files)
        figures = f"{ours * 1e3:.1f} | {theirs * 1e3:.1f} | {theirs / ours:.2f}"
    print(f"| {name} | {figures} |", flush=True)


def main() -> None:
    arguments = parse_arguments(__doc__, list(PUBLISHED_MEDIA_MODELS))
    print("| Model | Sloop, ms | transformers, ms | Times as fast |")
    for name in arguments.models:
        with tempfile.TemporaryDirectory() as folder:
            compare(name, Path(folder), arguments)


if __name__ == "__main__":
    main()
