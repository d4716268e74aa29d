"""OpenPI's protocol, through its own client where that can say it."""

import signal
from concurrent.futures import ThreadPoolExecutor

import msgpack
import numpy as np
import pytest
from openpi_client import msgpack_numpy
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from tests.server.harness import PATIENCE, wait_for
from tools.policies.cases import observe
from tools.policies.checkpoints import TASKS

IMAGE = "observation/image"
STATE = "observation/state"


@pytest.fixture(scope="module")
def libero(serve_policy, policy_folder):
    with serve_policy(policy_folder("libero"), "--preset", "libero") as server:
        yield server


@pytest.fixture(scope="module")
def warm(serve_policy, policy_folder):
    flags = ["--preset", "libero", "--overlap", "warm-start", "--executed-actions", 3]
    with serve_policy(policy_folder("libero"), *flags) as server:
        yield server


def actions_of(robot, call=0, **changes):
    return robot.infer(observe("libero", call=call) | changes)["actions"].tolist()


def open_socket(server, path="/", **options):
    socket = connect(server.url.replace("http", "ws") + path, max_size=None, **options)
    socket.recv(PATIENCE)
    return socket


def test_the_first_message_states_the_contract(libero):
    stated = libero.robot().get_server_metadata()
    expected = {
        "conventions": "openpi",
        "image_keys": [IMAGE, "observation/wrist_image"],
        "state_keys": [STATE],
        "state_dim": 8,
        "discrete_state": False,
        "action_horizon": 10,
        "action_dim": 7,
        "action_normalization": "quantiles",
        "noise_shape": [10, 32],
    }
    assert {key: stated[key] for key in expected} == expected


def test_a_reply_has_what_openpis_server_sends(libero):
    robot = libero.robot()
    first, second = (robot.infer(observe("libero") | {"noise": None}) for _ in range(2))
    assert (first["actions"].shape, first["actions"].dtype) == ((10, 7), np.float32)
    assert first["normalized_actions"].shape == (10, 32)
    assert set(first["server_timing"]) == set(first["policy_timing"]) == {"infer_ms"}
    assert set(second["server_timing"]) == {"infer_ms", "prev_total_ms"}
    assert not np.array_equal(first["actions"], second["actions"])


def test_a_long_prompt_is_cut_and_the_reply_says_so(libero):
    reply = libero.robot().infer(observe("libero", task="7" * 300))
    assert reply["prompt_tokens"] == {"used": 200, "dropped": 102}


def test_no_call_depends_on_an_earlier_ones_length(libero):
    robot = libero.robot()
    tasks = ["7" * length for length in (5, 29, 30, 31, 198, 13, 0)]
    forwards = [actions_of(robot, prompt=task) for task in tasks]
    assert [actions_of(robot, prompt=task) for task in reversed(tasks)] == forwards[::-1]


def test_every_way_to_send_a_value_gives_the_same(serve_policy, policy_folder):
    plain = observe("droid")
    joints, image = "observation/joint_position", "observation/exterior_image_1_left"
    plain[joints] = np.arange(-3.0, 4.0)
    forms = [
        {"prompt": plain["prompt"].encode()},
        {"prompt": np.array(plain["prompt"], "<U99")},
        {"prompt": np.str_(plain["prompt"])},
        {image: plain[image].transpose(2, 0, 1)},
        {image: (plain[image] + 0.5).clip(max=255) / 255},
        {joints: plain[joints].tolist()},
        {joints: list(plain[joints].astype(np.float32))},
        *(
            {joints: plain[joints][None].astype(kind)}
            for kind in ["f2", "f4", "i1", "i2", "i4", "i8"]
        ),
        {"observation/gripper_position": np.array([plain["observation/gripper_position"]])},
        {"unused": {"depth": np.zeros((4, 4), ">u2"), "names": ["a", "b"], "nothing": None}},
    ]
    with serve_policy(policy_folder("droid"), "--preset", "droid") as server:
        robot = server.robot()
        expected = robot.infer(plain)["actions"]
        for form in forms:
            assert np.array_equal(robot.infer(plain | form)["actions"], expected), form


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({IMAGE: None, "image": 1}, f'no "{IMAGE}"; its keys are "executed_actions", "image", '),
        ({STATE: None}, f'no "{STATE}"'),
        ({"prompt": None}, 'no "prompt"'),
        ({"prompt": 3}, '"prompt" must be a text, but is numbers'),
        ({"prompt": b"\xff"}, "must be UTF-8"),
        ({"prompt": "a" * 20_000}, "at most 16384 bytes"),
        ({STATE: np.zeros(7)}, "has 7 values, but the policy was trained with 8"),
        ({STATE: np.full(8, np.nan)}, "holds nan at index 0"),
        ({STATE: np.zeros(8, ">f8")}, 'an array of type ">f8"'),
        ({IMAGE: np.zeros((8, 8), np.uint8)}, r"has the shape \[8, 8\]"),
        ({IMAGE: np.zeros((0, 8, 3), np.uint8)}, r"has the shape \[0, 8, 3\]"),
        ({IMAGE: np.zeros((1, 999, 3), np.uint8)}, "too thin"),
        ({IMAGE: np.zeros((8, 8, 3), np.int64)}, "must be uint8"),
        ({IMAGE: np.full((8, 8, 3), 255.0)}, "holds 255, but an image of floats runs from 0 to 1"),
        ({IMAGE: np.full((8, 8, 3), np.nan)}, "holds nan"),
        ({IMAGE: np.zeros((224, 224, 3)).tolist()}, "send images as NumPy arrays"),
        ({"observation": {"state": 1}}, f'has "{STATE}" twice'),
        ({"noise": np.zeros((10, 7))}, r"must have the shape \[10, 32\]"),
        ({"noise": np.full((10, 32), 3e38)}, "actions that are not finite"),
    ],
)
def test_a_bad_observation_ends_only_its_own_connection(libero, changes, words):
    neighbour = libero.robot()
    before = actions_of(neighbour)
    with pytest.raises(RuntimeError, match=words):
        actions_of(libero.robot(), **changes)
    assert actions_of(neighbour) == before


def array_of(**fields):
    return msgpack.packb({IMAGE: {b"__ndarray__": True, b"dtype": "|u1"} | fields})


@pytest.mark.parametrize(
    ("message", "words"),
    [
        ("{}", "must be binary"),
        (b"", "not one whole msgpack value"),
        (b"\x80\x80", "not one whole msgpack value"),
        (b"\x90", "must be a msgpack map"),
        (b"\xdd\xff\xff\xff\xff", "may hold 65536 values"),
        (b"\x81\xa1a" * 100 + b"\x80", "nested 16 deep"),
        (b"\x81\x01\x01", "a key must be a text"),
        (array_of(data=b"abc"), "needs its data, dtype and shape"),
        (array_of(data=b"abc", shape=[2, 2, 3]), "do not fill its shape"),
        (array_of(data=b"abc", shape=[-1, -1, 3]), "must be whole numbers"),
    ],
)
def test_a_bad_message_gets_a_text_and_code_1011(libero, message, words):
    with open_socket(libero) as socket:
        socket.send(message)
        assert words in socket.recv(PATIENCE)
        with pytest.raises(ConnectionClosed):
            socket.recv(PATIENCE)
        assert socket.close_code == 1011


def test_messages_sent_ahead_are_answered_in_turn(libero):
    expected = [actions_of(libero.robot(), call) for call in range(4)]
    with open_socket(libero, "/any/path") as socket:
        for call in range(4):
            socket.send(msgpack_numpy.packb(observe("libero", call=call)))
        replies = [msgpack_numpy.unpackb(socket.recv(PATIENCE)) for _ in range(4)]
        assert socket.ping().wait(PATIENCE)
    assert [reply["actions"].tolist() for reply in replies] == expected


def test_each_connection_has_its_own_warm_start(warm, libero):
    def episode(first_call):
        robot = warm.robot()
        return [actions_of(robot, first_call + call) for call in range(6)]

    alone = [episode(first_call) for first_call in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(episode, range(4))) == alone
    assert alone[1][0] == actions_of(libero.robot(), 1) != alone[0][1]


@pytest.mark.parametrize(
    "changes", [{"reset": True}, {"prompt": TASKS[1]}, {"executed_actions": 10}]
)
def test_a_new_episode_starts_cold(warm, libero, changes):
    robot = warm.robot()
    actions_of(robot)
    assert actions_of(robot, 1, **changes) == actions_of(libero.robot(), 1, **changes)


def test_the_flag_says_how_many_actions_ran_unless_the_robot_does(warm):
    def second_chunk(executed):
        robot = warm.robot()
        actions_of(robot)
        return actions_of(robot, 1, executed_actions=executed)

    assert second_chunk(None) == second_chunk(3) != second_chunk(4)


def test_health_and_plain_requests(libero):
    with libero.send("GET", "/healthz") as response:
        assert (response.status, response.read()) == (200, b"OK\n")
    assert libero.status("GET", "/v1/models") == 426


def test_the_key_guards_every_path(serve_policy, policy_folder):
    env = {"SLOOP_API_KEY": "sesame"}
    with serve_policy(policy_folder("quantiles"), env=env) as server:
        assert server.status("GET", "/healthz") == 200
        assert server.robot(api_key="sesame").get_server_metadata()["policy"] == "pi05"
        for path in ("/", "/page/x", "/other"):
            with pytest.raises(InvalidStatus, match="401"):
                open_socket(server, path, additional_headers={"Authorization": "Api-Key wrong"})


def test_a_foreign_web_page_is_refused(libero):
    with pytest.raises(InvalidStatus, match="403"):
        open_socket(libero, origin="https://example.com")


def test_connections_are_limited_and_freed(serve_policy, policy_folder):
    def connects():
        try:
            open_socket(server).close()
        except InvalidStatus as refusal:
            assert refusal.response.status_code == 503
            return False
        return True

    with serve_policy(policy_folder("quantiles")) as server:
        sockets = [open_socket(server) for _ in range(64)]
        assert not connects()
        for socket in sockets:  # They leave without waiting for their answers.
            socket.send(msgpack_numpy.packb(observe("quantiles")))
            socket.close()
        wait_for(connects)


def test_ctrl_c_stops_a_server_that_is_in_use(serve_policy, policy_folder):
    with serve_policy(policy_folder("quantiles")) as server, open_socket(server) as socket:
        socket.send(msgpack_numpy.packb(observe("quantiles")))
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(PATIENCE) == 0
