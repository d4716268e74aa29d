"""Files of torch.save(), as PyTorch writes them and as they get damaged."""

import io
import random
import subprocess
import zipfile
from pathlib import Path

import pytest
import torch

VALUES = torch.arange(24.0).view(2, 3, 4) / 8 - 1
TENSORS = {
    "plain": VALUES,
    "view": VALUES.permute(2, 0, 1)[1:, :, ::2],
    "repeated": VALUES[1, 2].expand(300, 4),
    "scalar": torch.tensor(0.1, dtype=torch.float64),
    "empty": torch.zeros(0, 3),
    "half": VALUES.half(),
    "brain.é": torch.nn.Parameter(VALUES.bfloat16()),
}


def saved(value, **options):
    file = io.BytesIO()
    torch.save(value, file, **options)
    return file.getvalue()


def repacked(archive, change=lambda name, contents: contents):
    """Deflated, and with the sizes of ZIP64."""
    file = io.BytesIO()
    with pytest.MonkeyPatch.context() as patch, zipfile.ZipFile(io.BytesIO(archive)) as source:
        patch.setattr(zipfile, "ZIP64_LIMIT", 0)
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as target:
            for name in source.namelist():
                with target.open(name, "w", force_zip64=True) as member:
                    member.write(change(name, source.read(name)))
    return file.getvalue()


@pytest.fixture
def read(build_folder, tmp_path):
    def run(contents):
        (tmp_path / "file.pth").write_bytes(contents)
        command = [build_folder / "weights_driver", tmp_path / "file.pth"]
        return subprocess.run(command, capture_output=True, errors="replace", check=False)

    return run


@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize("pack", [bytes, repacked])
@pytest.mark.parametrize("tensors", [TENSORS, torch.nn.Linear(3, 2).state_dict()])
def test_values_are_pytorchs(read, tensors, pack, protocol):
    result = read(pack(saved(tensors, pickle_protocol=protocol)))
    rows = [line.split(";") for line in result.stdout.splitlines()]
    assert [name for name, _, _ in rows] == sorted(tensors), result.stderr
    for name, shape, values in rows:
        assert tuple(map(int, shape.split())) == tensors[name].shape
        assert list(map(float, values.split())) == tensors[name].flatten().tolist()


def test_code_is_named_and_never_run(read, tmp_path):
    class Toucher:
        def __reduce__(self):
            return Path.touch, (tmp_path / "touched",)

    result = read(saved({"min.a": Toucher()}))
    assert result.returncode == 1
    assert "which is never run" in result.stderr
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (saved(TENSORS)[:-30], "cut short"),
        (saved(TENSORS).replace(b"plain", b"plaid"), "damaged"),
        (saved(TENSORS, _use_new_zipfile_serialization=False), "save it again"),
        (saved(VALUES), "not a dictionary"),
        (saved({"a": 1}), "not a dictionary"),
        (saved({"a": [VALUES]}), "opcode"),
        (saved({"a": VALUES.long()}), "torch.LongStorage"),
        (saved({"a": torch.zeros(1).expand(1 << 20, 1 << 20)}), "over the limit"),
        (saved({"a" * (1 << 20): VALUES}), "over the limit"),
        (repacked(saved(TENSORS), lambda name, old: old[:4] if "/0" in name else old), "past its"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_refused(read, contents, cause):
    result = read(contents)
    assert result.returncode == 1
    assert "file.pth" in result.stderr
    assert cause in result.stderr


def test_changed_pickles_never_crash(read):
    generator = random.Random(0)

    def change(name, contents):
        changed = bytearray(contents)
        if name.endswith(".pkl"):
            changed[generator.randrange(len(changed))] = generator.choice(contents)
        return changed

    archive = saved(TENSORS)
    assert {read(repacked(archive, change)).returncode for _ in range(60)} == {0, 1}
