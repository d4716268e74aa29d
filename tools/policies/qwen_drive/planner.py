"""Qwen-Drive's planning expert in PyTorch, as our own reference."""

import math
from typing import Any

import torch
from torch.nn import functional

# What torch.logspace(0, log10(16), 16) gives in BF16 on a GPU, where the authors trained and run.
FOURIER_FREQUENCIES = torch.tensor(
    [
        1.0,
        1.203125,
        1.4453125,
        1.7421875,
        2.09375,
        2.515625,
        3.015625,
        3.65625,
        4.375,
        5.28125,
        6.375,
        7.625,
        9.125,
        11.125,
        13.3125,
        15.9375,
    ]
)


class Planner:
    def __init__(self, config: dict[str, Any], tensors: dict[str, Any], dtype: torch.dtype) -> None:
        self.config, self.dtype = config, dtype
        self.tensors = {
            name.removeprefix("planning_expert."): tensor.to(dtype)
            for name, tensor in tensors.items()
        }

    def dense(self, name: str, values: torch.Tensor) -> torch.Tensor:
        weight, bias = self.tensors[f"{name}.weight"], self.tensors.get(f"{name}.bias")
        return functional.linear(values.to(self.dtype), weight, bias)

    def perceptron(self, name: str, values: torch.Tensor) -> torch.Tensor:
        return self.dense(f"{name}.2", functional.silu(self.dense(f"{name}.0", values)))

    def norm(self, name: str, values: torch.Tensor) -> torch.Tensor:
        gains, epsilon = self.tensors[f"{name}.weight"].float(), self.config["rms_norm_eps"]
        return functional.rms_norm(values.float(), gains.shape, gains, epsilon).to(self.dtype)

    def rotate(self, heads: torch.Tensor, first_position: int) -> torch.Tensor:
        """`heads` is [head, point, channel]. The angles are BF16 in any precision, as trained."""
        pairs = sum(self.config["mrope_section"])
        frequencies = (self.config["rope_theta"] ** -(torch.arange(pairs) / pairs)).bfloat16()
        positions = (first_position + torch.arange(heads.shape[1])).bfloat16()
        angles = torch.outer(positions, frequencies).to(self.dtype)
        cosine, sine = angles.cos(), angles.sin()
        real, imaginary, rest = heads.split([pairs, pairs, heads.shape[2] - 2 * pairs], dim=2)
        return torch.cat(
            [real * cosine - imaginary * sine, imaginary * cosine + real * sine, rest], dim=2
        )

    def attend(self, layer: str, entering: torch.Tensor, scene: Any, position: int) -> torch.Tensor:
        points, size = len(entering), self.config["head_dim"]
        groups = self.config["num_key_value_heads"]
        each = self.config["num_attention_heads"] // groups
        packed = self.dense(f"{layer}qkv_proj", entering).view(points, groups, -1, size)
        queries, gates, keys, values = (
            part.flatten(1, 2).transpose(0, 1) for part in packed.split([each, each, 1, 1], dim=2)
        )
        queries = self.rotate(self.norm(f"{layer}q_norm", queries), position)
        keys = self.rotate(self.norm(f"{layer}k_norm", keys), position)
        mixed = functional.scaled_dot_product_attention(
            queries,
            torch.cat([scene.keys[0], keys], dim=1),
            torch.cat([scene.values[0], values], dim=1),
            enable_gqa=True,
        )
        return self.dense(f"{layer}o_proj", (mixed * gates.sigmoid()).transpose(0, 1).flatten(1))

    def predict(
        self, points: torch.Tensor, time: float, car: dict[str, Any], scenes: Any, position: int
    ) -> torch.Tensor:
        """The end of the flow. `car` has each encoder's input, and `scenes` the VLM's caches."""
        points = points.to(self.dtype)
        angles = 2 * math.pi * points.float()[:, :, None] * FOURIER_FREQUENCIES
        fourier = torch.cat([angles.sin(), angles.cos()], dim=2).flatten(1)
        rates = 1e4 ** -torch.linspace(0, 1, self.config["time_embed_dim"] // 2)
        angles = self.config["time_embed_scale"] * time * rates
        timing = self.perceptron("time_mlp", torch.cat([angles.sin(), angles.cos()]))
        encoded = {name: self.perceptron(name, values) for name, values in car.items()}
        parts = torch.broadcast_tensors(
            self.dense("trajectory_proj", points),
            self.perceptron("fourier_encoder.net", fourier),
            timing,
            encoded["history_encoder"],
            self.tensors["waypoint_embed.weight"][: len(points)],
            encoded["history_velocity_encoder"],
            encoded["history_acceleration_encoder"],
        )
        stream = self.perceptron("query_fusion", torch.cat(parts, dim=1))
        condition = functional.silu(timing + encoded["nav_mlp"] + encoded["ego_mlp"])
        for index in range(self.config["num_hidden_layers"]):
            layer = f"layers.{index}."
            first, second = self.dense(f"{layer}adaln_modulation.1", condition).view(2, 3, -1)
            entering = self.norm(f"{layer}input_layernorm", stream) * (1 + first[1]) + first[0]
            scene = scenes[index // self.config["layers_per_kv"]]
            stream = stream + (1 + first[2]) * self.attend(layer, entering, scene, position)
            entering = self.norm(f"{layer}post_attention_layernorm", stream)
            entering = entering * (1 + second[1]) + second[0]
            gate, up = self.dense(f"{layer}gate_up_proj", entering).chunk(2, dim=1)
            inner = functional.silu(gate) * up
            stream = stream + (1 + second[2]) * self.dense(f"{layer}down_proj", inner)
        return self.dense("out_proj", self.norm("final_layernorm", stream)).float()
