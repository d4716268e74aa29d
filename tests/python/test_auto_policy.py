"""The runner and AutoPolicy, against the references' recorded actions and `sloop serve`."""

import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import sloop
from tools.policies.cases import CASES, observe
from tools.policies.checkpoints import write_policy
from tools.policies.common import distance, read_records, relative_error
from tools.policies.groot import checkpoints as groot
from tools.policies.pi0_fast import checkpoints as pi0_fast
from tools.policies.qwen_drive import checkpoints as qwen_drive
from tools.policies.smolvla import checkpoints as smolvla
from tools.policies.wall_oss import checkpoints as wall_oss

RECORDS = read_records("pi05")
LIBERO = observe("libero")


def options_of(flags):
    """["--a-b", "c", "--d"] as {"a_b": "c", "d": True}."""
    pairs = (part.partition(" ") for part in " ".join(["", *flags]).split(" --")[1:])
    return {name.replace("-", "_"): value or True for name, _, value in pairs}


@pytest.fixture(scope="module")
def load(policy_folder):
    def load(name, device="cpu", **options):
        folder = policy_folder(name)
        return sloop.AutoPolicy.from_pretrained(folder, device=device, threads=1, **options)

    return load


@pytest.fixture(scope="module")
def shared(load):
    with load("libero", preset="libero") as policy:
        yield policy


@pytest.fixture
def policy(shared):
    return shared.new_session()


@pytest.fixture(scope="module")
def usual(shared):
    """The Call of an ordinary inference, after all its steps."""
    calls, policy = [], shared.new_session()
    policy.after["keep"] = calls.append
    policy.infer(LIBERO)
    return calls[0]


def is_usual(usual, chunk):
    return np.array_equal(chunk["actions"], usual.actions)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_actions_match_the_references(load, kernel_sets, name, device):
    kernel_sets(device)
    case = CASES[name]
    with load(case.checkpoint, device, **options_of(case.flags)) as policy:
        actions = [policy.infer(observation)["actions"] for observation in case.observations()][-1]
    assert actions.dtype == np.float32
    assert relative_error(actions, RECORDS[name]) <= 3


@pytest.mark.parametrize(
    ("write", "case"),
    [
        (write_policy, CASES["aloha"]),
        (smolvla.write_smolvla, smolvla.CASES["real_time"]),
        (pi0_fast.write_pi0_fast, pi0_fast.CASES["closed"]),
        (groot.write_groot, groot.CASES["droid"]),
        (wall_oss.write_checkpoint, wall_oss.CASES["real_time"]),
        (lambda _, folder: qwen_drive.write_checkpoint(folder), qwen_drive.CASES["reasoning"]),
    ],
    ids=["pi05", "smolvla", "pi0_fast", "groot", "wall_oss", "qwen_drive"],
)
def test_each_familys_steps_give_the_servers_reply(serve_policy, tmp_path, write, case):
    folder = write(getattr(case, "checkpoint", None), tmp_path)
    with serve_policy(folder, *case.flags) as server:
        robot = server.robot()
        expected = [robot.infer(observation) for observation in case.observations()][-1]
    with sloop.AutoPolicy.from_pretrained(folder, device="cpu", **options_of(case.flags)) as policy:
        chunk = [policy.infer(observation) for observation in case.observations()][-1]
    assert policy.metadata == robot.get_server_metadata()
    timing = chunk.pop("policy_timing")
    assert 0 < timing["infer_ms"] < timing["total_ms"]
    assert timing.keys() == expected.pop("policy_timing").keys() | {"total_ms"}
    del expected["server_timing"]
    np.testing.assert_equal(chunk, expected)


def test_options_may_be_python_values(load):
    with load(
        "droid",
        image_keys=("observation/exterior_image_1_left", "observation/wrist_image_left"),
        state_key=["observation/joint_position", "observation/gripper_position"],
        discrete_state=True,
        delta_columns=[],
        action_horizon=np.int64(15),
        early_lerobot=False,
        preset=None,
    ) as policy:
        actions = policy.infer(CASES["droid"].observations()[0])["actions"]
    assert relative_error(actions, RECORDS["droid"]) <= 3


def test_an_observation_may_be_held_in_any_way(policy, usual):
    import torch

    front, wrist, state = (
        LIBERO[f"observation/{key}"] for key in ("image", "wrist_image", "state")
    )
    unaligned = np.frombuffer(b" " + state.tobytes(), np.float64, offset=1)
    clutter = {"log": object(), "ragged": [[1], []], "waves": np.ones(2, complex), 3: None}
    for changes in [
        {"observation/image": np.flip(np.flip(front).copy())},
        {"observation/image": Image.fromarray(front)},
        {"observation/wrist_image": torch.from_numpy(wrist)},
        {"observation/state": state.astype(">f8")},
        {"observation/state": unaligned},
        {"observation/state": None, "observation": {"state": state.tolist()}},
        {"prompt": np.array(LIBERO["prompt"])},
        {"prompt": LIBERO["prompt"].encode()},
        clutter,
    ]:
        assert is_usual(usual, policy.infer(LIBERO | changes)), list(changes)


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"observation/image": None}, 'no "observation/image"; its keys are .*observation/state'),
        ({"observation/image": object()}, "must be numbers, but is .*object"),
        ({"observation/image": np.zeros((0, 4, 3), np.uint8)}, "observation/image"),
        ({"observation/state": np.zeros(7)}, "has 7 values, but the policy was trained with 8"),
        ({"observation/state": np.full(8, np.nan)}, "holds nan"),
        ({"observation/state": np.ones(8, complex)}, "an array of type <c16"),
        ({"observation": {"state": 1}}, "twice"),
        ({"prompt": 3}, "must be a text"),
        ({"noise": LIBERO["noise"].T}, "must have the shape"),
    ],
)
def test_a_bad_observation_is_named_and_does_no_harm(policy, usual, changes, complaint):
    with pytest.raises(sloop.Error, match=complaint):
        policy.infer(LIBERO | changes)
    assert is_usual(usual, policy.infer(LIBERO))


def test_an_observation_that_holds_itself_is_refused(policy):
    observation = dict(LIBERO)
    observation["again"] = observation
    with pytest.raises(sloop.Error, match="nested 16 deep"):
        policy.infer(observation)


def test_the_runner_is_the_network_alone(policy, usual):
    normalized = policy.runner.run(usual.frames, usual.tokens.tolist(), LIBERO["noise"])
    np.testing.assert_array_equal(normalized, usual.normalized_actions, strict=True)
    floats = np.stack(usual.frames) / 255
    assert distance(policy.runner.run(floats, usual.tokens, LIBERO["noise"]), normalized) < 0.01


@pytest.mark.parametrize(
    ("name", "change", "complaint"),
    [
        ("frames", lambda frames: frames[:1], "takes 2 frames"),
        ("frames", lambda frames: [frame[:0] for frame in frames], "height, width, 3"),
        ("frames", lambda frames: [frame.T for frame in frames], "height, width, 3"),
        ("frames", lambda frames: [frame.astype(int) for frame in frames], "uint8 or floats"),
        ("frames", lambda frames: [frame * np.nan for frame in frames], "finite"),
        ("tokens", lambda tokens: tokens + 10**6, "token"),
        ("tokens", lambda tokens: -tokens, "token"),
        ("tokens", lambda tokens: np.tile(tokens, 100), "token"),
        ("tokens", lambda tokens: tokens.astype(int) + 2**32, "ids"),
        ("tokens", lambda tokens: tokens + 0.5, "ids"),
        ("noise", lambda noise: noise.T, "shape"),
        ("noise", lambda noise: noise * np.inf, "finite"),
        ("noise", lambda noise: None, "needs noise"),
    ],
)
def test_the_runner_refuses_what_does_not_fit(policy, usual, name, change, complaint):
    inputs = {"frames": usual.frames, "tokens": usual.tokens, "noise": usual.noise}
    with pytest.raises(sloop.Error, match=complaint):
        policy.runner.run(**inputs | {name: change(inputs[name])})


@pytest.mark.parametrize(
    ("name", "field"),
    [
        ("state", "state"),
        ("normalize", "normalized_state"),
        ("resize", "frames"),
        ("tokenize", "tokens"),
        ("noise", "noise"),
        ("unnormalize", "actions"),
    ],
)
def test_each_step_can_be_replaced(load, name, field):
    observation, kept = observe("droid"), []
    with load("droid", preset="droid") as policy:
        policy.after["keep"] = kept.append
        expected = policy.infer(observation)["actions"]
        steps = policy.before if name in policy.before else policy.after
        value = getattr(kept[0], field)
        steps[name] = lambda call: setattr(call, field, value)
        np.testing.assert_array_equal(policy.infer(observation)["actions"], expected)
        value = value[::-1]
        assert not np.array_equal(policy.infer(observation)["actions"], expected)


def test_steps_adapt_a_robot_and_leave_its_observation_alone(policy, shared, usual):
    def rename(call):
        call.observation["prompt"] = call.observation.pop("task")

    def clip(call):
        call.actions = call.actions.clip(-0.1, 0.1)

    policy.before["adapt"], policy.after["clip"] = rename, clip
    observation = LIBERO | {"prompt": None, "task": LIBERO["prompt"]}
    actions = policy.infer(observation)["actions"]
    np.testing.assert_array_equal(actions, usual.actions.clip(-0.1, 0.1))
    assert "task" in observation
    assert is_usual(usual, shared.infer(LIBERO))


@pytest.mark.parametrize(
    ("name", "step", "kind", "complaint"),
    [
        ("state", lambda call: setattr(call, "state", np.zeros(3)), sloop.Error, "3 values"),
        ("resize", lambda call: None, sloop.Error, "takes 2 frames"),
        ("tokenize", lambda call: None, sloop.Error, "no step .* has set the tokens"),
        ("unnormalize", lambda call: None, sloop.Error, "no step .* has set the actions"),
        ("last", lambda call: setattr(call, "actions", [[np.nan]]), sloop.Error, "finite"),
        ("last", lambda call: setattr(call, "action", 0), AttributeError, "action"),
        ("last", lambda call: call.actions / 2, TypeError, 'step "last" must .* return None'),
    ],
)
def test_a_faulty_step_gives_no_actions(policy, name, step, kind, complaint):
    (policy.before if name in policy.before else policy.after)[name] = step
    with pytest.raises(kind, match=complaint):
        policy.infer(LIBERO)


def test_an_episode_lasts_until_its_reset(load):
    first, second = CASES["warm_start"].observations()
    with load("quantiles", overlap="warm-start") as policy:
        cold = policy.new_session().infer(second)["actions"]
        policy.infer(first)["normalized_actions"][:] = 0
        other = policy.new_session().infer(second)["actions"]
        with pytest.raises(sloop.Error):
            policy.infer(second | {"executed_actions": -1})
        warm = policy.infer(second)["actions"]
        policy.reset()
        np.testing.assert_array_equal(policy.infer(second)["actions"], cold)
    np.testing.assert_array_equal(other, cold)
    record = RECORDS["warm_start"]
    assert relative_error(warm, record) <= 3 < relative_error(cold, record)


def test_threads_get_their_own_actions(policy):
    observations = [observe("libero", call=call) for call in range(8)]
    expected = [policy.infer(observation)["actions"] for observation in observations]
    with ThreadPoolExecutor(4) as pool:
        chunks = list(pool.map(policy.infer, observations))
    np.testing.assert_array_equal([chunk["actions"] for chunk in chunks], expected)


def test_other_threads_run_beside_the_network(run_python, policy_folder):
    # With so long an interval, only a call that lets go of the GIL lets the other thread run.
    script = """
        import sys, threading, numpy as np, sloop
        runner = sloop.Runner(sys.argv[1], preset="libero", device="cpu", threads=1)
        side, noise = runner.metadata["image_side"], np.zeros(runner.metadata["noise_shape"], "f")
        inputs = [np.zeros((side, side, 3), "B")] * 2, np.ones(3, "i"), np.zeros(0), noise, None
        sys.setswitchinterval(1000)
        gate, passed = threading.Event(), []
        threading.Thread(target=lambda: passed.append(gate.wait())).start()
        gate.set()
        for _ in range(1000):
            if not passed:
                runner._policy.run(*inputs)
        print(passed)
    """
    assert run_python(script, policy_folder("libero")) == "[True]\n"


def test_a_closed_policy_says_so(load):
    with load("libero", preset="libero") as policy:
        session = policy.new_session()
    with pytest.raises(sloop.Error, match="closed"):
        session.infer(LIBERO)


def test_the_other_kind_of_model_is_refused(policy_folder, hybrid_model):
    with pytest.raises(sloop.Error, match=re.escape("sloop.AutoPolicy")):
        sloop.Model(policy_folder("libero"))
    with pytest.raises(sloop.Error, match="the policies that are implemented"):
        sloop.AutoPolicy.from_pretrained(hybrid_model)
