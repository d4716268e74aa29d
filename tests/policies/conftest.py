import functools
import shutil

import pytest
from openpi_client.websocket_client_policy import WebsocketClientPolicy

from tests.server.harness import Server
from tools.policies.checkpoints import write_policy


class PolicyServer(Server):
    def robot(self, **options):
        return WebsocketClientPolicy(*self.address, **options)


@pytest.fixture(scope="session")
def policy_folder(tmp_path_factory):
    return functools.cache(lambda name: write_policy(name, tmp_path_factory.mktemp(name)))


@pytest.fixture
def policy_copy(policy_folder, tmp_path):
    return lambda name: shutil.copytree(policy_folder(name), tmp_path / name)


@pytest.fixture(scope="session")
def serve_policy(build_folder):
    def start(folder, *flags, device="cpu", env=None):
        command = [build_folder / "sloop", "serve", folder, "--port", 0, "--device", device]
        return PolicyServer([*command, "--threads", 1, *flags], env or {})

    return start


@pytest.fixture
def refusal(sloop):
    def run(folder, *flags, command="serve"):
        where = ["--port", 0] if command == "serve" else []
        result = sloop(
            command, folder, *where, *flags, check=False, timeout=60, env={"HF_HUB_OFFLINE": 1}
        )
        assert (result.returncode, result.stdout) == (1, b"")
        return result.stderr.decode()

    return run


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
