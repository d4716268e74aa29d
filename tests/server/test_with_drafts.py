"""What a client sees is the same when several tokens come from one step."""

import pytest

from tests.server.harness import joined, say

REPEAT = "Repeat this sentence: The quick brown fox jumps over the lazy dog near the river bank."


@pytest.fixture(scope="module")
def drafting(serve, real_model):
    with serve(
        real_model, "--max-context", 512, "--max-active-requests", 1, "--spec", "lookup"
    ) as server:
        yield server


@pytest.fixture(scope="module")
def plain(serve, real_model):
    with serve(
        real_model, "--max-context", 512, "--max-active-requests", 1, "--spec", "off"
    ) as server:
        yield server


def test_case_03_a_system_prompt_is_reused_as_without_drafts(serve, hybrid_model):
    def cached_tokens(mode):
        with serve(hybrid_model, "--max-context", 2048, "--spec", mode) as server:
            system = say("system", server.text(400, "drafts"))
            replies = [server.chat([system, say("user", server.text(700, n))]) for n in range(2)]
            return [reply.usage.prompt_tokens_details.cached_tokens for reply in replies]

    drafted = cached_tokens("lookup")
    assert drafted == cached_tokens("off")
    assert drafted[1] >= 400 - 64


def test_case_13_a_stop_string_inside_one_step_is_not_streamed(drafting):
    before = drafting.metric("accepted_tokens_total")
    text = joined(drafting.chat(REPEAT, stream=True, stop="zy do", max_tokens=40))
    assert text.endswith("jumps over the la")
    assert drafting.metric("accepted_tokens_total") > before


def test_case_19_case_20_tokens_and_logprobs_are_the_main_models(drafting, plain):
    before = drafting.metric("accepted_tokens_total")
    drafted, expected = (
        server.chat(REPEAT, logprobs=True, top_logprobs=5, max_tokens=24).choices[0]
        for server in (drafting, plain)
    )
    assert drafted == expected
    assert {len(token.top_logprobs) for token in drafted.logprobs.content} == {5}
    assert drafting.metric("accepted_tokens_total") > before
