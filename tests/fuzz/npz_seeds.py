"""Starts the NPZ fuzzer from archives and single arrays as NumPy writes them."""

import sys
from pathlib import Path

import numpy as np

ARRAYS = [
    np.arange(24, dtype=np.uint8).reshape(2, 4, 3),
    np.arange(6.0).reshape(2, 3).T,
    np.array("é"),
    np.array(b"text"),
    np.float16(1),
    np.zeros(2, [("field", "<i4")]),
]

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    for index, array in enumerate(ARRAYS):
        np.save(folder / f"array{index}", array)
    np.savez(folder / "stored", state=ARRAYS[1], prompt=ARRAYS[2])
    np.savez_compressed(folder / "deflated", state=ARRAYS[0], prompt=ARRAYS[3])
