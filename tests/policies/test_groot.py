"""GR00T N1.7 from raw observation to action, against what LeRobot gave for the same noise."""

import functools
import json

import numpy as np
import pytest

from tests.policies.editing import edit_json, edit_tensors
from tools.policies.common import read_records, relative_error
from tools.policies.groot.checkpoints import CASES, DROID, EMBODIMENT_IDS, POSE, write_groot
from tools.policies.groot.weights import HEAD

RECORDS = read_records("groot")
PROCESSOR = "processor_config.json"
LIBERO = CASES["libero"]


@pytest.fixture(scope="module")
def groot_folder(tmp_path_factory):
    return functools.cache(lambda name: write_groot(name, tmp_path_factory.mktemp(name)))


@pytest.fixture
def last_reply(serve_policy, groot_folder):
    def run(name, *flags, device="cpu", folder=None):
        case = CASES[name]
        folder = folder or groot_folder(case.checkpoint)
        with serve_policy(folder, *(flags or case.flags), device=device) as server:
            robot = server.robot()
            return [robot.infer(observation) for observation in case.observations()][-1]

    return run


@pytest.fixture(scope="module")
def libero(serve_policy, groot_folder):
    with serve_policy(groot_folder("base"), *LIBERO.flags) as server:
        yield server


def error_ratio(name, reply):
    """Clipping would hide some errors, so the actions count before it too."""
    rows, columns = reply["actions"].shape
    normalized = reply["normalized_actions"][:rows, :columns]
    return max(
        relative_error(reply["actions"], RECORDS[name]),
        relative_error(normalized, RECORDS[f"{name} normalized"]),
    )


def set_key(path, keys, value):
    """The keys are joined by slashes. An ellipsis removes the last."""
    *outer, last = keys.split("/")

    def change(document):
        for key in outer:
            document = document[int(key) if key.isdigit() else key]
        if value is ...:
            del document[last]
        else:
            document[last] = value

    edit_json(path, change)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_actions_match(last_reply, kernel_sets, name, device):
    kernel_sets(device)
    ratio = error_ratio(name, last_reply(name, device=device))
    print(f"GR00T {name} on {device}: {ratio:.2f} times LeRobot's BF16 error")
    assert ratio <= 3


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_recording_serves_other_lengths_and_shapes(
    serve_policy, groot_folder, kernel_sets, device
):
    kernel_sets(device)
    with serve_policy(groot_folder("base"), *LIBERO.flags, device=device) as server:
        robot = server.robot()
        for name in ("libero", "small_frames", "libero"):
            observation = CASES[name].observe()
            # A token more and a token less: one of them has the same number of rows.
            for task in (observation["prompt"] + "x", observation["prompt"][:-2], "a" * 200):
                robot.infer(observation | {"prompt": task})
            assert error_ratio(name, robot.infer(observation)) <= 3


@pytest.mark.parametrize(
    ("name", "file", "keys", "value"),
    [
        ("libero", "embodiment_id.json", "libero_sim", 1),
        ("libero", "config.json", "select_layer", 2),
        ("libero", "config.json", "attend_text_every_n_blocks", 1),
        ("libero", "config.json", "num_timestep_buckets", 900),
        ("libero", "backbone/config.json", "vision_config/deepstack_visual_indexes", [0]),
        ("libero", "backbone/config.json", "text_config/rope_parameters/mrope_section", [12, 0, 0]),
        ("libero", PROCESSOR, "processor_kwargs/crop_fraction", 0.9),
        ("libero", PROCESSOR, "processor_kwargs/use_albumentations", False),
        ("libero", PROCESSOR, "processor_kwargs/formalize_language", False),
        ("libero", PROCESSOR, "processor_kwargs/clip_outliers", False),
        ("real_time", "config.json", "rtc_ramp_rate", 6.0),
    ],
)
def test_a_wrong_setting_would_show(last_reply, tmp_path, name, file, keys, value):
    set_key(write_groot(CASES[name].checkpoint, tmp_path) / file, keys, value)
    assert error_ratio(name, last_reply(name, folder=tmp_path)) > 3


def test_the_first_message_states_the_contract(libero):
    stated = libero.robot().get_server_metadata()
    expected = {
        "policy": "groot",
        "embodiment": "libero_sim",
        "image_keys": ["video.wrist_image", "video.image"],
        "state_keys": [f"state.{name}" for name in [*POSE, "gripper"]],
        "action_horizon": 8,
        "noise_shape": [HEAD["action_horizon"], HEAD["max_action_dim"]],
        "libero_gripper": True,
    }
    assert {key: stated[key] for key in expected} == expected


def test_the_preset_and_a_shorter_horizon(serve_policy, groot_folder, libero, refusal):
    sent = LIBERO.observe()
    observation = sent | {
        "observation/image": sent["video.image"],
        "observation/wrist_image": sent["video.wrist_image"],
        "observation/state": np.concatenate([sent[f"state.{key}"] for key in [*POSE, "gripper"]]),
    }
    # This checkpoint has the wrist first, and the preset has it second.
    flags = ["--preset", "libero", "--action-horizon", 3]
    for wrong in ([], ["--image-keys", "video.image,video.wrist_image"]):
        assert "another order" in refusal(groot_folder("base"), *flags, *wrong)
    flags += ["--image-keys", "observation/wrist_image,observation/image"]
    with serve_policy(groot_folder("base"), *flags) as server:
        actions = server.robot().infer(observation)["actions"]
    assert np.array_equal(actions, libero.robot().infer(sent)["actions"][:3])


def test_files_in_a_processor_folder_saved_on_windows(last_reply, tmp_path):
    (write_groot("base", tmp_path) / "processor").mkdir()
    for name in (PROCESSOR, "statistics.json", "embodiment_id.json"):
        path = (tmp_path / name).rename(tmp_path / "processor" / name)
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    reply = last_reply("droid", "--embodiment", DROID.upper(), folder=tmp_path)
    assert error_ratio("droid", reply) <= 3


def test_an_edge_and_a_fraction_need_no_sizes(last_reply, tmp_path):
    write_groot("base", tmp_path)
    for key in ("image_target_size", "image_crop_size"):
        set_key(tmp_path / PROCESSOR, f"processor_kwargs/{key}", None)
    assert error_ratio("libero", last_reply("libero", folder=tmp_path)) <= 3


def test_a_fine_tune_may_ask_for_liberos_gripper(last_reply, tmp_path):
    set_key(write_groot("grouped", tmp_path) / "config.json", "action_decode_transform", "libero")
    opening = np.array(RECORDS["grouped"]["actions"])[:, -1]
    gripper = last_reply("grouped", folder=tmp_path)["actions"][:, -1]
    assert gripper.tolist() == np.where(opening > 0.5, -1, 1).tolist()


def test_the_noise_that_sloop_draws_is_normal(serve_policy, tmp_path):
    """A network that gives no velocity returns its noise. The bounds are 7 deviations wide."""

    def silence(tensors):
        for part in "Wb":
            tensors[f"_groot_model.action_head.action_decoder.layer2.{part}"].zero_()

    edit_tensors(write_groot("flat", tmp_path) / "model.safetensors", silence)
    observation = CASES["flat"].observe()
    del observation["noise"]
    with serve_policy(tmp_path, "--flow-steps", 1) as server:
        robot = server.robot()
        noise = np.ravel([robot.infer(observation)["normalized_actions"] for _ in range(20)])
    moments = [np.mean(noise**power) for power in (1, 2, 4)] + [np.mean(noise[1:] * noise[:-1])]
    deviations = np.sqrt(np.array([1, 2, 96, 1]) / noise.size)
    assert (np.abs(np.subtract(moments, [0, 1, 3, 0])) < 7 * deviations).all()
    assert np.unique(noise).size > 0.99 * noise.size


def test_groups_of_mean_and_deviation(last_reply, tmp_path):
    """LeRobot lacks these, so they are held to the formula."""
    statistics = json.loads((write_groot("letterbox", tmp_path) / "statistics.json").read_text())
    state, action = (statistics["new_embodiment"][kind]["gripper"] for kind in ("state", "action"))
    # These give what the least and the greatest did, and those are then spoilt.
    (low,), (high,) = state["min"], state["max"]
    state |= {"mean": [(low + high) / 2], "std": [(high - low) / 2], "min": [8], "max": [9]}
    (tmp_path / "statistics.json").write_text(json.dumps(statistics))
    for kind in ("state", "action"):
        keys = f"processor_kwargs/modality_configs/new_embodiment/{kind}/mean_std_embedding_keys"
        set_key(tmp_path / PROCESSOR, keys, ["gripper"])
    reply = last_reply("letterbox", folder=tmp_path)
    normalized = reply["normalized_actions"][:12, :6]
    assert relative_error(normalized, RECORDS["letterbox normalized"]) <= 3
    expected = normalized[:, 5] * action["std"][0] + action["mean"][0]
    assert np.allclose(reply["actions"][:, 5], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"video.image": None}, 'no "video.image"; its keys are'),
        ({"state.x": np.zeros(2), "state.gripper": np.zeros(1)}, '"state.x" has 2 values'),
        ({"state.y": np.array([np.nan])}, '"state.y" holds nan'),
        ({"video.image": np.zeros((2, 9, 9, 3), np.uint8)}, "has 2 frames, but the policy"),
        ({"video.image": np.zeros((9, 37, 3), np.uint8)}, "at most 4 times the other"),
        ({"video.image": np.zeros((0, 9, 9, 3), np.uint8)}, "has the shape [0, 9, 9, 3]"),
        ({"prompt": "a" * 513}, "513 tokens, over the limit of 512"),
        ({"noise": np.zeros((8, 7))}, "must have the shape [14, 20]"),
    ],
)
def test_a_bad_observation(libero, changes, words):
    sent = {key: value for key, value in (LIBERO.observe() | changes).items() if value is not None}
    with pytest.raises(RuntimeError) as error:
        libero.robot().infer(sent)
    assert words in str(error.value)
    assert error_ratio("libero", libero.robot().infer(LIBERO.observe())) <= 3


def test_the_largest_observation_fits(libero):
    frames = dict.fromkeys(["video.image", "video.wrist_image"], np.zeros((9, 36, 3), np.uint8))
    reply = libero.robot().infer(LIBERO.observe() | frames | {"prompt": "a" * 512})
    assert reply["prompt_tokens"]["used"] > 512 + 2 * 4 * 16


def test_a_task_cannot_spell_a_control_token(serve_policy, groot_folder):
    observation = CASES["letterbox"].observe()
    with serve_policy(groot_folder("letterbox")) as server:
        robot = server.robot()
        short, spelt = (
            robot.infer(observation | {"prompt": task})["prompt_tokens"]["used"]
            for task in ("a", "<|image_pad|>")
        )
    assert spelt - short == len("<|image_pad|>") - 1


DROID_MODALITIES = f"processor_kwargs/modality_configs/{DROID}"


@pytest.mark.parametrize(
    ("file", "keys", "value", "words"),
    [
        ("config.json", "model_type", "Gr00tN1d6", "only N1.7"),
        ("config.json", "state_history_length", 2, "only one state"),
        ("config.json", "use_alternate_vl_dit", False, "only true"),
        ("config.json", "diffusion_model_cfg/positional_embeddings", "sinusoidal", "only null"),
        ("config.json", "diffusion_model_cfg/num_layers", 4, "there is no such layer"),
        ("config.json", "select_layer", 4, "layers.3.input_layernorm"),
        ("config.json", "action_horizon", 12, "more than the 12 actions"),
        ("config.json", "model_name", "someone/backbone", "needs that model's config.json"),
        ("embodiment_id.json", DROID, ..., f"{DROID} is missing"),
        ("embodiment_id.json", DROID, len(EMBODIMENT_IDS) + 1, "the network has 4 robots"),
        ("statistics.json", DROID, ..., "has statistics for: libero_sim"),
        ("statistics.json", f"{DROID}/relative_action/eef_9d", ..., "needs its statistics"),
        ("statistics.json", f"{DROID}/state/eef_9d/q99", [1], "its group has 9 columns"),
        ("statistics.json", f"{DROID}/relative_action/eef_9d/min", [[0] * 9] * 5, "each of 14"),
        (PROCESSOR, "processor_kwargs/exclude_state", True, "exclude_state is true"),
        (PROCESSOR, f"{DROID_MODALITIES}/action/action_configs/0/format", "XYZ_ROTVEC", "ROT6D"),
        (PROCESSOR, f"{DROID_MODALITIES}/action/action_configs/2/state_key", "eef_9d", "7 columns"),
    ],
)
def test_nvidias_files_that_cannot_be_followed(refusal, tmp_path, file, keys, value, words):
    set_key(write_groot("base", tmp_path) / file, keys, value)
    assert words in refusal(tmp_path, "--embodiment", DROID)


@pytest.mark.parametrize(
    ("checkpoint", "flags", "words"),
    [
        ("base", "", f"statistics for: libero_sim, {DROID}"),
        (
            "base",
            "--preset libero --image-keys a,b --action-horizon 9",
            "only 8 actions of a chunk were trained",
        ),
        ("base", f"--embodiment {DROID} --overlap real-time", "with relative actions"),
        ("deltas", "--overlap warm-start", "with relative actions"),
        ("flat", "--embodiment libero_sim", "--embodiment names another"),
        ("flat", "--early-lerobot", "--early-lerobot does not apply to gr00t-n1.7"),
    ],
)
def test_flags_that_do_not_fit(refusal, groot_folder, checkpoint, flags, words):
    assert words in refusal(groot_folder(checkpoint), *flags.split())


@pytest.mark.parametrize(
    ("pattern", "name"),
    [
        ("policy_pre*.safetensors", "observation.state.max"),
        ("policy_post*.safetensors", "action.min"),
        ("model.safetensors", "_groot_model.action_head.action_decoder.layer2.b"),
    ],
)
def test_a_tensor_that_a_fine_tune_lacks(refusal, tmp_path, pattern, name):
    edit_tensors(next(write_groot("flat", tmp_path).glob(pattern)), lambda found: found.pop(name))
    assert name in refusal(tmp_path)


@pytest.mark.parametrize(
    ("base", "words"),
    [
        ("nvidia/GR00T-N1.7-3B", "vision_start_token_id is 151652"),
        ("/gone/models--nvidia--GR00T-N1.7-3B/snapshots/2fc9", "vision_start_token_id is 151652"),
        ("someone/GR00T-N1.7-3B-longer", "needs that model's config.json"),
    ],
)
def test_only_the_published_base_is_known(refusal, tmp_path, base, words):
    """The small tokenizer then fails to have its ids."""
    set_key(write_groot("flat", tmp_path) / "config.json", "base_model_path", base)
    assert words in refusal(tmp_path)


def test_bench_sends_each_group_and_a_pose(sloop, groot_folder):
    flags = ["--embodiment", DROID, "--device", "cpu", "--runs", 1]
    assert b"round trip" in sloop("bench", groot_folder("base"), *flags).stdout


def test_bench_computes_the_prefix_keys_once(sloop, groot_folder):
    flags = ["--device", "cpu", "--runs", 1, "--flow-steps", 5, "--profile", "--json"]
    report = json.loads(sloop("bench", groot_folder("flat"), *flags).stdout)
    calls = {op["op"]: op["calls"] for op in report["profile"]}
    width, blocks = HEAD["input_embedding_dim"], HEAD["diffusion_model_cfg"]["num_layers"]
    assert calls[f"linear {4 * width} x {width}"] == 5 * blocks
    # The backbone's three layers have products of that shape too.
    assert calls[f"linear {2 * width} x {HEAD['backbone_embedding_dim']}"] == blocks // 2 + 3
