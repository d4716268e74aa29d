"""What the prefix cache saves a client, and that it changes no reply."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.server.harness import say

PAGE = 64  # Reuse is counted to within so many tokens.
CALLING = {"tool_calls": [{"id": "a", "function": {"name": "f", "arguments": "{}"}}]}


def cached(reply):
    return reply.usage.prompt_tokens_details.cached_tokens


def assert_reuses(server, reply, messages):
    length = len(server.tokenize(messages=messages, add_generation_prompt=False))
    assert length > 2 * PAGE
    assert cached(reply) >= length - PAGE


def outcome(reply):
    choice = reply.choices[0]
    return choice.text, choice.logprobs.tokens, choice.logprobs.token_logprobs


def test_case_01_a_tool_result_reuses_the_prompt_and_the_reply_with_its_reasoning(hybrid):
    messages = [say("user", hybrid.text(300, "tool"))]
    first = hybrid.chat(messages, max_tokens=300, thinking_token_budget=150, **hybrid.letters())
    message = first.choices[0].message
    assert len(message.reasoning_content) == 150
    second = hybrid.chat([*messages, message.to_dict() | CALLING, say("tool", "42")])
    assert cached(second) >= first.usage.total_tokens - PAGE


def test_case_01_the_next_turn_reuses_the_prompt_and_the_reply(real):
    messages = [say("user", "Write a long story about the sea.")]
    first = real.chat(messages, max_tokens=130)
    assert first.usage.completion_tokens > PAGE
    second = real.chat([*messages, first.choices[0].message, say("user", "Go on.")], max_tokens=1)
    assert cached(second) >= first.usage.total_tokens - PAGE


@pytest.mark.parametrize("thinking", [True, False])
def test_case_02_all_before_the_first_changed_message_is_reused(hybrid, thinking):
    def ask(messages):
        return hybrid.chat(messages, enable_thinking=thinking)

    def text(name):
        return hybrid.text(200, f"{name} {thinking}")

    question = [say("system", text("system")), say("user", text("question"))]
    work = []
    for step in range(4):
        work += [say("assistant", "ok", reasoning_content=text(step), **CALLING)]
        work += [say("tool", text(-step))]
    ask(question + work)

    assert_reuses(hybrid, ask(question + work), question + work)
    edited = [*question, *work[:-1], say("tool", text("edited"))]
    assert_reuses(hybrid, ask(edited), edited[:-1])
    # The template now drops the reasoning of every reply.
    assert_reuses(hybrid, ask([*question, *work, say("user", "Thanks")]), question)


def test_case_02_the_same_request_and_an_edited_one_are_reused_by_the_real_model(real):
    history = [say("user", real.text(150, "history")), say("assistant", "Yes.")]
    messages = [*history, say("user", real.text(100, "first"))]
    real.chat(messages, max_tokens=1)
    assert_reuses(real, real.chat(messages, max_tokens=1), messages)
    edited = [*history, say("user", real.text(100, "second"))]
    assert_reuses(real, real.chat(edited, max_tokens=1), history)


@pytest.mark.parametrize("length", [400, 1500])
def test_case_03_a_system_prompt_is_reused_from_the_second_request(hybrid, length):
    system = say("system", hybrid.text(length, length))
    replies = [hybrid.chat([system, say("user", hybrid.text(700, seed))]) for seed in range(3)]
    assert cached(replies[0]) == 0
    for reply in replies[1:]:
        assert_reuses(hybrid, reply, [system])


@pytest.mark.parametrize("length", [400, 1500])
def test_case_03_text_shared_inside_a_message_is_reused_from_the_third_request(hybrid, length):
    shared = hybrid.text(length, f"inside {length}")
    replies = [hybrid.chat(f"{shared} {seed} {hybrid.text(700, seed)}") for seed in range(3)]
    assert cached(replies[2]) >= length - PAGE


def check_next_turn(server, seed, titles):
    history = [say("user", server.text(1500, seed))]
    server.chat(history)
    for title in range(titles):
        server.chat(f"A title for {server.text(100, title)}")
    reply = server.chat([*history, say("assistant", "ok"), say("user", "More")])
    assert_reuses(server, reply, history)


def test_case_04_short_requests_do_not_push_out_a_conversation(hybrid):
    check_next_turn(hybrid, "titles", titles=20)


def test_case_04_a_cache_that_has_overflowed_still_takes_a_new_conversation(serve, hybrid_model):
    flags = ["--max-context", 4096, "--max-active-requests", 2, "--prefix-cache-mib", 2]
    with serve(hybrid_model, *flags) as server:
        # The keys and values of a token take 384 bytes or more, so this is over 20 MiB.
        for seed in range(56):
            server.chat(server.text(1000, f"filler {seed}"), max_tokens=1)
        check_next_turn(server, "new", titles=0)


def test_case_05_a_reply_is_the_same_after_another_with_the_same_opening(server):
    opening = server.text(200, "opening")
    first, _, again = (
        server.complete(f"{opening} {ending}", logprobs=0, max_tokens=8)
        for ending in ("Say A.", "Now say something else.", "Say A.")
    )
    assert cached(again) > 0
    assert outcome(again) == outcome(first)


def test_the_cache_can_be_turned_off(serve, hybrid_model):
    with serve(hybrid_model, "--max-context", 2048, "--prefix-cache-mib", 0) as server:
        assert [cached(server.chat(server.text(300, "off"))) for _ in range(2)] == [0, 0]


def test_case_20_a_seed_gives_the_same_reply_on_a_fresh_server(serve, hybrid_model):
    def sample(server, seed):
        return outcome(server.complete("Once", temperature=1, seed=seed, logprobs=0))

    with serve(hybrid_model, "--max-context", 256) as server:
        first, other = sample(server, 7), sample(server, 8)
    with serve(hybrid_model, "--max-context", 256) as server:
        assert sample(server, 7) == first != other


def test_case_20_greedy_output_is_the_same_alone_and_beside_others(server):
    # Too short to be cached, so that each is computed both times.
    prompts = [server.text(5 + 6 * index, f"beside {index}") for index in range(8)]

    def greedy(prompt):
        return outcome(server.complete(prompt, logprobs=0, max_tokens=12, ignore_eos=True))

    alone = [greedy(prompt) for prompt in prompts]
    with ThreadPoolExecutor(len(prompts)) as pool:
        assert list(pool.map(greedy, prompts)) == alone


def test_case_20_reproducible_makes_a_reused_reply_exact(serve, hybrid_model):
    with serve(hybrid_model, "--max-context", 2048, "--reproducible") as server:
        prompt = server.text(200, "exact")
        longer = (
            prompt + server.complete(prompt, max_tokens=200, **server.letters()).choices[0].text
        )
        warm = server.complete(longer + " and", logprobs=0)
    with serve(hybrid_model, "--max-context", 2048) as server:
        cold = server.complete(longer + " and", logprobs=0)
    assert cached(warm) > 0
    assert outcome(warm) == outcome(cold)
