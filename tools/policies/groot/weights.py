"""A small GR00T N1.7 network with random weights, and the files of its backbone."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

from tools.policies.common import generator_for, write_json
from tools.retrieval.checkpoints import QWEN_SPLIT

CONTROL_TOKENS = [
    f"<|{name}|>"
    for name in ("endoftext", "im_start", "im_end", "vision_start", "vision_end", "image_pad")
] + ["<|video_pad|>"]
MERGES = [("t", "h"), ("th", "e"), ("Ġ", "the"), ("e", "r"), ("u", "s"), ("us", "er"), ("o", "p")]
TEMPLATE = """
{%- for message in messages %}
  {{- '<|im_start|>' + message.role + '\\n' }}
  {%- for part in message.content %}
    {{- part.text if part.type == 'text' else '<|vision_start|><|image_pad|><|vision_end|>' }}
  {%- endfor %}
  {{- '<|im_end|>\\n' }}
{%- endfor %}"""

TEXT: dict[str, Any] = {
    "num_hidden_layers": 5,
    "hidden_size": 80,
    "intermediate_size": 136,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 24,
    "vocab_size": 272,
    "max_position_embeddings": 4096,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 500.0,
        "mrope_interleaved": True,
        "mrope_section": [6, 3, 3],
    },
    "tie_word_embeddings": True,
}
VISION: dict[str, Any] = {
    "depth": 3,
    "hidden_size": 72,
    "intermediate_size": 104,
    "num_heads": 3,
    "patch_size": 6,
    "num_position_embeddings": 25,
    "out_hidden_size": TEXT["hidden_size"],
    "deepstack_visual_indexes": [0, 1],
}
HEAD: dict[str, Any] = {
    "model_type": "Gr00tN1d7",
    "select_layer": 3,
    "backbone_embedding_dim": TEXT["hidden_size"],
    "max_state_dim": 22,
    "max_action_dim": 20,
    "action_horizon": 14,
    "hidden_size": 56,
    "input_embedding_dim": 96,
    "max_seq_len": 18,
    "max_num_embodiments": 4,
    "rtc_ramp_rate": 3.0,
    "diffusion_model_cfg": {
        "num_layers": 6,
        "num_attention_heads": 2,
        "attention_head_dim": 48,
        "output_dim": 56,
        "norm_type": "ada_norm",
        "interleave_self_attention": True,
        "positional_embeddings": None,
    },
    "vl_self_attention_cfg": {
        "num_layers": 2,
        "num_attention_heads": 4,
        "attention_head_dim": 20,
        "positional_embeddings": None,
    },
}

Shapes = Iterator[tuple[str, tuple[int, ...]]]


def dense(name: str, rows: int, columns: int) -> Shapes:
    yield f"{name}.weight", (rows, columns)
    yield f"{name}.bias", (rows,)


def layer_norm(name: str, width: int) -> Shapes:
    yield from ((f"{name}.{part}", (width,)) for part in ("weight", "bias"))


def vision_shapes(prefix: str) -> Shapes:
    width, side = VISION["hidden_size"], VISION["patch_size"]
    yield f"{prefix}patch_embed.proj.weight", (width, 3, 2, side, side)
    yield f"{prefix}patch_embed.proj.bias", (width,)
    yield f"{prefix}pos_embed.weight", (VISION["num_position_embeddings"], width)
    for index in range(VISION["depth"]):
        block = f"{prefix}blocks.{index}."
        yield from layer_norm(f"{block}norm1", width)
        yield from layer_norm(f"{block}norm2", width)
        yield from dense(f"{block}attn.qkv", 3 * width, width)
        yield from dense(f"{block}attn.proj", width, width)
        yield from dense(f"{block}mlp.linear_fc1", VISION["intermediate_size"], width)
        yield from dense(f"{block}mlp.linear_fc2", width, VISION["intermediate_size"])
    for merger in ("merger", "deepstack_merger_list.0", "deepstack_merger_list.1"):
        yield from layer_norm(f"{prefix}{merger}.norm", width if merger == "merger" else 4 * width)
        yield from dense(f"{prefix}{merger}.linear_fc1", 4 * width, 4 * width)
        yield from dense(f"{prefix}{merger}.linear_fc2", TEXT["hidden_size"], 4 * width)


def text_shapes(prefix: str) -> Shapes:
    width, inner, head = TEXT["hidden_size"], TEXT["intermediate_size"], TEXT["head_dim"]
    queries, keys = TEXT["num_attention_heads"] * head, TEXT["num_key_value_heads"] * head
    yield f"{prefix}embed_tokens.weight", (TEXT["vocab_size"], width)
    yield f"{prefix}norm.weight", (width,)
    for index in range(HEAD["select_layer"]):
        for name, shape in {
            "input_layernorm": (width,),
            "post_attention_layernorm": (width,),
            "self_attn.q_norm": (head,),
            "self_attn.k_norm": (head,),
            "self_attn.q_proj": (queries, width),
            "self_attn.k_proj": (keys, width),
            "self_attn.v_proj": (keys, width),
            "self_attn.o_proj": (width, queries),
            "mlp.gate_proj": (inner, width),
            "mlp.up_proj": (inner, width),
            "mlp.down_proj": (width, inner),
        }.items():
            yield f"{prefix}layers.{index}.{name}.weight", shape


def block_shapes(block: str, width: int, context_width: int) -> Shapes:
    yield from dense(f"{block}attn1.to_q", width, width)
    yield from dense(f"{block}attn1.to_k", width, context_width)
    yield from dense(f"{block}attn1.to_v", width, context_width)
    yield from dense(f"{block}attn1.to_out.0", width, width)
    yield from dense(f"{block}ff.net.0.proj", 4 * width, width)
    yield from dense(f"{block}ff.net.2", width, 4 * width)


def head_shapes(prefix: str) -> Shapes:
    context, width, inner = TEXT["hidden_size"], HEAD["input_embedding_dim"], HEAD["hidden_size"]
    yield from layer_norm(f"{prefix}vlln", context)
    for index in range(HEAD["vl_self_attention_cfg"]["num_layers"]):
        block = f"{prefix}vl_self_attention.transformer_blocks.{index}."
        yield from layer_norm(f"{block}norm1", context)
        yield from layer_norm(f"{block}norm3", context)
        yield from block_shapes(block, context, context)
    for index in range(HEAD["diffusion_model_cfg"]["num_layers"]):
        block = f"{prefix}model.transformer_blocks.{index}."
        yield from dense(f"{block}norm1.linear", 2 * width, width)
        yield from block_shapes(block, width, width if index % 2 else context)
    yield from dense(f"{prefix}model.timestep_encoder.timestep_embedder.linear_1", width, 256)
    yield from dense(f"{prefix}model.timestep_encoder.timestep_embedder.linear_2", width, width)
    yield from dense(f"{prefix}model.proj_out_1", 2 * width, width)
    yield from dense(f"{prefix}model.proj_out_2", inner, width)
    yield f"{prefix}position_embedding.weight", (HEAD["max_seq_len"], width)
    for name, (inputs, outputs) in {
        "state_encoder.layer1": (HEAD["max_state_dim"], inner),
        "state_encoder.layer2": (inner, width),
        "action_encoder.W1": (HEAD["max_action_dim"], width),
        "action_encoder.W2": (2 * width, width),
        "action_encoder.W3": (width, width),
        "action_decoder.layer1": (inner, inner),
        "action_decoder.layer2": (inner, HEAD["max_action_dim"]),
    }.items():
        yield f"{prefix}{name}.W", (HEAD["max_num_embodiments"], inputs, outputs)
        yield f"{prefix}{name}.b", (HEAD["max_num_embodiments"], outputs)


def random_tensor(name: str, shape: tuple[int, ...], seed: str) -> torch.Tensor:
    values = generator_for(f"{seed} {name}").standard_normal(shape)
    if len(shape) == 1 or name.endswith(".b"):
        values = 0.2 * values + name.endswith(".weight")
    elif "embed_tokens" not in name and "position_embedding" not in name:
        # Sharp attention, a loud state and a strong time make the actions depend on every input.
        is_loud = any(part in name for part in ("to_k", "state_encoder", "timestep"))
        inputs = shape[1] if name.endswith(".W") else values[0].size
        values *= (2 if is_loud else 1) / np.sqrt(inputs)
    return torch.from_numpy(values.astype(np.float32)).bfloat16()


def random_tensors(seed: str) -> dict[str, torch.Tensor]:
    shapes = [
        *vision_shapes("backbone.model.model.visual."),
        *text_shapes("backbone.model.model.language_model."),
        *head_shapes("action_head."),
    ]
    return {name: random_tensor(name, shape, seed) for name, shape in shapes}


def write_tokenizer(folder: Path) -> None:
    pieces = [*CONTROL_TOKENS, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    pieces += [left + right for left, right in MERGES]
    tokenizer = Tokenizer(models.BPE({piece: index for index, piece in enumerate(pieces)}, MERGES))
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(QWEN_SPLIT), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(CONTROL_TOKENS)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text(TEMPLATE)


def write_backbone(folder: Path) -> Path:
    """All of a Qwen3-VL model but its weights, which each policy holds for itself."""
    names = ("vision_start", "vision_end", "image", "video")
    config = {f"{name}_token_id": 3 + index for index, name in enumerate(names)}
    sections = {"model_type": "qwen3_vl", "text_config": TEXT, "vision_config": VISION}
    write_json(folder / "config.json", sections | config | {"tie_word_embeddings": True})
    processor = {
        "patch_size": VISION["patch_size"],
        "temporal_patch_size": 2,
        "merge_size": 2,
        # Unlike the published 0.5, these show a channel that is out of place.
        "image_mean": [0.4, 0.5, 0.6],
        "image_std": [0.3, 0.25, 0.2],
        "size": {"shortest_edge": 48 * 48, "longest_edge": 1 << 24},
    }
    write_json(folder / "preprocessor_config.json", processor)
    write_json(folder / "video_preprocessor_config.json", processor)
    write_tokenizer(folder)
    return folder
