"""Starts the observation fuzzer from messages as OpenPI's client writes them."""

import sys
from pathlib import Path

import numpy as np
from openpi_client import msgpack_numpy

OBSERVATIONS = [
    {"image": np.ones((4, 9, 3), np.uint8), "state": np.zeros(3), "prompt": np.array("é")},
    {"image": np.ones((3, 2, 1), np.float32), "state": [1, -2.5, np.int8(3)], "a": {"b": None}},
    {"image": np.zeros((1, 1, 3), np.float16), "state": np.float32(1), "reset": True},
]

if __name__ == "__main__":
    for index, observation in enumerate(OBSERVATIONS):
        (Path(sys.argv[1]) / f"seed{index}").write_bytes(msgpack_numpy.packb(observation))
