"""Starts the GGUF fuzzer from the smallest whole models, of each architecture and type."""

import itertools
import sys
from pathlib import Path

import gguf
import numpy as np

from tools.gguf_checkpoint import finish

Type = gguf.GGMLQuantizationType
TYPES = [Type.F16, Type.BF16, Type.Q8_0, Type.Q4_0, Type.Q4_1, Type.Q5_0, Type.Q5_1, Type.MXFP4]
TYPES += [Type.Q2_K, Type.Q3_K, Type.Q4_K, Type.Q5_K, Type.Q6_K, Type.IQ4_NL, Type.IQ4_XS]
HIDDEN = 256
TOKENS = ["a", "b", "ab", "<s>"]


def attention(gated):
    shapes = {"attn_q": (4 if gated else 2, HIDDEN), "attn_k": (2, HIDDEN), "attn_v": (2, HIDDEN)}
    return shapes | {"attn_output": (HIDDEN, 2)}


HEAD_NORMS = {"attn_q_norm": (2,), "attn_k_norm": (2,)}
MLP = {"ffn_gate": (1, HIDDEN), "ffn_up": (1, HIDDEN), "ffn_down": (HIDDEN, 1)}
EXPERTS = {f"{name}_shexp": shape for name, shape in MLP.items()} | {
    **{f"{name}_exps": (2, *shape) for name, shape in MLP.items()},
    "ffn_gate_inp": (2, HIDDEN),
    "ffn_gate_inp_shexp": (HIDDEN,),
}
DELTA = {
    "attn_qkv_gate": (12, HIDDEN),
    "ssm_beta_alpha": (8, HIDDEN),
    "ssm_conv1d": (8, 2),
    "ssm_a": (4,),
    "ssm_dt.bias": (4,),
    "ssm_norm": (1,),
    "ssm_out": (HIDDEN, 4),
}
DRAFT = {f"nextn.{name}": (HIDDEN,) for name in ("enorm", "hnorm", "shared_head_norm")}
DRAFT["nextn.eh_proj"] = (HIDDEN, 2 * HIDDEN)
BIASES = {f"attn_{name}.bias": (2,) for name in "qkv"}
BLOCKS = {
    "llama": [attention(False) | MLP],
    "qwen2": [attention(False) | BIASES | MLP],
    "qwen3": [attention(False) | HEAD_NORMS | MLP],
    "qwen35": [DELTA | MLP, attention(True) | HEAD_NORMS | MLP | DRAFT],
    "qwen35moe": [DELTA | EXPERTS, attention(True) | HEAD_NORMS | EXPERTS],
}
SETTINGS = {
    "context_length": 64,
    "embedding_length": HIDDEN,
    "feed_forward_length": 1,
    "attention.head_count": 1,
    "attention.key_length": 2,
}
HYBRID_SETTINGS = {
    "ssm.conv_kernel": 2,
    "ssm.state_size": 1,
    "ssm.group_count": 2,
    "ssm.time_step_rank": 4,
    "ssm.inner_size": 4,
    "expert_count": 2,
    "expert_used_count": 1,
    "expert_feed_forward_length": 1,
    "expert_shared_feed_forward_length": 1,
}


def add_keys(writer, is_hybrid):
    for key, value in (SETTINGS | (HYBRID_SETTINGS if is_hybrid else {})).items():
        writer.add_uint32(f"{writer.arch}.{key}", value)
    writer.add_block_count(len(BLOCKS[writer.arch]))
    writer.add_nextn_predict_layers(int(writer.arch == "qwen35"))
    writer.add_rope_dimension_sections([1, 0, 0, 0])
    writer.add_rope_scaling_type(gguf.RopeScalingType.YARN)
    writer.add_rope_scaling_factor(2)
    writer.add_sampling_temp(0.5)
    writer.add_tokenizer_model("llama" if writer.arch == "llama" else "gpt2")
    writer.add_tokenizer_pre("qwen2")
    writer.add_token_list(TOKENS)
    writer.add_token_types([1, 1, 1, 3])
    writer.add_token_scores([0.0, -1.0, -2.0, 0.0])
    writer.add_token_merges(["a b"])
    writer.add_bos_token_id(3)
    writer.add_eos_token_id(3)
    writer.add_chat_template("{{ 1 }}")


def write_seed(path, architecture, kinds):
    writer = gguf.GGUFWriter(path, architecture)
    is_hybrid = architecture.startswith("qwen35")
    add_keys(writer, is_hybrid)
    norms = dict.fromkeys(
        ["attn_norm", "post_attention_norm" if is_hybrid else "ffn_norm"], (HIDDEN,)
    )
    shapes = {"token_embd": (len(TOKENS), HIDDEN), "output_norm": (HIDDEN,), "rope_freqs": (1,)}
    for index, block in enumerate(BLOCKS[architecture]):
        shapes |= {f"blk.{index}.{name}": shape for name, shape in (block | norms).items()}
    for name, shape in shapes.items():
        stored = name if name.endswith(("ssm_a", "bias")) else f"{name}.weight"
        if len(shape) > 1 and shape[-1] % HIDDEN == 0:
            kind = next(kinds)
            data = np.full(gguf.quant_shape_to_byte_shape(shape, kind), 0x21, np.uint8)
            writer.add_tensor(stored, data, raw_dtype=kind)
        else:
            writer.add_tensor(stored, np.full(shape, -1 if "ssm_a" in name else 1, np.float16))
    finish(writer, path)


if __name__ == "__main__":
    types = itertools.cycle(TYPES)
    for name in BLOCKS:
        write_seed(Path(sys.argv[1]) / f"{name}.gguf", name, types)
