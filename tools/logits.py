"""Logits from transformers, and the measures by which Sloop's are compared with them."""

import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Logits = NDArray[np.floating]  # [positions, vocabulary]

# Sloop's error may be this many times that of transformers in BF16.
BOUND = 3.0


def random_ids(count: int, vocabulary: int) -> list[int]:
    return random.Random(0).choices(range(vocabulary), k=count)


def load_transformers(folder: Path, precision: str) -> Any:
    # These take seconds to import, which a comparison of two back ends need not pay.
    import torch
    import transformers

    torch.backends.cudnn.allow_tf32 = False
    architecture = transformers.AutoConfig.from_pretrained(folder).architectures[0]
    model, loading = getattr(transformers, architecture).from_pretrained(
        folder, dtype=getattr(torch, precision), output_loading_info=True
    )
    if loading["missing_keys"]:
        raise ValueError(f"{folder} lacks {sorted(loading['missing_keys'])}")
    return model


def transformers_logits(folder: Path, ids: list[int], precision: str, device: str) -> Logits:
    import torch

    model = load_transformers(folder, precision)
    with torch.no_grad():
        output = model.to(device)(torch.tensor([ids], device=device), use_cache=False)
    return np.asarray(output.logits[0].float().cpu())


def root_mean_square(values: Logits) -> float:
    return float(np.sqrt(np.mean(np.square(values, dtype=np.float64))))


def kl_divergence(expected: Logits, actual: Logits) -> float:
    """KL(expected || actual) in nats, averaged over positions."""

    def log_softmax(logits: Logits) -> Logits:
        shifted = logits.astype(np.float64) - logits.max(axis=1, keepdims=True)
        return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True)))

    truth = log_softmax(expected)
    return float((np.exp(truth) * (truth - log_softmax(actual))).sum(axis=1).mean())


@dataclass(frozen=True)
class ErrorRatios:
    """An error from the FP32 logits, as a multiple of transformers' own error in BF16."""

    overall: float  # Root mean square.
    worst_position: float  # Shows a fault at one position, such as a chunk's edge.

    def within_bound(self) -> bool:
        return self.overall <= BOUND and self.worst_position <= BOUND

    def __str__(self) -> str:
        return f"{self.overall:.2f}x overall, {self.worst_position:.2f}x at the worst position"


@dataclass(frozen=True)
class Reference:
    folder: Path
    ids: list[int]
    exact: Logits
    bf16: Logits

    @classmethod
    def compute(cls, folder: Path, ids: list[int], device: str = "cpu") -> "Reference":
        exact = transformers_logits(folder, ids, "float32", device)
        return cls(folder, ids, exact, transformers_logits(folder, ids, "bfloat16", device))

    def error_ratios(self, logits: Logits, positions: slice = slice(None)) -> ErrorRatios:
        if logits.shape != self.exact.shape:
            raise ValueError(f"the logits have shape {logits.shape}, not {self.exact.shape}")
        error = np.linalg.norm(logits - self.exact, axis=1)[positions]
        noise = np.linalg.norm(self.bf16 - self.exact, axis=1)
        return ErrorRatios(
            overall=root_mean_square(error) / root_mean_square(noise[positions]),
            worst_position=float(error.max() / noise.max()),
        )
