"""sloop.PolicyServer, through OpenPI's own client."""

import http.client
import weakref
from concurrent.futures import ThreadPoolExecutor

import msgpack
import numpy as np
import pytest
from openpi_client.websocket_client_policy import WebsocketClientPolicy
from websockets.exceptions import ConnectionClosedError, InvalidStatus
from websockets.sync.client import connect

import sloop
from tests.server.harness import PATIENCE, wait_for
from tools.policies.cases import CASES


class Echo:
    def infer(self, observation):
        if "fault" in observation:
            raise KeyError(observation["fault"])
        return observation


class Counting:
    """Its action is the number of calls in the episode."""

    def __init__(self):
        self.calls, self.sessions = 0, weakref.WeakSet()

    def new_session(self):
        self.sessions.add(session := Counting())
        return session

    def reset(self):
        self.calls = 0

    def infer(self, observation):
        self.calls += 1
        return {"actions": np.array([[self.calls]])}


def test_each_robot_has_the_policys_actions_and_its_own_episode(serving, policy_folder):
    first, second = CASES["warm_start"].observations()
    options = {"overlap": "warm-start", "device": "cpu", "threads": 1}
    with sloop.AutoPolicy.from_pretrained(policy_folder("quantiles"), **options) as policy:
        policy.after["halve"] = lambda call: setattr(call, "actions", call.actions / 2)
        cold = policy.new_session().infer(second)["actions"]
        warm = [policy.infer(observation)["actions"] for observation in (first, second)][-1]
        with serving(policy) as server:
            robot, other = WebsocketClientPolicy(server.url), WebsocketClientPolicy(server.url)
            robot.infer(first)
            replies = (
                other.infer(second),
                robot.infer(second),
                robot.infer(second | {"reset": True}),
            )
    assert robot.get_server_metadata() == policy.metadata
    assert not np.array_equal(cold, warm)
    np.testing.assert_array_equal([reply["actions"] for reply in replies], [cold, warm, cold])
    assert [len(reply["server_timing"]) for reply in replies] == [1, 2, 2]


def test_values_make_the_round_trip(serving):
    message = {
        "frame": np.arange(24, dtype=np.uint8).reshape(2, 4, 3)[::-1],
        "nested": {"half": np.float16(1.5), "flag": np.True_, "empty": np.zeros((0, 2))},
        "name": np.array("Éloïse"),
        "plain": ["sail", 2, None, b"\xff"],
    }
    with serving(Echo()) as server:
        robot = WebsocketClientPolicy(server.url)
        reply = robot.infer(message)
    assert robot.get_server_metadata() == {}
    assert reply.pop("server_timing")["infer_ms"] > 0
    np.testing.assert_equal(reply, message)
    assert (reply["frame"].dtype, type(reply["nested"]["half"])) == (np.uint8, np.float16)


def test_robots_at_once_lose_no_call_and_leave_nothing_behind(serving):
    def count(url):
        robot = WebsocketClientPolicy(url)
        with robot._ws:
            return [robot.infer({"reset": call == 50})["actions"].item() for call in range(100)]

    policy = Counting()
    with serving(policy) as server, ThreadPoolExecutor(4) as pool:
        assert list(pool.map(count, [server.url] * 4)) == [[*range(1, 51)] * 2] * 4
        wait_for(lambda: not policy.sessions)


def array(dtype, shape, data):
    return {b"__ndarray__": True, b"dtype": dtype, b"shape": shape, b"data": data}


@pytest.mark.parametrize(
    ("message", "complaint"),
    [
        (b"\xc1", "not one whole msgpack value"),
        ([], "must be a msgpack map"),
        ({"a": [0] * 70_000}, "65536 values"),
        ({"a": array("<f4", [9], bytes(4))}, "do not fill its shape"),
        ({"a": array("|O", [1], bytes(8))}, "no arrays of type object"),
        ({"a": [array("|O", [1], bytes(8))]}, "no arrays of type object"),
        ({"a": {b"__npgeneric__": True, b"dtype": "|S1", b"data": 1 << 40}}, "no scalar"),
        ({"actions": [1.0, float("nan")]}, "not finite"),
        ({"actions": {"arm": [1.0], "hand": [float("inf")]}}, "not finite"),
        ({"fault": "gripper"}, "KeyError: 'gripper'"),
    ],
    ids=range(10),
)
def test_a_failure_closes_only_its_own_connection(serving, message, complaint):
    with serving(Echo()) as server, connect(server.url) as socket:
        bystander = WebsocketClientPolicy(server.url)
        socket.recv()
        socket.send(message if isinstance(message, bytes) else msgpack.packb(message))
        assert complaint in socket.recv()
        with pytest.raises(ConnectionClosedError, match="1011"):
            socket.recv()
        assert bystander.infer({"a": 1})["a"] == 1


def test_the_access_rules_are_the_programs(serving, monkeypatch):
    monkeypatch.setenv("SLOOP_API_KEY", "secret")
    with serving(Echo(), api_key=None, allow_origin="http://lab.example") as server:
        with pytest.raises(InvalidStatus, match="401"):
            WebsocketClientPolicy(server.url, api_key="guess")
        key = {"Authorization": "Api-Key secret"}
        with pytest.raises(InvalidStatus, match="403"):
            connect(server.url, additional_headers=key, origin="http://other.example")
        connect(server.url, additional_headers=key, origin="http://lab.example").close()
        assert WebsocketClientPolicy(server.url, api_key="secret").infer({"a": 1})["a"] == 1
        health = http.client.HTTPConnection("127.0.0.1", server.port, timeout=PATIENCE)
        health.request("GET", "/healthz")
        assert health.getresponse().read() == b"OK\n"


def test_a_server_that_cannot_run_says_why(serving):
    with serving(Echo()) as server, pytest.raises(sloop.Error, match="cannot listen"):
        sloop.PolicyServer(Echo(), port=server.port)
    with pytest.raises(sloop.Error, match="has run"):
        server.serve_forever()
    with pytest.raises(sloop.Error, match="port must be"):
        sloop.PolicyServer(Echo(), port=70_000)
    with pytest.raises(TypeError, match="needs infer"):
        sloop.PolicyServer("checkpoints/pi05")
