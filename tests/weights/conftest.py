import json
import subprocess

import numpy as np
import pytest

from tests.text.driver import driver  # noqa: F401
from tools.logits import random_ids, root_mean_square
from tools.recipes import SMALL, SMALL_VOCABULARY, Recipe

# Every matrix is a whole number of 256-column blocks wide, and a key head has three value heads.
BLOCK_WIDTHS = SMALL["qwen3_5"].config["text_config"] | {
    "architectures": ["Qwen3_5ForCausalLM"],
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_hidden_layers": 2,
    "layer_types": ["linear_attention", "full_attention"],
    "num_attention_heads": 4,
    "head_dim": 64,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 128,
}


@pytest.fixture(scope="session")
def block_checkpoint(tmp_path_factory):
    from tools.random_checkpoint import write_random_checkpoint

    return write_random_checkpoint(Recipe(BLOCK_WIDTHS), tmp_path_factory.mktemp("blocks"))


@pytest.fixture(scope="session")
def assert_weights(build_folder):
    """Holds the matrices that Sloop reads from a checkpoint to `expected`, by name."""

    def check(model, expected, ulps=0):
        requests = [
            str(word) for name, values in expected.items() for word in (name, *values.shape)
        ]
        result = subprocess.run(
            [build_folder / "weights_driver", model, *requests], capture_output=True
        )
        assert result.returncode == 0, result.stderr.decode()
        found = np.frombuffer(result.stdout, np.float32)
        for name, values in expected.items():
            actual, found = found[: values.size].reshape(values.shape), found[values.size :]
            np.testing.assert_allclose(actual, values, rtol=ulps * 2.0**-23, err_msg=name)

    return check


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def device(request, sloop):
    devices = {entry["device"]: entry for entry in json.loads(sloop("devices", "--json").stdout)}
    if problem := devices[request.param]["problem"]:
        pytest.skip(f"no {request.param} device: {problem}")
    return request.param


@pytest.fixture
def logits_error(sloop, tmp_path):
    """How far a model's logits are from those of a plain one, as a share of their size."""

    def logits(model, *options):
        ids = ",".join(map(str, random_ids(150, SMALL_VOCABULARY)))
        path = tmp_path / "logits.npy"
        sloop(
            "logits",
            model,
            "--ids",
            ids,
            "--decode-last",
            8,
            "--out",
            path,
            "--threads",
            1,
            *options,
        )
        return np.load(path)

    def measure(model, plain, *options, device="cpu"):
        expected = logits(plain, "--weights", "bf16", "--device", device)
        actual = logits(model, "--device", device, *options)
        return root_mean_square(actual - expected) / root_mean_square(expected)

    return measure


@pytest.fixture
def refusal(sloop, tmp_path):
    """The one line with which Sloop refuses a model."""

    def line(model):
        result = sloop("logits", model, "--ids", "1", "--out", tmp_path / "out.npy", check=False)
        assert result.returncode == 1
        (message,) = result.stderr.decode().splitlines()
        return message

    return line
