"""From raw observation to action, against what LeRobot and openpi gave for the same noise."""

import pytest

from tools.policies.cases import CASES
from tools.policies.common import read_records, relative_error

RECORDS = read_records("pi05")


@pytest.fixture
def error_ratio(serve_policy, policy_folder):
    """Sloop's error as a multiple of the reference's own in BF16."""

    def measure(name, *flags, device="cpu", folder=None):
        case = CASES[name]
        with serve_policy(
            folder or policy_folder(case.checkpoint), *flags, device=device
        ) as server:
            robot = server.robot()
            actions = [robot.infer(observation)["actions"] for observation in case.observations()]
        return relative_error(actions[-1], RECORDS[name])

    return measure


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_actions_match(error_ratio, kernel_sets, name, device):
    kernel_sets(device)
    ratio = error_ratio(name, *CASES[name].flags, device=device)
    print(f"{name} on {device}: {ratio:.2f} times the reference's BF16 error")
    assert ratio <= 3


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("quantiles", "--image-keys observation.images.front,observation.images.wrist"),
        ("quantiles", "--discrete-state off"),
        ("quantiles", "--flow-steps 9"),
        ("relative", "--delta-columns 0,1,2,3,4,5"),
        ("early_lerobot", ""),
        ("warm_start", ""),
        ("real_time", ""),
        ("libero", "--preset libero --discrete-state on"),
        ("aloha", "--preset aloha --image-keys images/cam_high,images/cam_left_wrist"),
    ],
)
def test_a_wrong_setting_would_show(error_ratio, name, flags):
    assert error_ratio(name, *flags.split()) > 3


def test_flags_stand_in_for_a_preset(error_ratio):
    flags = [
        "--image-keys=observation/exterior_image_1_left,observation/wrist_image_left",
        "--state-key=observation/joint_position,observation/gripper_position",
        "--discrete-state=on",
        "--delta-columns=none",
        "--action-horizon=15",
    ]
    assert error_ratio("droid", *flags) <= 3


def test_a_port_without_statistics_takes_openpis(error_ratio, policy_copy, policy_folder):
    port, original = policy_copy("libero"), policy_folder("libero")
    (port / "config.json").write_bytes((policy_folder("quantiles") / "config.json").read_bytes())
    (port / "tokenizer.model").unlink()
    flags = ["--norm-stats", next(original.rglob("norm_stats.json"))]
    flags += ["--tokenizer", policy_folder("quantiles") / "tokenizer.json", "--preset", "libero"]
    assert error_ratio("libero", *flags, folder=port) <= 3


def test_files_saved_on_windows_give_the_same(error_ratio, policy_copy):
    folder = policy_copy("relative")
    for path in folder.glob("*.json"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert error_ratio("relative", folder=folder) == error_ratio("relative")


def test_other_names_of_tensors_give_the_same(error_ratio, policy_copy):
    from safetensors.torch import load_file, save_file

    path = policy_copy("quantiles") / "model.safetensors"
    renamed = {
        name.removeprefix("model.")
        .replace("vision_model.", "")
        .replace("time_mlp", "action_time_mlp")
        .replace("paligemma.lm_head", "paligemma.model.language_model.embed_tokens"): tensor.clone()
        for name, tensor in load_file(path).items()
    }
    save_file(renamed, path)
    assert error_ratio("quantiles", folder=path.parent) == error_ratio("quantiles")
