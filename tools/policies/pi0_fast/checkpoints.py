"""Small pi0-FAST checkpoints, laid out as LeRobot saves them.

Random weights would never write "Action: ". So the first channels of the residual stream are kept
for a token's role, and the last MLP steps from each role to the next. Which action token comes, or
"|", is left to the random rest.
"""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from tools.policies.cases import Case
from tools.policies.checkpoints import (
    BACKBONE,
    JOINTS,
    TASKS,
    paligemma_shapes,
    random_tensor,
    write_json_tokenizer,
    write_lerobot_config,
    write_processor,
)
from tools.policies.common import generator_for, write_json

VOCABULARY = 384
SKIPPED_TOKENS = 8
ACTION_TOKENS = 40
MOST_WRITTEN = 16
LEAST_COEFFICIENT = -125  # Zero is then the last but two of the characters that take one byte.
OPENING = ["<bos>", "Action", ":", "▁"]
ACTION_ROLE = len(OPENING)
ROLES = ACTION_ROLE + 1

RECIPES = {"usual": ("MEAN_STD", False), "relative": ("QUANTILES", True)}
# These calls were picked for the clear leads that `record.py` demands.
CASES = {
    "closed": Case("usual", first_call=75),
    "unclosed": Case("usual", first_call=8),
    "relative": Case("relative", first_call=12),
    "long_task": Case("usual", task=" and ".join(TASKS * 4), first_call=41),
}


def make_weights(ids: dict[str, int]) -> dict[str, torch.Tensor]:
    tensors = {name: random_tensor(name, shape) for name, shape in paligemma_shapes(VOCABULARY)}
    paligemma = "paligemma_with_expert.paligemma."
    gemma = f"{paligemma}model.language_model."
    for name, tensor in tensors.items():
        if "projector" in name or (gemma in name and ("o_proj" in name or "down_proj" in name)):
            tensor[:ROLES] = 0
        if gemma in name and ("q_proj" in name or "v_proj" in name):
            tensor *= 1.6  # So that a token depends on what came before, and on its place.

    table = tensors[f"{paligemma}lm_head.weight"]
    table[:, :ROLES] = 0
    for role, token in enumerate(OPENING):
        table[ids[token], role] = 1
    end = VOCABULARY - SKIPPED_TOKENS
    table[[*range(end - ACTION_TOKENS, end), ids["|"]], ACTION_ROLE] = 1

    last = f"{gemma}layers.{BACKBONE.layers - 1}."
    tensors[f"{last}post_attention_layernorm.weight"][:ROLES] = 0
    for module in ("gate_proj", "up_proj"):
        tensors[f"{last}mlp.{module}.weight"][:ROLES] = torch.eye(ROLES, BACKBONE.hidden)
    down = tensors[f"{last}mlp.down_proj.weight"]
    down[:, :ROLES] = 0
    for role in range(ROLES):
        down[min(role + 1, ACTION_ROLE), role] = 4
    # With negative gains, the tied head does not repeat the token that it has just read.
    gains = tensors[f"{gemma}norm.weight"]
    gains -= 2
    gains[:ROLES] = 0
    return {f"model.{name}": tensor.bfloat16() for name, tensor in tensors.items()}


def write_action_tokenizer(folder: Path) -> None:
    generator = generator_for("action tokens")
    spelling = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    names: dict[str, int] = {}
    while len(names) < ACTION_TOKENS:
        coefficients = generator.randint(-20, 21, generator.randint(2, 12))
        text = "".join(chr(value - LEAST_COEFFICIENT) for value in coefficients)
        names.setdefault(spelling.pre_tokenize_str(text)[0][0], len(names))
    tokenizer = Tokenizer(models.BPE(names, []))
    tokenizer.pre_tokenizer = spelling
    tokenizer.decoder = decoders.ByteLevel()
    (folder / "bpe_tokenizer").mkdir(parents=True)
    tokenizer.save(str(folder / "bpe_tokenizer" / "tokenizer.json"))
    settings = {"min_token": LEAST_COEFFICIENT, "scale": 8, "vocab_size": ACTION_TOKENS}
    write_json(folder / "processor_config.json", settings)


def write_pi0_fast(name: str, folder: Path) -> Path:
    """`name` is a key of RECIPES."""
    mode, is_relative = RECIPES[name]
    config = {
        "image_resolution": [70, 70],
        "max_decoding_steps": MOST_WRITTEN,
        "fast_skip_tokens": SKIPPED_TOKENS,
        "temperature": 0.0,
    }
    normalizer = write_lerobot_config(folder, "pi0_fast", mode, config)
    relative = {"enabled": is_relative, "exclude_joints": ["gripper"], "action_names": JOINTS}
    before: dict[str, dict[str, Any]] = {
        "rename_observations_processor": {"rename_map": {}},
        "to_batch_processor": {},
        "relative_actions_processor": relative,
        "normalizer_processor": normalizer,
        "pi0_fast_prepare_state_tokenizer_processor_step": {},
        "tokenizer_processor": {"max_length": 100, "tokenizer_name": "google/paligemma-3b-pt-224"},
        "action_tokenizer_processor": {"action_tokenizer_name": "lerobot/fast-action-tokenizer"},
    }
    after = {
        "unnormalizer_processor": normalizer,
        "absolute_actions_processor": {"enabled": is_relative},
    }
    write_processor(folder, "policy_preprocessor", before)
    write_processor(folder, "policy_postprocessor", after)
    write_json_tokenizer(folder, ("Action", ":", "|"), VOCABULARY)
    ids = json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]
    save_file(make_weights(ids), folder / "model.safetensors")
    write_action_tokenizer(folder / "action_tokenizer")
    return folder
