"""Each family against transformers, with random weights."""

import tempfile
from pathlib import Path

import pytest

from tools.logits import Reference, random_ids
from tools.mistakes import MISTAKES
from tools.recipes import SMALL, WIDE

# More than a KV page, so that decode has to start a new one.
DECODED = 69


@pytest.mark.parametrize("recipe", WIDE)
def test_published_widths_on_cuda(recipe, kernel_sets, assert_matches):
    kernels = kernel_sets("cuda")
    import torch

    from tools.random_checkpoint import write_random_checkpoint

    device = "cuda" if torch.cuda.is_available() else "cpu"
    ids = random_ids(WIDE[recipe].positions, WIDE[recipe].config["vocab_size"])
    # pytest would keep these gigabytes after the run.
    with tempfile.TemporaryDirectory() as folder:
        checkpoint = write_random_checkpoint(WIDE[recipe], Path(folder), device)
        reference = Reference.compute(checkpoint, ids, device)
        torch.cuda.empty_cache()
        assert_matches(reference, "cuda", kernels, DECODED)


@pytest.mark.parametrize("recipe", SMALL)
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_unusual_geometry(device, recipe, kernel_sets, random_reference, assert_matches):
    kernels = kernel_sets(device)
    assert_matches(random_reference(recipe), device, kernels, DECODED)


@pytest.mark.parametrize("name", MISTAKES)
def test_bound_catches(name, random_reference, sloop_logits, report, tmp_path):
    mistake = MISTAKES[name]
    reference = random_reference(mistake.recipe)
    mistaken = mistake.plant(reference.folder, tmp_path / "mistaken")
    ratios = reference.error_ratios(sloop_logits(mistaken, reference.ids))
    report(str(ratios))
    assert not ratios.within_bound()
