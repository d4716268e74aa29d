"""WALL-OSS-0.5's network in PyTorch: transformers' Qwen2.5-VL, and an action expert of our own."""

import re
from typing import Any

import torch
import transformers
from torch.nn import functional
from transformers.models.qwen2_5_vl.modeling_qwen2_5_vl import apply_rotary_pos_emb

Tensors = dict[str, torch.Tensor]


def qwen_tensors(tensors: Tensors, config: dict[str, Any]) -> Tensors:
    """The tower and expert 0, as transformers names and splits them."""
    keys = config["hidden_size"] * config["num_key_value_heads"] // config["num_attention_heads"]
    result: Tensors = {}
    for stored, tensor in tensors.items():
        if stored.startswith("action_") or re.search(r"(norms|experts)\.1\.", stored):
            continue
        name = re.sub(r"^model\.", "language_model.", stored).replace("norms.0", "norm")
        name = name.replace("moe.experts.0", "mlp").replace("_experts.0", "")
        if "qkv_proj" in name:
            parts = zip("qkv", tensor.split([config["hidden_size"], keys, keys]), strict=True)
            result |= {name.replace("qkv", part): rows for part, rows in parts}
        elif "gate_up" in name:
            halves = zip(("gate", "up"), tensor.chunk(2), strict=True)
            result |= {name.replace("gate_up", half): rows for half, rows in halves}
        else:
            result[name] = tensor
    return result


class Network:
    """In BF16, the projections of the state and the actions stay in FP32, as the authors' do."""

    def __init__(self, config: dict[str, Any], tensors: Tensors, dtype: torch.dtype) -> None:
        self.config, self.tensors, self.dtype = config, tensors, dtype
        shared = ("hidden_size", "intermediate_size", "num_attention_heads", "num_hidden_layers")
        text = {key: config[key] for key in (*shared, "num_key_value_heads", "rms_norm_eps")}
        text |= {"vocab_size": len(tensors["model.embed_tokens.weight"])}
        text |= {"bos_token_id": None, "eos_token_id": None}
        text["rope_parameters"] = {
            "rope_type": "default",
            "rope_theta": config["rope_theta"],
            "mrope_section": config["rope_scaling"]["mrope_section"],
        }
        tokens = {key: value for key, value in config.items() if key.endswith("token_id")}
        self.qwen = transformers.Qwen2_5_VLModel(
            transformers.Qwen2_5_VLConfig(
                text_config=text, vision_config=config["vision_config"], **tokens
            )
        ).eval()
        self.qwen.load_state_dict(qwen_tensors(tensors, config))
        for parameter in self.qwen.parameters():  # RoPE's buffers stay in FP32.
            parameter.data = parameter.data.to(dtype)

    def dense(self, name: str, values: torch.Tensor) -> torch.Tensor:
        bias = self.tensors.get(f"{name}.bias")
        weight = self.tensors[f"{name}.weight"].to(values.dtype)
        return functional.linear(values, weight, None if bias is None else bias.to(values.dtype))

    def norm(self, name: str, values: torch.Tensor) -> torch.Tensor:
        gains = self.tensors[f"{name}.weight"]
        normalized = functional.rms_norm(values.float(), gains.shape, gains, eps=1e-6)
        return normalized.to(self.dtype)

    def observe(
        self, tokens: torch.Tensor, images: Any, state: torch.Tensor | None, state_token: int
    ) -> None:
        """`state` has its mask beside it, and is None where the tokens spell it."""
        is_image = tokens == self.config["image_token_id"]
        embeddings = self.qwen.language_model.embed_tokens(tokens)
        pixels, grids = images["pixel_values"].to(self.dtype), images["image_grid_thw"]
        embeddings[is_image] = self.qwen.visual(pixels, grids).pooler_output
        if state is not None:
            row = self.dense("action_preprocessor.propri_proj", state)
            padded = functional.pad(row, (0, embeddings.shape[-1] - len(row)))
            embeddings[tokens == state_token] = padded.to(self.dtype)
        positions, _ = self.qwen.get_rope_index(tokens, is_image.long(), image_grid_thw=grids)
        self.cache = self.qwen.language_model(
            inputs_embeds=embeddings, position_ids=positions, use_cache=True
        ).past_key_values
        self.next_position = int(positions.max()) + 1

    def attend(self, index: int, projected: torch.Tensor) -> torch.Tensor:
        rows, heads = len(projected), self.config["num_attention_heads"]
        shared = self.config["num_key_value_heads"]
        split = projected.view(1, rows, heads + 2 * shared, -1).transpose(1, 2)
        queries, keys, values = split.split([heads, shared, shared], dim=1)
        positions = (self.next_position + torch.arange(rows)).expand(3, 1, rows)
        turns = self.qwen.language_model.rotary_emb(projected, positions)
        queries, keys = apply_rotary_pos_emb(queries, keys, *turns)
        keys = torch.cat([self.cache.layers[index].keys, keys], dim=2)
        values = torch.cat([self.cache.layers[index].values, values], dim=2)
        visible = torch.ones(rows, keys.shape[2], dtype=torch.bool)
        if self.config["causal_action_attention_mask"]:
            visible = visible.tril(keys.shape[2] - rows)
        mixed = functional.scaled_dot_product_attention(
            queries, keys, values, visible, enable_gqa=True
        )
        return mixed.transpose(1, 2).reshape(rows, -1)

    def predict(self, actions: torch.Tensor, mask: torch.Tensor, time: float) -> torch.Tensor:
        embedded = self.dense(
            "action_preprocessor.w1", torch.cat([actions, mask.expand_as(actions)], dim=1)
        )
        angles = time * 1e4 ** -torch.linspace(0, 1, embedded.shape[1] // 2)
        features = torch.cat([angles.sin(), angles.cos()]).expand_as(embedded)
        joined = self.dense("action_preprocessor.w2", torch.cat([embedded, features], dim=1))
        stream = self.dense("action_preprocessor.w3", functional.silu(joined)).to(self.dtype)
        for index in range(self.config["num_hidden_layers"]):
            layer = f"model.layers.{index}."
            entering = self.norm(f"{layer}input_layernorms.1", stream)
            mixed = self.attend(index, self.dense(f"{layer}self_attn.qkv_proj_experts.1", entering))
            stream = stream + self.dense(f"{layer}self_attn.o_proj_experts.1", mixed)
            entering = self.norm(f"{layer}post_attention_layernorms.1", stream)
            gate, up = self.dense(f"{layer}moe.experts.1.gate_up_proj", entering).chunk(2, dim=1)
            inner = functional.silu(gate) * up
            stream = stream + self.dense(f"{layer}moe.experts.1.down_proj", inner)
        leaving = self.norm("model.norms.1", stream).float()
        return self.dense("action_preprocessor.action_proj_back", leaving)
