"""A small Qwen-Drive checkpoint with random weights, laid out as the published one, and scenes.

The same name always gives the same values, since the reference's outputs for them are recorded.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file

from tools.policies.common import frame, generator_for, write_json
from tools.policies.groot.weights import VISION, Shapes, dense, vision_shapes, write_tokenizer

VIEWS = ("front", "front_left", "front_right")
FRAMES = 4
HISTORY_POINTS = 16
POINTS = 20
TEXT: dict[str, Any] = {
    "model_type": "qwen3_5_text",
    "vocab_size": 272,
    "hidden_size": VISION["out_hidden_size"],
    "intermediate_size": 136,
    "num_hidden_layers": 4,
    "layer_types": ["linear_attention", "full_attention"] * 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 48,
    "max_position_embeddings": 4096,
    "rms_norm_eps": 1e-6,
    "eos_token_id": 0,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 3000.0,
        "partial_rotary_factor": 0.5,
        "mrope_interleaved": True,
        "mrope_section": [4, 4, 4],
    },
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 24,
    "linear_value_head_dim": 40,
    "linear_conv_kernel_dim": 4,
}
EXPERT: dict[str, Any] = {
    "hidden_size": 56,
    "intermediate_size": 88,
    "num_hidden_layers": 4,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 48,
    "layers_per_kv": 2,
    "rms_norm_eps": 1e-5,
    "time_embed_dim": 24,
    "time_embed_scale": 1000.0,
    "fourier_num_features": 16,
    "fourier_max_frequency": 16.0,
    "nav_command_classes": 3,
    "ego_status_dim": 8,
    "history_dynamics_dim": 2,
    "rope_theta": 3000.0,
    "partial_rotary_factor": 0.5,
    "mrope_section": [4, 4, 4],
}
CONFIG: dict[str, Any] = {
    "model_type": "qwen_drive",
    "num_future_points": POINTS,
    "num_history_points": HISTORY_POINTS,
    "trajectory_point_dim": 3,
    "trajectory_scale": [6.0, 4.0, 2.0],
    "num_inference_steps": 10,
    "noise_init_std": 1.0,
    "min_one_minus_t": 0.15,
    "history_image_pixels": 36 * 36,
    "current_image_pixels": 72 * 72,
    "image_patch_size": VISION["patch_size"],
    "image_temporal_patch_size": 2,
    "image_spatial_merge_size": 2,
    "min_reasoning_tokens": 2,
    "max_reasoning_tokens": 4,
    "expert_config": EXPERT,
    "vlm_config": {
        "model_type": "qwen3_5",
        "vision_start_token_id": 3,
        "vision_end_token_id": 4,
        "image_token_id": 5,
        "video_token_id": 6,
        "tie_word_embeddings": False,
        "text_config": TEXT,
        "vision_config": VISION | {"deepstack_visual_indexes": []},
    },
}


@dataclass(frozen=True)
class Case:
    scene: str
    planner: str = "planner-sft"
    steps: int = 10
    instruction: str | None = None
    reasons: bool = False

    @property
    def flags(self) -> list[str]:
        flags = [] if self.steps == 10 else ["--flow-steps", str(self.steps)]
        if self.planner != "planner-sft":
            return [*flags, "--planner", self.planner]
        return [*flags, "--reasoning", "on"] if self.reasons else flags

    def observations(self) -> list[dict[str, Any]]:
        own_text = {} if self.instruction is None else {"instruction_text": self.instruction}
        return [observe(self.scene) | own_text]


CASES = {
    "left": Case("left"),
    "own_text": Case("right", steps=4, instruction="Pull over to the right, Éloïse.\n" * 12),
    "fast_features": Case("left", planner="planner-fast", steps=1),
    # No choice of a token is close in these. The first runs into the limit. The second would end
    # too early, and then ends by itself.
    "reasoning": Case("straight 0", reasons=True),
    "rl_planner": Case("straight 32", planner="planner-rl", reasons=True),
}


def observe(scene: str) -> dict[str, Any]:
    """A car that has just turned through the angle at which headings wrap."""
    generator = generator_for(f"drive {scene}")
    sizes = zip(VIEWS, ((97, 160), (61, 40), (15, 22)), strict=True)
    images = {
        view: {str(index): frame(generator, *size) for index in range(FRAMES)}
        for view, size in sizes
    }
    history = generator.uniform(0, 0.4, (HISTORY_POINTS, 3)).cumsum(axis=0)
    history -= history[-1]
    history[0, 2] = -3.1
    history[1:4, 2] = 3.0
    command = {"straight": 0, "left": 1, "right": 2}[scene.split()[0]]
    return {
        "images": images,
        "history": history,
        "history_velocity": generator.standard_normal((HISTORY_POINTS, 2)).astype(np.float32),
        "history_acceleration": generator.standard_normal((HISTORY_POINTS, 2)),
        "ego_velocity": [1.5, -0.25],
        "ego_acceleration": generator.standard_normal(2),
        "driving_command": np.eye(4)[command],
        "nav_command": command,
        "noise": generator.standard_normal((POINTS, 3)).astype(np.float32),
    }


def language_shapes(prefix: str) -> Shapes:
    width, inner, head = TEXT["hidden_size"], TEXT["intermediate_size"], TEXT["head_dim"]
    queries, keys = TEXT["num_attention_heads"] * head, TEXT["num_key_value_heads"] * head
    heads = TEXT["linear_num_value_heads"]
    values = heads * TEXT["linear_value_head_dim"]
    convolved = 2 * TEXT["linear_num_key_heads"] * TEXT["linear_key_head_dim"] + values
    mixers: dict[str, dict[str, tuple[int, ...]]] = {
        "full_attention": {
            "self_attn.q_norm.weight": (head,),
            "self_attn.k_norm.weight": (head,),
            "self_attn.q_proj.weight": (2 * queries, width),
            "self_attn.k_proj.weight": (keys, width),
            "self_attn.v_proj.weight": (keys, width),
            "self_attn.o_proj.weight": (width, queries),
        },
        "linear_attention": {
            "linear_attn.A_log": (heads,),
            "linear_attn.dt_bias": (heads,),
            "linear_attn.conv1d.weight": (convolved, 1, TEXT["linear_conv_kernel_dim"]),
            "linear_attn.norm.weight": (TEXT["linear_value_head_dim"],),
            "linear_attn.in_proj_qkv.weight": (convolved, width),
            "linear_attn.in_proj_z.weight": (values, width),
            "linear_attn.in_proj_a.weight": (heads, width),
            "linear_attn.in_proj_b.weight": (heads, width),
            "linear_attn.out_proj.weight": (width, values),
        },
    }
    shared: dict[str, tuple[int, ...]] = {
        "input_layernorm.weight": (width,),
        "post_attention_layernorm.weight": (width,),
        "mlp.gate_proj.weight": (inner, width),
        "mlp.up_proj.weight": (inner, width),
        "mlp.down_proj.weight": (width, inner),
    }
    yield f"{prefix}embed_tokens.weight", (TEXT["vocab_size"], width)
    yield f"{prefix}norm.weight", (width,)
    for index, kind in enumerate(TEXT["layer_types"]):
        for name, shape in (mixers[kind] | shared).items():
            yield f"{prefix}layers.{index}.{name}", shape


def planner_shapes() -> Shapes:
    width, head = EXPERT["hidden_size"], EXPERT["head_dim"]
    for name, inputs in {
        "fourier_encoder.net": 3 * 2 * EXPERT["fourier_num_features"],
        "time_mlp": EXPERT["time_embed_dim"],
        "nav_mlp": 3,
        "ego_mlp": 8,
        "history_encoder": 3 * HISTORY_POINTS,
        "history_velocity_encoder": 2 * HISTORY_POINTS,
        "history_acceleration_encoder": 2 * HISTORY_POINTS,
        "query_fusion": 7 * width,
    }.items():
        yield from dense(f"{name}.0", width, inputs)
        yield from dense(f"{name}.2", width, width)
    yield from dense("trajectory_proj", width, 3)
    yield from dense("out_proj", 3, width)
    yield "waypoint_embed.weight", (POINTS, width)
    yield "final_layernorm.weight", (width,)
    queries = EXPERT["num_attention_heads"] * head
    for index in range(EXPERT["num_hidden_layers"]):
        yield from dense(f"layers.{index}.adaln_modulation.1", 6 * width, width)
        for name, shape in {
            "input_layernorm": (width,),
            "post_attention_layernorm": (width,),
            "q_norm": (head,),
            "k_norm": (head,),
            "qkv_proj": (2 * queries + 2 * EXPERT["num_key_value_heads"] * head, width),
            "o_proj": (width, queries),
            "gate_up_proj": (2 * EXPERT["intermediate_size"], width),
            "down_proj": (width, EXPERT["intermediate_size"]),
        }.items():
            yield f"layers.{index}.{name}.weight", shape


def random_tensor(name: str, shape: tuple[int, ...], seed: str) -> torch.Tensor:
    values = generator_for(f"{seed} {name}").standard_normal(shape)
    if name.endswith("A_log"):
        values -= 3  # Heads that remember from a few tokens to hundreds.
    elif len(shape) == 1:
        adds_one = "language_model" in name and "linear_attn" not in name
        values = 0.2 * values + (name.endswith(".weight") and not adds_one)
        values += "q_norm" in name  # Sharp attention lets single tokens of a long prompt count.
    elif "embed_tokens" not in name and "waypoint_embed" not in name:
        values /= np.sqrt(values[0].size)
    if name == "fourier_encoder.net.0.weight" and seed == "planner-fast":
        values *= 3
    elif name == "fourier_encoder.net.0.weight":
        # The fastest features turn a rounding of the waypoints into noise, which would hide faults.
        values /= 4 * np.tile(np.geomspace(1, 16, EXPERT["fourier_num_features"]), 6)
    if name == "out_proj.bias":
        values[2] = 2.5  # The headings then all wrap around, and none is near the edge.
    if name == "out_proj.weight":
        values[2] /= 6
    if name == "vlm.lm_head.weight":
        values[2] *= 5  # So that some reasoning ends by itself.
    return torch.from_numpy(values.astype(np.float32)).bfloat16()


def write_checkpoint(folder: Path) -> Path:
    shapes = [*vision_shapes("vlm.model.visual."), *language_shapes("vlm.model.language_model.")]
    shapes.append(("vlm.lm_head.weight", (TEXT["vocab_size"], TEXT["hidden_size"])))
    tensors = {
        name: random_tensor(name, shape, "") for name, shape in shapes if "deepstack" not in name
    }
    save_file(tensors, folder / "model.safetensors")
    for planner in ("planner-sft", "planner-rl", "planner-fast"):
        prefix = "planning_expert." if planner == "planner-sft" else ""
        (folder / planner).mkdir()
        tensors = {
            prefix + name: random_tensor(name, shape, planner) for name, shape in planner_shapes()
        }
        save_file(tensors, folder / planner / "model.safetensors")
    write_json(folder / "config.json", CONFIG)
    write_tokenizer(folder)
    return folder
