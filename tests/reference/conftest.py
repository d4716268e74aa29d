import functools

import numpy as np
import pytest

from tools.logits import Reference, random_ids
from tools.recipes import SMALL, SMALL_VOCABULARY

MEASURED = "measured"


@pytest.fixture
def sloop_logits(sloop, tmp_path):
    def compute(folder, ids, device="cpu", kernels=None, weights="bf16", decode_last=0, kv="bf16"):
        path = tmp_path / "logits.npy"
        options = ["--device", device, "--weights", weights, "--kv", kv, "--out", path]
        if kernels:
            options += ["--kernels", kernels]
        if decode_last:
            options += ["--decode-last", decode_last]
        sloop("logits", folder, "--ids", ",".join(map(str, ids)), *options)
        logits = np.load(path)
        path.unlink()
        assert logits.dtype == np.float32
        assert np.isfinite(logits).all()
        return logits

    return compute


@pytest.fixture(scope="session")
def random_reference(tiny_checkpoint):
    @functools.cache
    def of(recipe):
        ids = random_ids(SMALL[recipe].positions, SMALL_VOCABULARY)
        return Reference.compute(tiny_checkpoint(recipe), ids)

    return of


@pytest.fixture
def report(record_property):
    """Adds a line to the figures that end the run, whether the test passes or not."""
    return functools.partial(record_property, MEASURED)


@pytest.fixture
def assert_matches(sloop_logits, report):
    """Holds Sloop's BF16 logits to a reference, in prefill and in decode."""

    def check(reference, device, kernel_sets, decode_last):
        split = len(reference.ids) - decode_last
        phases = {"prefill": slice(split), "decode": slice(split, None)}
        results = []
        for kernels in kernel_sets:
            logits = sloop_logits(
                reference.folder, reference.ids, device, kernels, decode_last=decode_last
            )
            for phase, positions in phases.items():
                if reference.ids[positions]:
                    results.append(reference.error_ratios(logits, positions))
                    report(f"{kernels} {phase}: {results[-1]}")
        assert all(ratios.within_bound() for ratios in results), results

    return check


def pytest_terminal_summary(terminalreporter):
    lines = [
        f"{result.nodeid.split('::')[-1]} {line}"
        for outcome in ("passed", "failed")
        for result in terminalreporter.getreports(outcome)
        for name, line in result.user_properties
        if name == MEASURED
    ]
    if lines:
        terminalreporter.section("measured; x is a multiple of transformers' own BF16 error")
        terminalreporter.write_line("\n".join(lines))
