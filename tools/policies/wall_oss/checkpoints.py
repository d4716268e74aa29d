"""Small WALL-OSS-0.5 checkpoints with random weights, laid out as its authors', and calls on them.

The same name always gives the same values, since the reference's outputs for them are recorded.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from numpy.typing import NDArray
from safetensors.torch import save_file

from tools.policies.common import frame, generator_for, write_json
from tools.policies.groot.weights import Shapes, dense, write_tokenizer

TASK = "Put the red block in the bowl, Éloïse "
COLUMNS = 26
EXECUTED_ACTIONS = 3
INFERENCE_DELAY = 2
VISION: dict[str, Any] = {
    "depth": 3,
    "hidden_act": "silu",
    "hidden_size": 72,
    "intermediate_size": 100,
    "num_heads": 3,
    "out_hidden_size": 96,
    "patch_size": 6,
    "spatial_merge_size": 2,
    "temporal_patch_size": 2,
    "window_size": 36,
    "fullatt_block_indexes": [1],
}
CONFIG: dict[str, Any] = {
    "model_type": "qwen2_5_vl",
    "vision_start_token_id": 3,
    "vision_end_token_id": 4,
    "image_token_id": 5,
    "video_token_id": 6,
    "hidden_act": "silu",
    "hidden_size": 96,
    "intermediate_size": 168,
    "max_position_embeddings": 4096,
    "num_attention_heads": 4,
    "num_hidden_layers": 3,
    "num_key_value_heads": 2,
    "rms_norm_eps": 1e-6,
    "rope_theta": 300.0,
    "rope_scaling": {"type": "mrope", "mrope_section": [2, 4, 6]},
    "vision_config": VISION,
    "vocab_size": 272,  # Stale, as the published one is.
    "num_experts": 2,
    "experts": [
        {"hidden_size": 96, "intermediate_size": 168, "hidden_act": "silu"},
        {"hidden_size": 56, "intermediate_size": 72, "hidden_act": "silu"},
    ],
    "dim_inputs": [96, 56],
    "action_hidden_size": 56,
    "state_hidden_size": 96,
    "attention_moe": True,
    "mlp_moe": True,
    "norm_moe": True,
    "causal_action_attention_mask": True,
    "noise_scheduler": {"s": 0.999},
}
VOCABULARY = 290
PROCESSOR = {
    "image_processor_type": "Qwen2VLImageProcessor",
    "patch_size": 6,
    "merge_size": 2,
    "temporal_patch_size": 2,
    "min_pixels": 24 * 24,
    "max_pixels": 1 << 20,
    "image_mean": [0.4, 0.5, 0.6],
    "image_std": [0.3, 0.25, 0.2],
}
SIZING = {"image_factor": 12, "min_pixels": 24 * 24, "max_pixels": 84 * 84}


def two_arms(suffix: str) -> dict[str, int]:
    layout = {}
    for arm in ("follow_left", "follow_right"):
        layout[f"{arm}_ee_cartesian_pos{suffix}"] = 3
        layout[f"{arm}_ee_rotation_6D{suffix}"] = 6
        layout[f"{arm}_gripper"] = 1
    return layout | {"velocity_decomposed": 3, "height": 1, "head_actions": 2}


def one_arm(prefix: str, gripper: int) -> dict[str, int]:
    parts = {"ee_cartesian_pos": 3, "ee_rotation": 3, "gripper": gripper}
    layout = {f"{prefix}_right_{part}": width for part, width in parts.items()}
    return layout | {"action_padding": COLUMNS - 6 - gripper}


BASE_LAYOUTS = {"dof_config": two_arms("_relative"), "agent_pos_config": two_arms("")}
# "base" is like the published model. "tuned" has the newer schema, and every option turned.
TRAINING: dict[str, dict[str, Any]] = {
    "base": BASE_LAYOUTS
    | {
        "model_type": "qwen2_5",
        "data": BASE_LAYOUTS
        | SIZING
        | {
            "action_horizon_flow": 12,
            "use_state_string_representation": True,
            "state_bins": 512,
            "resolution": {"face_view": 100, "left_wrist_view": 50, "right_wrist_view": -1},
        },
    },
    "tuned": {
        "model_type": "qwen2_5",
        "task": {
            "dof_config": one_arm("master", 1),
            "agent_pos_config": one_arm("follow", 2),
            "action_horizon_flow": 10,
            "use_state_string_representation": False,
            "noise_scheduler": {"s": 0.9},
        },
        "data": SIZING
        | {
            "key_mappings": {
                "camera": {"observation.wrist": "right_wrist_view", "observation.top": "top_view"},
                "state": "observation.state",
            },
            "resolution": {"right_wrist_view": 64, "top_view": 80},
            "use_embodied_system_prompt_ratio": 1.0,
        },
    },
}
CONFIGS = {
    "base": CONFIG,
    "tuned": CONFIG
    | {"causal_action_attention_mask": False, "use_x_pred": True, "state_hidden_size": 64},
}
BASE_CAMERAS = ("face_view", "left_wrist_view", "right_wrist_view")
DATASETS = ("other_robot", "x2_normal")


@dataclass(frozen=True)
class Case:
    checkpoint: str
    cameras: tuple[str, ...] = ()
    masked_parts: tuple[str, ...] = ()
    overlap: str = "off"  # With any other, the second call counts.

    @property
    def flags(self) -> list[str]:
        flags = ["--overlap", self.overlap]
        if self.cameras:
            flags += ["--cameras", ",".join(self.cameras), "--embodiment", DATASETS[1]]
        if self.masked_parts:
            flags += ["--masked-parts", ",".join(self.masked_parts)]
        return flags

    def observations(self) -> list[dict[str, Any]]:
        return [observe(self.checkpoint, call) for call in range(1 if self.overlap == "off" else 2)]


CASES = {
    "base": Case("base", BASE_CAMERAS),
    "one_arm": Case("base", BASE_CAMERAS[::2], masked_parts=("left", "height")),
    "tuned": Case("tuned"),
    "warm_start": Case("base", BASE_CAMERAS, overlap="warm-start"),
    "real_time": Case("base", BASE_CAMERAS, overlap="real-time"),
}


def observe(checkpoint: str, call: int = 0) -> dict[str, Any]:
    generator = generator_for(f"wall {checkpoint} {call}")
    wide, tall, large = (frame(generator, *size) for size in ((97, 160), (61, 40), (90, 131)))
    # Some values lie beyond the statistics, on either side.
    state = generator.uniform(-2, 2, COLUMNS).astype(np.float32)
    observation: dict[str, Any]
    if checkpoint == "base":
        observation = dict(zip(BASE_CAMERAS, (wide, tall, large), strict=True)) | {"state": state}
    else:
        observation = {
            "observation.wrist": tall.transpose(2, 0, 1),
            "observation.top": wide,
            "observation.state": state[:8],
        }
    horizon = 12 if checkpoint == "base" else 10
    return observation | {
        "prompt": TASK,
        "noise": generator.standard_normal((horizon, COLUMNS)).astype(np.float32),
        "executed_actions": EXECUTED_ACTIONS,
        "inference_delay": INFERENCE_DELAY,
    }


def tensor_shapes(checkpoint: str) -> Shapes:
    width, side = VISION["hidden_size"], VISION["patch_size"]
    yield "visual.patch_embed.proj.weight", (width, 3, 2, side, side)
    for index in range(VISION["depth"]):
        block = f"visual.blocks.{index}."
        yield from ((f"{block}norm{number}.weight", (width,)) for number in (1, 2))
        yield from dense(f"{block}attn.qkv", 3 * width, width)
        yield from dense(f"{block}attn.proj", width, width)
        yield from dense(f"{block}mlp.gate_up_proj", 2 * VISION["intermediate_size"], width)
        yield from dense(f"{block}mlp.down_proj", width, VISION["intermediate_size"])
    hidden = CONFIG["hidden_size"]
    yield "visual.merger.ln_q.weight", (width,)
    yield from dense("visual.merger.mlp.0", 4 * width, 4 * width)
    yield from dense("visual.merger.mlp.2", hidden, 4 * width)

    yield "model.embed_tokens.weight", (VOCABULARY, hidden)
    keys = hidden * CONFIG["num_key_value_heads"] // CONFIG["num_attention_heads"]
    for expert, sizes in enumerate(CONFIG["experts"]):
        width, inner = sizes["hidden_size"], sizes["intermediate_size"]
        yield f"model.norms.{expert}.weight", (width,)
        for index in range(CONFIG["num_hidden_layers"]):
            layer = f"model.layers.{index}."
            yield f"{layer}input_layernorms.{expert}.weight", (width,)
            yield f"{layer}post_attention_layernorms.{expert}.weight", (width,)
            yield from dense(
                f"{layer}self_attn.qkv_proj_experts.{expert}", hidden + 2 * keys, width
            )
            yield f"{layer}self_attn.o_proj_experts.{expert}.weight", (width, hidden)
            yield f"{layer}moe.experts.{expert}.gate_up_proj.weight", (2 * inner, width)
            yield f"{layer}moe.experts.{expert}.down_proj.weight", (width, inner)

    width = CONFIG["action_hidden_size"]
    yield "action_preprocessor.w1.weight", (width, 2 * COLUMNS)
    yield "action_preprocessor.w2.weight", (width, 2 * width)
    yield "action_preprocessor.w3.weight", (width, width)
    yield "action_preprocessor.action_proj_back.weight", (COLUMNS, width)
    if checkpoint == "tuned":
        rows = CONFIGS[checkpoint]["state_hidden_size"]
        yield "action_preprocessor.propri_proj.weight", (rows, 2 * COLUMNS)


def random_tensor(name: str, shape: tuple[int, ...]) -> torch.Tensor:
    values = generator_for(name).standard_normal(shape)
    if len(shape) == 1:
        values = 0.3 * values + name.endswith(".weight")
    elif "embed_tokens" not in name:
        # Sharp attention and a loud state make the actions depend on every input.
        is_loud = any(part in name for part in ("qkv", "propri", "w2"))
        values *= (1.5 if is_loud else 1) / np.sqrt(values[0].size)
    tensor = torch.from_numpy(values.astype(np.float32))
    return tensor if len(shape) == 1 or "action_preprocessor" in name else tensor.bfloat16()


def random_range(name: str, width: int) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """The least value of each column, and the distance to the greatest."""
    generator = generator_for(name)
    least, extent = generator.uniform(-2, 0.2, width), generator.uniform(2, 4, width)
    return least.astype(np.float32), extent.astype(np.float32)


def write_normalizer(path: Path) -> None:
    normalizer = torch.nn.Module()
    normalizer.min, normalizer.delta = torch.nn.ParameterDict(), torch.nn.ParameterDict()
    for dataset in DATASETS:
        least, extent = random_range(f"{path.name} {dataset}", COLUMNS)
        normalizer.min[dataset], normalizer.delta[dataset] = map(torch.from_numpy, (least, extent))
    torch.save(normalizer.state_dict(), path)


def write_checkpoint(name: str, folder: Path) -> Path:
    tensors = {tensor: random_tensor(tensor, shape) for tensor, shape in tensor_shapes(name)}
    save_file(tensors, folder / "model.safetensors")
    write_json(folder / "config.json", CONFIGS[name])
    write_json(folder / "preprocessor_config.json", PROCESSOR)
    (folder / "config.yml").write_text(yaml.dump(TRAINING[name], sort_keys=False))
    write_tokenizer(folder)
    if name == "base":
        write_normalizer(folder / "normalizer_action.pth")
        write_normalizer(folder / "normalizer_propri.pth")
    else:
        statistics = {}
        for feature, width in (("observation.state", 8), ("action", 7)):
            least, extent = random_range(feature, width)
            statistics[feature] = {"q01": least.tolist(), "q99": (least + extent).tolist()}
        write_json(folder / "norm_stats.json", {"norm_stats": statistics})
    return folder
