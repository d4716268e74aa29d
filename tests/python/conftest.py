"""The package as CMake builds it, in the build folder's python/."""

import os
import subprocess
import sys
import textwrap
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.policies.conftest import no_proxy, policy_folder, serve_policy  # noqa: F401
from tests.server.conftest import hybrid_model  # noqa: F401
from tests.server.harness import PATIENCE

BUILD = Path(os.environ.get("SLOOP_BUILD", Path(__file__).parents[2] / "build")).resolve()
sys.path.insert(0, str(BUILD / "python"))


@pytest.fixture(scope="session")
def program(sloop):
    """The fixture `sloop`, under a name that the package does not have."""
    return sloop


@pytest.fixture(scope="session")
def run_python():
    """Runs a script in an interpreter of its own, which must end well, and gives what it prints."""

    def run(script, *arguments):
        result = subprocess.run(
            [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)],
            env=os.environ | {"PYTHONPATH": str(BUILD / "python")},
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout

    return run


@pytest.fixture(scope="session")
def serving():
    """Serves a policy from a thread, for a `with` statement."""
    from sloop import PolicyServer

    @contextmanager
    def serve(policy, api_key="", **options):
        server = PolicyServer(policy, port=0, api_key=api_key, **options)
        listening = threading.Event()
        thread = threading.Thread(target=server.serve_forever, args=[listening.set], daemon=True)
        thread.start()
        try:
            assert listening.wait(PATIENCE)
            yield server
        finally:
            server.stop()
            thread.join(PATIENCE)
        assert not thread.is_alive()

    return serve
