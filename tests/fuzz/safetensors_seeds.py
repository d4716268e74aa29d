"""Starts the safetensors fuzzer from a matrix of 8 by 96 in each format."""

import json
import math
import struct
import sys
from pathlib import Path

# One element of each type.
ELEMENTS = {
    "F32": struct.pack("<f", 0.5),
    "F16": b"\x00\x38",
    "BF16": b"\x00\x3f",
    "F8_E4M3": b"\x38",
    "U8": b"\x21",
    "I8": b"\x85",
    "I32": struct.pack("<i", 1),
}
GROUPS = {"a": {"format": "pack-quantized", "weights": {"num_bits": 4, "group_size": 32}}}
COMPRESSED = {"quant_method": "compressed-tensors", "config_groups": GROUPS}
FP4_SCALES = {"weight_scale": ("F8_E4M3", [8, 6])}
GROUP_MAJOR = {"scales": ("F16", [3, 8]), "qzeros": ("I32", [3, 1])}
SEEDS = [
    (None, {"weight": ("BF16", [8, 96])}),
    (
        {"quant_method": "modelopt", "quant_algo": "NVFP4"},
        FP4_SCALES | {"weight": ("U8", [8, 48]), "weight_scale_2": ("F32", [])},
    ),
    (
        COMPRESSED,
        FP4_SCALES | {"weight_packed": ("U8", [8, 48]), "weight_global_scale": ("F32", [1])},
    ),
    (
        {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [4, 64]},
        {"weight": ("F8_E4M3", [8, 96]), "weight_scale_inv": ("F32", [2, 2])},
    ),
    (
        COMPRESSED,
        {
            "weight": ("I8", [8, 96]),
            "weight_scale": ("F16", [8, 1]),
            "weight_zero_point": ("I8", [8, 1]),
        },
    ),
    (
        COMPRESSED,
        {
            "weight_packed": ("I32", [8, 12]),
            "weight_scale": ("BF16", [8, 3]),
            "weight_zero_point": ("I32", [1, 3]),
            "weight_g_idx": ("I32", [96]),
        },
    ),
    ({"quant_method": "awq", "version": "gemm"}, GROUP_MAJOR | {"qweight": ("I32", [96, 1])}),
    (
        {"quant_method": "gptq", "bits": 4, "group_size": 40, "checkpoint_format": "gptq_v2"},
        GROUP_MAJOR | {"qweight": ("I32", [12, 8]), "g_idx": ("I32", [96])},
    ),
]


def seed(settings, tensors, indexed):
    header, data = {}, b""
    for kind, (dtype, shape) in ({"bias": ("F32", [8])} | tensors).items():
        start, data = len(data), data + ELEMENTS[dtype] * math.prod(shape)
        header[f"m.{kind}"] = {"dtype": dtype, "shape": shape, "data_offsets": [start, len(data)]}
    config = json.dumps({"quantization_config": settings})
    index = json.dumps({"weight_map": dict.fromkeys(header, "shard")}) if indexed else ""
    # The spaces let a number grow without a change to the header's length.
    text = json.dumps(header).encode()
    return f"{config}\0{index}\0".encode() + struct.pack("<Q", len(text)) + text + data


if __name__ == "__main__":
    for number, (settings, tensors) in enumerate(SEEDS):
        (Path(sys.argv[1]) / f"seed{number}").write_bytes(seed(settings, tensors, number == 0))
