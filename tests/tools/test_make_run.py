"""`make run`, with a stand-in for the program that reports how it was called."""

import os
import subprocess

import pytest

PROGRAM = """#!/bin/sh
if [ "$1" = pull ]; then
  case " $AVAILABLE " in *" $2 "*) exit 0 ;; *) exit 1 ;; esac
fi
printf '%s\\0' "$@"
"""


@pytest.fixture
def make_run(tmp_path, pytestconfig):
    program = tmp_path / "sloop"
    program.write_text(PROGRAM)
    program.chmod(0o755)

    def run(*variables, available=""):
        return subprocess.run(
            ["make", "--silent", "--assume-old=all", "run", f"BUILD={tmp_path}", *variables],
            cwd=pytestconfig.rootpath,
            env={"PATH": os.environ["PATH"], "AVAILABLE": available},
            capture_output=True,
            text=True,
        )

    return run


def test_uses_the_first_model_that_downloads(make_run):
    result = make_run(available="HuggingFaceTB/SmolLM2-135M-Instruct Qwen/Qwen3-0.6B")
    assert result.stdout.split("\0")[:2] == ["run", "Qwen/Qwen3-0.6B"]
    assert "Model: Qwen/Qwen3-0.6B" in result.stderr


def test_says_when_nothing_downloads(make_run):
    result = make_run()
    assert result.returncode != 0
    assert "make run MODEL=" in result.stderr


def test_passes_text_unchanged(make_run):
    model = "/my módels/$HOME"
    prompt = "--is $(error expanded) `echo a` $5 'or' \"so\"? # 100% \\n\nsecond line; é"
    result = make_run(f"MODEL={model}", f"PROMPT={prompt}")
    assert result.stdout.split("\0")[:3] == ["run", model, f"--prompt={prompt}"]
