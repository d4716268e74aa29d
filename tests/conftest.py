"""Fixtures for every Python test. Heavy libraries load only in the fixtures that need them."""

import functools
import json
import os
import subprocess
from pathlib import Path

import pytest

from tools.recipes import SMALL

ROOT = Path(__file__).resolve().parent.parent
REAL_MODEL = os.environ.get("SLOOP_REAL_MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.fixture(scope="session")
def build_folder():
    """The CMake folder: $SLOOP_BUILD, or build/."""
    return Path(os.environ.get("SLOOP_BUILD", ROOT / "build")).resolve()


@pytest.fixture(scope="session")
def sloop(build_folder):
    """Runs the program and returns a CompletedProcess with bytes.

    `env` adds to the environment, and a value of None removes a variable.
    """
    program = build_folder / "sloop"
    if not program.exists():
        pytest.fail(f"{program} does not exist: run make, or set SLOOP_BUILD")

    def run(*arguments, input=b"", env=None, check=True, timeout=600, cwd=None):
        environment = os.environ | (env or {})
        result = subprocess.run(
            [program, *map(str, arguments)],
            input=input,
            env={name: str(value) for name, value in environment.items() if value is not None},
            capture_output=True,
            timeout=timeout,
            cwd=cwd,
        )
        if check and result.returncode != 0:
            pytest.fail(
                f"sloop exited with {result.returncode}: {result.stderr.decode(errors='replace')}"
            )
        return result

    return run


@pytest.fixture(scope="session")
def kernel_sets(sloop):
    """Gives a device's kernel sets, the fastest first, and skips the test where it has none."""
    devices = {entry["device"]: entry for entry in json.loads(sloop("devices", "--json").stdout)}

    def of(device):
        if device != "cpu" and devices[device]["problem"]:
            pytest.skip(f"no {device} device: {devices[device]['problem']}")
        assert devices[device]["kernel_sets"]
        return devices[device]["kernel_sets"]

    return of


@pytest.fixture(scope="session")
def shared_folder():
    """Published configs and templates that may lie beside the repository."""
    folder = ROOT.parent / "shared"
    if not folder.is_dir():
        pytest.skip(f"{folder} is absent")
    return folder


@pytest.fixture(scope="session")
def real_model():
    """A small published checkpoint, in the Hugging Face cache."""
    from huggingface_hub import snapshot_download

    try:
        folder = snapshot_download(REAL_MODEL, allow_patterns=["*.json", "*.safetensors"])
    except OSError as error:
        pytest.skip(f"cannot download {REAL_MODEL}: {error}")
    return Path(folder)


@pytest.fixture(scope="session")
def tiny_checkpoint(tmp_path_factory):
    """Gives the folder of a small random checkpoint. Copy it before you change it.

    The argument is a family (qwen3_5, qwen3, qwen2, llama) or another name in tools/recipes.py.
    """

    @functools.cache
    def make(family):
        from tools.random_checkpoint import write_random_checkpoint

        return write_random_checkpoint(SMALL[family], tmp_path_factory.mktemp(family))

    return make


@pytest.fixture(scope="session")
def media_model(tmp_path_factory):
    """The same for a name in tools/media/recipes.py, with all its small files."""

    @functools.cache
    def make(name):
        from tools.media.checkpoints import write_media_model

        return write_media_model(name, tmp_path_factory.mktemp("media") / name)

    return make


@pytest.fixture(scope="session")
def whisper(sloop):
    pulled = sloop("pull", "openai/whisper-tiny", check=False)
    if pulled.returncode != 0:
        pytest.skip(f"cannot download whisper-tiny: {pulled.stderr.decode().strip()}")
    return Path(pulled.stdout.decode().strip())


@pytest.fixture(scope="session")
def retrieval_model(tmp_path_factory):
    """The same for a name in tools/retrieval/recipes.py, with a tokenizer."""

    @functools.cache
    def make(name):
        from tools.retrieval.checkpoints import write_small_model

        return write_small_model(name, tmp_path_factory.mktemp("retrieval") / name)

    return make
