"""The Python side of driver.cc."""

import subprocess

import pytest

from tests.text.driver import DriverError


@pytest.fixture(scope="session")
def media_driver(build_folder):
    """Runs one command and returns its bytes."""

    def run(*words):
        command = [build_folder / "media_driver", *map(str, words)]
        result = subprocess.run(command, capture_output=True, timeout=600)
        assert result.returncode in (0, 1), f"the driver died with status {result.returncode}"
        if result.returncode == 1:
            raise DriverError(result.stderr.decode())
        return result.stdout

    return run
