"""Starts the .pth fuzzer from files as PyTorch writes them, deflated ones, and their pickles."""

import sys
import zipfile
from pathlib import Path

import torch

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    values = torch.arange(12.0).view(3, 4)
    dictionaries = [
        torch.nn.Linear(2, 3).state_dict(),
        {"min.a": values.T[1:], "delta.a": torch.nn.Parameter(values.double())},
    ]
    for index, (tensors, protocol) in enumerate(zip(dictionaries, (2, 4), strict=True)):
        torch.save(tensors, folder / f"whole{index}", pickle_protocol=protocol)
        with (
            zipfile.ZipFile(folder / f"whole{index}") as stored,
            zipfile.ZipFile(folder / f"deflated{index}", "w", zipfile.ZIP_DEFLATED) as deflated,
        ):
            (folder / f"pickle{index}").write_bytes(stored.read(f"whole{index}/data.pkl"))
            for name in stored.namelist():
                deflated.writestr(name, stored.read(name))
