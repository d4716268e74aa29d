"""Ctrl-C, threads, forks and exits. A fault here is a crash or a hang, so each runs apart."""

import json

import pytest

# A reply that would take minutes, on a model with room for one request.
PRELUDE = """
import os, signal, sys, threading, time
import sloop

def load():
    return sloop.Model(
        sys.argv[1], device="cpu", threads=2, max_context=1 << 18, max_active_requests=1
    )

def endless(model):
    model.generate("Hello", ignore_eos=True)

def press_ctrl_c_soon():
    threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()

signal.signal(signal.SIGINT, signal.default_int_handler)
"""


@pytest.fixture
def outcome(run_python, hybrid_model):
    return lambda script: run_python(PRELUDE + script, hybrid_model).split("\n")[:-1]


def test_ctrl_c_or_a_dropped_stream_frees_the_engine(outcome):
    script = """
model = load()
try:
    press_ctrl_c_soon()
    endless(model)
except KeyboardInterrupt:
    print("interrupted")
for piece in model.stream("Hello", ignore_eos=True):
    break
print(model.generate("Hello", max_tokens=3, ignore_eos=True).generated_tokens)
"""
    assert outcome(script) == ["interrupted", "3"]


def test_ctrl_c_ends_a_load(run_python, tiny_checkpoint, tmp_path):
    config = json.loads((tiny_checkpoint("llama") / "config.json").read_text())
    (tmp_path / "config.json").write_text(
        json.dumps(config | {"num_hidden_layers": 100, "intermediate_size": 1 << 15})
    )
    # A load that ran to its end would meet the signal only in the logger.
    script = """
import traceback
try:
    press_ctrl_c_soon()
    sloop.Model(sys.argv[1], random_weights=True, device="cpu", threads=1, max_context=64)
except KeyboardInterrupt:
    print("logging" in traceback.format_exc())
"""
    assert run_python(PRELUDE + script, tmp_path / "config.json") == "False\n"


def test_closing_ends_another_threads_call(outcome):
    script = """
model = load()
stream = model.stream("Hello", ignore_eos=True)
next(stream)
threading.Timer(0.1, model.close).start()
for call in lambda: endless(model), lambda: list(stream), lambda: endless(model):
    try:
        call()
    except sloop.Error as error:
        print(error)
"""
    assert outcome(script) == ["the model is closed"] * 3


def test_a_forked_child_is_refused_and_can_exit(outcome):
    script = """
import warnings
warnings.simplefilter("ignore", DeprecationWarning)
model = load()
if os.fork() == 0:
    try:
        endless(model)
    except sloop.Error as error:
        print(str(error).split(";")[0])
    sys.exit()
print(os.wait()[1])
"""
    assert outcome(script) == ["a model does not survive a fork", "0"]


def test_the_interpreter_exits_beneath_daemon_threads(outcome):
    script = """
class Idle:
    def infer(self, observation):
        return {}

class SlowExit:
    def __del__(self, sleep=time.sleep):
        sleep(0.2)

def generate(model):
    try:
        endless(model)
    except sloop.Error:
        pass

listening, slow_exit = threading.Event(), SlowExit()
server = sloop.PolicyServer(Idle(), port=0)
threading.Thread(target=generate, args=[load()], daemon=True).start()
threading.Thread(target=server.serve_forever, args=[listening.set], daemon=True).start()
print(listening.wait())
sys.modules["slow_exit"] = slow_exit
del slow_exit
"""
    assert outcome(script) == ["True"]


def test_ctrl_c_stops_a_server_in_the_middle_of_a_call(outcome):
    script = """
from openpi_client.websocket_client_policy import WebsocketClientPolicy

class Stuck:
    def infer(self, observation):
        press_ctrl_c_soon()
        time.sleep(600)

def ask():
    try:
        WebsocketClientPolicy(server.url).infer({})
    except Exception:
        pass

server = sloop.PolicyServer(Stuck(), port=0, api_key="")
robot = threading.Thread(target=ask)
try:
    server.serve_forever(robot.start)
except KeyboardInterrupt:
    robot.join()
    print(sloop.PolicyServer(Stuck(), port=server.port).port == server.port)
"""
    assert outcome(script) == ["True"]
