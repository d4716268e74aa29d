"""tools/setup.sh, on a PATH that holds only what each test puts there."""

import shutil
import subprocess

import pytest


@pytest.fixture
def set_up(tmp_path, pytestconfig):
    for name in ("bash", "dirname", "env"):
        (tmp_path / name).symlink_to(shutil.which(name))

    def run(*programs):
        for name in programs:
            (tmp_path / name).write_text('#!/bin/sh\necho "$@"\n')
            (tmp_path / name).chmod(0o755)
        command = [pytestconfig.rootpath / "tools/setup.sh", "lint"]
        return subprocess.run(command, env={"PATH": str(tmp_path)}, capture_output=True, text=True)

    return run


def test_installs_only_what_is_missing(set_up):
    result = set_up("apt-get", "sudo", "clang-format-19")
    assert result.returncode == 0
    assert result.stdout.endswith("install -qq clang-tidy-22 shellcheck\n")


def test_leaves_a_complete_machine_alone(set_up):
    result = set_up("apt-get", "sudo", "clang-format-19", "clang-tidy-22", "shellcheck")
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_lists_what_is_missing_without_apt(set_up):
    result = set_up("clang-tidy-22")
    assert result.returncode == 1
    assert result.stderr.endswith("  clang-format-19\n  shellcheck\n")
