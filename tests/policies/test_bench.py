"""What `sloop bench` reports of a policy. No test depends on how long anything takes."""

import json

import numpy as np
import pytest

from tools.policies.checkpoints import BACKBONE, EXPERT, HEAD_SIZE, HEADS


@pytest.fixture
def bench(sloop, policy_folder):
    def run(name, *flags):
        return sloop("bench", policy_folder(name), "--device", "cpu", *flags).stdout.decode()

    return run


def test_each_time_contains_the_one_before_it(bench):
    flags = ["--preset", "droid", "--runs", 150, "--frame-width", 64, "--frame-height", 48]
    report = json.loads(bench("droid", *flags, "--json"))
    assert (report["frame_width"], report["frame_height"]) == (64, 48)
    assert report["contract"]["action_horizon"] == 15
    assert report["random_weights"] is False
    stages = [report[name] for name in ("network_ms", "policy_ms", "round_trip_ms")]
    runs = np.array([stage["runs"] for stage in stages])
    assert runs.shape == (3, 150)
    assert (np.diff(runs, axis=0) > 0).all()
    for stage in stages:
        expected = np.percentile(stage["runs"], [50, 99], method="inverted_cdf")
        assert [stage["p50"], stage["p99"]] == expected.tolist()


@pytest.mark.parametrize(("name", "tokens"), [("libero", 10), ("aloha", 200)])
def test_the_prompt_has_the_length_that_was_asked_for(bench, name, tokens):
    table = bench(name, "--preset", name, "--prompt-tokens", tokens, "--runs", 1)
    assert f", {tokens} tokens," in table
    assert "round trip" in table


@pytest.mark.parametrize(
    ("flags", "steps"),
    [("--flow-steps 4", 4), ("--overlap warm-start --executed-actions 2", 1)],
)
def test_the_profile_counts_the_steps(bench, flags, steps):
    report = json.loads(bench("quantiles", *flags.split(), "--runs", 1, "--profile", "--json"))
    calls = {op["op"]: op["calls"] for op in report["profile"]}
    assert calls[f"linear {(HEADS + 2) * HEAD_SIZE} x {EXPERT.hidden}"] == steps * EXPERT.layers
    assert calls[f"linear {BACKBONE.hidden} x {BACKBONE.mlp_width}"] == BACKBONE.layers - 1
