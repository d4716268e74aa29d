"""The prefix cache below the device, through real servers on a hybrid model."""

import os
import shutil

import pytest

from tests.server.harness import say

TOKENS = 600
LIMITS = ["--max-context", 1024, "--max-active-requests", 1]


def ask(server, seed=0):
    """Gives the number of cached tokens, and the reply with its exact probabilities."""
    messages = [say("system", server.text(TOKENS, seed)), say("user", "Hello")]
    reply = server.chat(messages, logprobs=True, **server.letters())
    assert reply.choices[0].logprobs
    return reply.usage.prompt_tokens_details.cached_tokens, reply.choices[0]


@pytest.fixture
def start(serve, hybrid_model, tmp_path):
    def with_cache(*flags, model=hybrid_model, **options):
        return serve(model, *LIMITS, "--cache-dir", tmp_path / "cache", *flags, **options)

    return with_cache


@pytest.fixture
def ask_once(start):
    def in_a_new_server(*flags, **options):
        with start(*flags, **options) as server:
            return ask(server)

    return in_a_new_server


def entries(tmp_path):
    return list((tmp_path / "cache" / "sloop-prefixes").iterdir())


def test_case_05_a_prefix_is_found_after_a_restart(ask_once):
    cached, cold = ask_once()
    assert cached == 0
    cached, warm = ask_once()
    assert cached >= TOKENS - 64
    assert warm == cold


def test_two_servers_share_a_folder(start, ask_once):
    with start() as first, start() as second:
        _, cold = ask(first)
        assert ask(second)[1] == cold
    cached, warm = ask_once()
    assert cached > 0
    assert warm == cold


def test_entries_follow_the_weights_wherever_they_are(ask_once, hybrid_model, tmp_path):
    ask_once()
    copy = shutil.copytree(hybrid_model, tmp_path / "copy")
    assert ask_once(model=copy)[0] > 0

    weights = copy / "model.safetensors"
    before, contents = weights.stat(), bytearray(weights.read_bytes())
    contents[len(contents) // 4 * 2] ^= 1
    weights.write_bytes(contents)
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert ask_once(model=copy)[0] == 0


def test_entries_are_tied_to_the_flags(ask_once):
    ask_once()
    for flags in [("--kv", "int8"), ("--weights", "q4"), ("--reproducible",)]:
        assert ask_once(*flags)[0] == 0, flags


def test_damaged_files_change_no_reply(ask_once, tmp_path):
    _, cold = ask_once()
    for path in entries(tmp_path):
        path.write_bytes(path.read_bytes()[:-1000] + b"\x3f" * 1000)
    assert ask_once() == (0, cold)


def test_a_full_disk_costs_one_warning(start, tmp_path, capfd):
    with start(wrapper=["prlimit", "--fsize=4000"]) as server:
        _, cold = ask(server)
        ask(server, seed=1)
        assert ask(server)[1] == cold
    assert capfd.readouterr().err.count("the disk cache takes no more entries") == 1
    # The checksum of a model's file may be remembered there.
    assert [path for path in entries(tmp_path) if path.stat().st_size > 200] == []


@pytest.mark.parametrize("host_mib", [0, 256])
def test_case_05_what_leaves_the_device_comes_back_from_host_memory(serve, hybrid_model, host_mib):
    flags = ["--prefix-cache-mib", 1, "--cache-host-mib", host_mib]
    with serve(hybrid_model, *LIMITS, *flags) as server:
        _, cold = ask(server)
        for seed in range(1, 12):
            ask(server, seed)
        cached, warm = ask(server)
    assert warm == cold
    assert (cached >= TOKENS - 64) == (host_mib > 0)
