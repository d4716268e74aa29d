"""Writes a random model that sees or hears, with every file that it is run from."""

import argparse
import json
import shutil
from pathlib import Path

from safetensors.torch import load_file, save_file

from tools.media.recipes import CONTROL_TOKENS, SMALL_MEDIA_MODELS
from tools.random_checkpoint import write_random_checkpoint
from tools.recipes import Config
from tools.retrieval.checkpoints import byte_pairs

TEMPLATE = """
{%- set marks = {
  'image': '<|vision_start|><|image_pad|><|vision_end|>',
  'video': '<|vision_start|><|video_pad|><|vision_end|>',
  'audio': '<|audio_start|><|audio_pad|><|audio_end|>'} %}
{%- for message in messages %}
  {{- '<|im_start|>' + message.role + '\\n' }}
  {%- if message.content is string %}{{ message.content }}{% else %}
    {%- for part in message.content %}{{ marks.get(part.type) or part.text }}{% endfor %}
  {%- endif %}
  {{- '<|im_end|>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"""


def _write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, indent=2))


def write_side_files(config: Config, folder: Path) -> None:
    """All but the network's config and weights."""
    tokenizer = byte_pairs(CONTROL_TOKENS)
    tokenizer.add_tokens(["<asr_text>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    _write_json(folder / "generation_config.json", {"eos_token_id": [0, 2], "do_sample": False})
    if vision := config.get("vision_config"):
        block = (2 * vision["patch_size"]) ** 2
        shared = {"patch_size": vision["patch_size"], "temporal_patch_size": 2, "merge_size": 2}
        # Unlike the published 0.5, these show a channel that is out of place.
        shared |= {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.3, 0.25, 0.2]}
        sizes = {"preprocessor": (64, 16384), "video_preprocessor": (4, 24576)}
        for name, (least, most) in sizes.items():
            size = {"shortest_edge": least * block, "longest_edge": most * block}
            _write_json(folder / f"{name}_config.json", shared | {"size": size})


def write_media_model(name: str, folder: Path) -> Path:
    write_random_checkpoint(SMALL_MEDIA_MODELS[name], folder)
    write_side_files(SMALL_MEDIA_MODELS[name].config, folder)
    return folder


def write_original_asr_layout(source: Path, folder: Path) -> Path:
    """As Qwen first released it: all under a "thinker", and with no tokenizer.json."""
    shutil.copytree(source, folder)
    renamings = {
        "model.audio_tower.": "thinker.audio_tower.",
        "model.multi_modal_projector.linear_": "thinker.audio_tower.proj",
        "model.language_model.": "thinker.model.",
        "lm_head.": "thinker.lm_head.",
    }
    tensors = {
        new + name.removeprefix(old): tensor
        for name, tensor in load_file(source / "model.safetensors").items()
        for old, new in renamings.items()
        if name.startswith(old)
    }
    save_file(tensors, folder / "model.safetensors")

    config = json.loads((source / "config.json").read_text())
    text = config["text_config"]
    text["rope_theta"] = text.pop("rope_parameters")["rope_theta"]
    text["rope_scaling"] = {"type": "default", "interleaved": True, "mrope_section": [16, 12, 12]}
    thinker = {key: config[key] for key in ("audio_config", "text_config", "audio_token_id")}
    _write_json(folder / "config.json", {"model_type": "qwen3_asr", "thinker_config": thinker})

    tokenizer = json.loads((source / "tokenizer.json").read_text())
    (folder / "tokenizer.json").unlink()
    _write_json(folder / "vocab.json", tokenizer["model"]["vocab"])
    merges = "".join(f"{left} {right}\n" for left, right in tokenizer["model"]["merges"])
    (folder / "merges.txt").write_text("#version: 0.2\n" + merges)
    added = {token["id"]: token for token in tokenizer["added_tokens"]}
    settings = {"tokenizer_class": "Qwen2Tokenizer", "added_tokens_decoder": added}
    _write_json(folder / "tokenizer_config.json", settings)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=SMALL_MEDIA_MODELS)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    write_media_model(arguments.model, arguments.folder)


if __name__ == "__main__":
    main()
