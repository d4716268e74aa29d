"""The program starts on any x86-64 only if AVX code stays inside its kernel set's functions."""

import platform
import re
import subprocess

import pytest


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86-64 has several kernel sets")
def test_avx_instructions_stay_in_their_kernel_sets(build_folder):
    library = build_folder / "src/backends/cpu/libsloop_cpu.a"
    listing = subprocess.check_output(
        ["objdump", "--disassemble", "--demangle", "--no-show-raw-insn", library], text=True
    )
    functions = [text.partition("\n") for text in listing.split("\n\n")]
    with_avx = [name for name, _, code in functions if re.search(r":\tv\w+ .*%[xyz]mm", code)]
    with_avx512 = [name for name, _, code in functions if "%zmm" in code]

    assert with_avx512
    assert [name for name in with_avx if not re.search("cpu::avx(2|512)::", name)] == []
    assert [name for name in with_avx512 if "cpu::avx512::" not in name] == []
