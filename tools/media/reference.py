"""From pictures, frames and samples to a model's inputs and logits, by transformers alone."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image
from transformers.video_utils import VideoMetadata

from tools.logits import Logits, Reference, load_transformers

Inputs = dict[str, Any]
Video = tuple[Sequence[Image.Image], float]  # All its frames, and how many make a second.


def _tokenizer(folder: Path, **named_tokens: str) -> Any:
    return transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(folder / "tokenizer.json"),
        chat_template=(folder / "chat_template.jinja").read_text(),
        pad_token="<|endoftext|>",
        extra_special_tokens=named_tokens,
    )


def _prompt(processor: Any, messages: list[Any]) -> str:
    render = processor.tokenizer.apply_chat_template
    return str(render(messages, tokenize=False, add_generation_prompt=True))


def vision_processor(folder: Path) -> Any:
    return transformers.Qwen3VLProcessor(
        transformers.Qwen2VLImageProcessor.from_pretrained(folder),
        _tokenizer(folder),
        transformers.Qwen3VLVideoProcessor.from_pretrained(folder),
    )


def vision_inputs(
    processor: Any,
    messages: list[Any],
    images: Sequence[Image.Image] = (),
    videos: Sequence[Video] = (),
) -> Inputs:
    media: Inputs = {"images": list(images)} if images else {}
    if videos:
        media["videos"] = [np.stack([np.asarray(each) for each in frames]) for frames, _ in videos]
        media["video_metadata"] = [VideoMetadata(len(frames), fps=rate) for frames, rate in videos]
    inputs = processor(text=[_prompt(processor, messages)], return_tensors="pt", **media)
    return {name: value for name, value in inputs.items() if torch.is_tensor(value)}


def speech_processor(folder: Path) -> Any:
    tokenizer = _tokenizer(
        folder,
        audio_token="<|audio_pad|>",
        audio_bos_token="<|audio_start|>",
        audio_eos_token="<|audio_end|>",
    )
    return transformers.Qwen3ASRProcessor(transformers.Qwen3ASRFeatureExtractor(), tokenizer)


def speech_inputs(processor: Any, samples: Any, context: str = "") -> Inputs:
    messages = [
        {"role": "system", "content": context},
        {"role": "user", "content": [{"type": "audio"}]},
    ]
    return dict(processor(text=[_prompt(processor, messages)], audio=[samples]))


def for_model(model: Any, inputs: Inputs) -> Inputs:
    return {
        name: value.to(model.device, model.dtype if value.is_floating_point() else None)
        for name, value in inputs.items()
    }


def reference_logits(folder: Path, inputs: Inputs) -> Reference:
    @torch.no_grad()
    def logits(precision: str) -> Logits:
        model = load_transformers(folder, precision)
        return np.asarray(model(**for_model(model, inputs), use_cache=False).logits[0].float())

    ids = inputs.get("input_ids", inputs.get("decoder_input_ids"))
    assert ids is not None
    return Reference(folder, ids[0].tolist(), logits("float32"), logits("bfloat16"))


@torch.no_grad()
def embed_document(model: Any, folder: Path, images: Sequence[Image.Image], text: str) -> Logits:
    """With a Mistral3Model, as Nemotron-3.5-Embed does."""
    patch = model.config.vision_config.patch_size
    processor = transformers.PixtralProcessor(
        transformers.PixtralImageProcessor(size={"longest_edge": 1120}, patch_size=patch),
        transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json")),
        patch_size=patch,
        spatial_merge_size=2,
    )
    prompt = " ".join(["passage:", *["[IMG]"] * len(images), text]).strip()
    inputs = processor(text=[prompt], images=[list(images)], return_tensors="pt")
    hidden = model(**for_model(model, inputs), is_causal=False, use_cache=False).last_hidden_state
    return np.asarray(torch.nn.functional.normalize(hidden[0].mean(0).float(), dim=0))
