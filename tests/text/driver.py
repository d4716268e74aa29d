"""The Python side of driver.cc."""

import json
import subprocess

import pytest


class DriverError(Exception):
    """Sloop refused a request with a message. A crash is not one of these."""


@pytest.fixture(scope="module")
def driver(build_folder):
    """Sends one command and returns its answer."""
    with subprocess.Popen(
        [build_folder / "text_driver"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:

        def send(command, **fields):
            process.stdin.write(json.dumps({"command": command, **fields}).encode() + b"\n")
            process.stdin.flush()
            line = process.stdout.readline()
            assert line, f"the driver died with status {process.wait()}"
            answer = json.loads(line)
            if "error" in answer:
                raise DriverError(answer["error"])
            return answer

        yield send
