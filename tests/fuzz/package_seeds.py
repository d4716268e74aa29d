"""Starts the package fuzzer from matrices of 4 by 96 in each format."""

import json
import struct
import sys
from pathlib import Path

ROW_BYTES = {"q4": 72, "q8": 136, "bf16": 256, "f16": 256, "f32": 512}
ROW_BYTES |= {"k4": 84, "k6": 116, "k8": 164, "fp4": 76, "fp8": 140}
RECIPE = {"program": "", "source": "", "random_weights": False, "weights": "", "importance": ""}


def seed(name: str, row_bytes: int) -> bytes:
    header = {
        "m.bias": {"dtype": "F32", "shape": [4], "data_offsets": [0, 16]},
        "m.weight": {
            "dtype": "U8",
            "shape": [4, row_bytes],
            "data_offsets": [16, 16 + 4 * row_bytes],
        },
        "stack": {
            "dtype": "U8",
            "shape": [2, 4, row_bytes],
            "data_offsets": [16 + 4 * row_bytes, 16 + 12 * row_bytes],
        },
    }
    text = json.dumps(header).encode()
    weights = struct.pack("<Q", len(text)) + text + b"\x31" * (16 + 12 * row_bytes)
    manifest = {
        "checksum": "0" * 32,
        "format_version": 1,
        "recipe": RECIPE,
        "files": {"model.safetensors": {"bytes": len(weights), "xxh128": "1" * 32}},
        "matrices": {
            "m.weight": {"format": name, "shape": [4, 96]},
            "stack": {"format": name, "shape": [2, 4, 96]},
        },
    }
    return json.dumps(manifest).encode() + b"\0" + weights


if __name__ == "__main__":
    for name, row_bytes in ROW_BYTES.items():
        (Path(sys.argv[1]) / name).write_bytes(seed(name, row_bytes))
