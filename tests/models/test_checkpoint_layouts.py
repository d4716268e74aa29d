"""The same weights, stored in the other ways that people have them, give the same logits."""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

TABLE = "model.embed_tokens.weight"
HEAD = "lm_head.weight"


@pytest.fixture
def logits(sloop, tmp_path):
    def of(folder):
        path = tmp_path / "logits.npy"
        sloop("logits", folder, "--ids", "3,1,4,1,5", "--device", "cpu", "--out", path)
        return np.load(path)

    return of


@pytest.fixture
def rewritten(tmp_path):
    """Copies a checkpoint with `change` applied to its tensors and `settings` to its config."""

    def write(folder, change, **settings):
        copy = tmp_path / "copy"
        shutil.copytree(folder, copy)
        save_file(change(load_file(folder / "model.safetensors")), copy / "model.safetensors")
        config = json.loads((folder / "config.json").read_text())
        (copy / "config.json").write_text(json.dumps(config | settings))
        return copy

    return write


@pytest.mark.parametrize("prefix", ["model.", "language_model.", ""])
def test_tensor_prefixes(prefix, tiny_checkpoint, logits, rewritten):
    def rename(tensors):
        return {name.replace("model.language_model.", prefix): t for name, t in tensors.items()}

    original = tiny_checkpoint("qwen3_5")
    assert "model.language_model.norm.weight" in load_file(original / "model.safetensors")
    assert np.array_equal(logits(rewritten(original, rename)), logits(original))


def test_tied_table_stored_under_the_name_of_the_head(tiny_checkpoint, logits, rewritten):
    def rename(tensors):
        return {HEAD if name == TABLE else name: tensor for name, tensor in tensors.items()}

    original = tiny_checkpoint("qwen2")
    assert np.array_equal(logits(rewritten(original, rename)), logits(original))


def test_head_of_its_own_overrules_a_config_that_ties_it(tiny_checkpoint, logits, rewritten):
    original = tiny_checkpoint("llama")
    copy = rewritten(original, dict, tie_word_embeddings=True)
    assert np.array_equal(logits(copy), logits(original))


def test_experts_stacked_in_one_layer_and_single_in_the_next(tiny_checkpoint, logits, rewritten):
    def stack(tensors):
        prefix = "model.language_model.layers.0.mlp.experts"
        gate, up, down = (
            torch.stack([tensors.pop(f"{prefix}.{expert}.{kind}.weight") for expert in range(11)])
            for kind in ("gate_proj", "up_proj", "down_proj")
        )
        return tensors | {
            f"{prefix}.gate_up_proj": torch.cat([gate, up], dim=1),
            f"{prefix}.down_proj": down,
        }

    original = tiny_checkpoint("qwen3_5_moe")
    assert np.array_equal(logits(rewritten(original, stack)), logits(original))


@pytest.mark.parametrize("expert", [0, 10])
def test_a_missing_expert_is_named(expert, tiny_checkpoint, rewritten, sloop, tmp_path):
    missing = f"layers.1.mlp.experts.{expert}.up_proj.weight"

    def drop(tensors):
        return {name: tensor for name, tensor in tensors.items() if not name.endswith(missing)}

    copy = rewritten(tiny_checkpoint("qwen3_5_moe"), drop)
    result = sloop("logits", copy, "--ids", "1", "--out", tmp_path / "logits.npy", check=False)
    assert result.returncode == 1
    assert missing in result.stderr.decode()
