"""Small SmolVLA checkpoints with random weights, laid out as LeRobot saves them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

from tools.policies.cases import Case
from tools.policies.checkpoints import (
    NETWORK_COLUMNS,
    TASKS,
    Stack,
    vision_shapes,
    write_lerobot_config,
    write_processor,
)
from tools.policies.common import generator_for, linear

VISION = Stack(layers=2, hidden=128, mlp_width=136)
BACKBONE = Stack(layers=4, hidden=96, mlp_width=168)
EXPERT = Stack(layers=4, hidden=72, mlp_width=256)  # LeRobot derives both widths.
HEADS = 6
KV_HEADS = 2
HEAD_SIZE = 64
PATCH_SIDE = 6
PATCHES_ACROSS = 8
MERGE_SIDE = 2
VOCABULARY = 260
MOST_TOKENS = 48

CONFIGS: dict[str, dict[str, Any]] = {
    "usual": {},
    "every_third": {"self_attn_every_n_layers": 3, "num_steps": 4, "max_period": 2.0},
    "never_crossing": {"attention_mode": "self_attn", "num_vlm_layers": 0},
}
CASES = {
    "usual": Case("usual"),
    "every_third": Case("every_third", task="wave\n"),
    "never_crossing": Case("never_crossing"),
    "long_task": Case("usual", task=" and ".join(TASKS)),
    "warm_start": Case("usual", overlap="warm-start"),
    "real_time": Case("usual", overlap="real-time"),
}


def llama_shapes(prefix: str, stack: Stack, crossing: list[int]) -> Iterator[tuple[str, Any]]:
    keys = KV_HEADS * HEAD_SIZE
    yield f"{prefix}norm.weight", (stack.hidden,)
    for index in range(stack.layers):
        layer = f"{prefix}layers.{index}."
        for norm in ("input_layernorm", "post_attention_layernorm"):
            yield f"{layer}{norm}.weight", (stack.hidden,)
        yield from linear(f"{layer}self_attn.q_proj", HEADS * HEAD_SIZE, stack.hidden)
        for name in ("k", "v"):
            source = keys if index in crossing else stack.hidden
            yield from linear(f"{layer}self_attn.{name}_proj", keys, source)
        yield from linear(f"{layer}self_attn.o_proj", stack.hidden, HEADS * HEAD_SIZE)
        yield from linear(f"{layer}mlp.gate_proj", stack.mlp_width, stack.hidden)
        yield from linear(f"{layer}mlp.up_proj", stack.mlp_width, stack.hidden)
        yield from linear(f"{layer}mlp.down_proj", stack.hidden, stack.mlp_width)


def tensor_shapes(config: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    period = 1 if "attention_mode" in config else config.get("self_attn_every_n_layers", 2)
    crossing = [index for index in range(EXPERT.layers) if index % period]
    vlm = "vlm_with_expert.vlm."
    connector = f"{vlm}model.connector.modality_projection.proj"
    yield from vision_shapes(f"{vlm}model.vision_model.", VISION, PATCH_SIDE, PATCHES_ACROSS)
    yield from linear(connector, BACKBONE.hidden, MERGE_SIDE**2 * VISION.hidden)
    yield from linear(f"{vlm}model.text_model.embed_tokens", VOCABULARY, BACKBONE.hidden)
    yield from llama_shapes(f"{vlm}model.text_model.", BACKBONE, [])
    yield from linear(f"{vlm}lm_head", VOCABULARY, BACKBONE.hidden)
    yield from llama_shapes("vlm_with_expert.lm_expert.", EXPERT, crossing)
    yield from linear("state_proj", BACKBONE.hidden, NETWORK_COLUMNS, bias=True)
    yield from linear("action_in_proj", EXPERT.hidden, NETWORK_COLUMNS, bias=True)
    yield from linear("action_out_proj", NETWORK_COLUMNS, EXPERT.hidden, bias=True)
    yield from linear("action_time_mlp_in", EXPERT.hidden, 2 * EXPERT.hidden, bias=True)
    yield from linear("action_time_mlp_out", EXPERT.hidden, EXPERT.hidden, bias=True)


def random_tensor(name: str, shape: tuple[int, ...]) -> torch.Tensor:
    """The VLM's and the expert's layers are BF16, but for the keys and values that cross."""
    values = generator_for(name).standard_normal(shape)
    if len(shape) == 1:
        values = 0.3 * values + ("norm" in name and name.endswith("weight"))
    else:
        # The views' tokens are scaled up later, and would drown what the layers add to them.
        gain = 0.1 if "connector" in name else 1.5 if "k_proj" in name else 1
        values *= gain / np.sqrt(values[0].size)
    tensor = torch.from_numpy(values.astype(np.float32))
    crosses = "lm_expert" in name and shape == (KV_HEADS * HEAD_SIZE,) * 2
    return tensor.bfloat16() if name.startswith("vlm_with_expert") and not crosses else tensor


def write_tokenizer(folder: Path) -> None:
    merges = [("t", "h"), ("th", "e"), ("Ġ", "the")]
    names = ["<|im_end|>", *sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    tokenizer = Tokenizer(models.BPE({name: index for index, name in enumerate(names)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.add_special_tokens(names[:1])
    tokenizer.save(str(folder / "tokenizer.json"))


def write_smolvla(name: str, folder: Path) -> Path:
    """`name` is a key of CONFIGS."""
    config = {
        "resize_imgs_with_padding": [PATCH_SIDE * PATCHES_ACROSS] * 2,
        "num_vlm_layers": BACKBONE.layers,
    } | CONFIGS[name]
    normalizer = write_lerobot_config(folder, "smolvla", "MEAN_STD", config)
    before: dict[str, dict[str, Any]] = {
        "rename_observations_processor": {"rename_map": {}},
        "to_batch_processor": {},
        "smolvla_new_line_processor": {},
        "tokenizer_processor": {
            "max_length": MOST_TOKENS,
            "padding_side": "right",
            "padding": "max_length",
            "truncation": True,
            "tokenizer_name": "HuggingFaceTB/SmolVLM2-500M-Video-Instruct",
        },
        "device_processor": {"device": "cpu", "float_dtype": None},
        "normalizer_processor": normalizer,
    }
    write_processor(folder, "policy_preprocessor", before)
    write_processor(folder, "policy_postprocessor", {"unnormalizer_processor": normalizer})
    tensors = {f"model.{key}": random_tensor(key, shape) for key, shape in tensor_shapes(config)}
    save_file(tensors, folder / "model.safetensors")
    write_tokenizer(folder)
    return folder
