"""Calls read from scripted output, and rendered back. Numbers are client-behaviour cases."""

import json
import random

import pytest

from tests.chat.replies import END, FAMILIES, tool
from tests.text.driver import DriverError

TEXT = {"type": "string"}
EDIT = {
    "path": TEXT,
    "edits": {"type": "array"},
    "force": {"type": "boolean"},
    "depth": {"type": ["integer", "null"]},
}
TOOLS = [tool("edit", EDIT), tool("now", {})]
ARGUMENTS = {
    "path": '  a < b && "c"\\n\n</tool_call> é🦜\n',
    "edits": [{"a": None, "z": [-0.5, "it's"]}, {}],
    "force": True,
    "depth": 3,
}
QUESTION = {"role": "user", "content": "Go"}
RESULT = {"role": "tool", "content": "Done"}
AFTER_CALLS = {"gemma": "<|tool_response>"}


def said(calls, text=""):
    calls = [{"function": {"name": name, "arguments": arguments}} for name, arguments in calls]
    return {"role": "assistant", "content": text, "tool_calls": calls}


def written(model, family, calls):
    """The calls as the family's own template has them."""
    history = model(messages=[QUESTION, said(calls), RESULT], tools=TOOLS).prompt
    opening = model(tools=TOOLS).prompt
    common = next(
        (n for n, (a, b) in enumerate(zip(history, opening, strict=False)) if a != b), len(opening)
    )
    turn = model.decode(history[common:]).split(AFTER_CALLS.get(family, END))[0]
    return turn.split("</think>")[-1].lstrip()


def tags(name="edit", **values):
    parameters = "".join(
        f"<parameter={key}>\n{text}\n</parameter>\n" for key, text in values.items()
    )
    return f"<tool_call>\n<function={name}>\n{parameters}</function>\n</tool_call>"


def in_tags(json_text):
    return f"<tool_call>\n{json_text}\n</tool_call>"


@pytest.mark.parametrize("family", FAMILIES)
def test_calls_are_read_as_the_template_writes_them(model_of, family):
    model = model_of(family)
    calls = [("edit", ARGUMENTS)] + [("now", {})] * (family != "llama")
    reply = model(written(model, family, calls) + END, tools=TOOLS)
    assert (reply.text, reply.parsed, reply.ending) == ("", calls, "tool_calls")


@pytest.mark.parametrize("family", FAMILIES)
def test_1_a_reply_renders_back_to_its_tokens(model_of, family):
    model = model_of(family)
    calls = [("edit", ARGUMENTS | {"path": "a\n b"})] + [("now", {})] * (family != "llama")
    think = "Hm.\n</think>\n\n"
    before = {
        "qwen_tags": think + "Wait.\n\n",
        "qwen3.5": think + "Wait.\n\n",
        "qwen_json": "<think>\n" + think + "Wait.\n",
        "nemotron": "Hm.\n</think>\nWait.\n",
        "gemma": "<|channel>thought\nHm.\n<channel|>",
        "llama": "",
    }.get(family, "Wait.\n")
    output = before + written(model, family, calls)
    reply = model(output + END, tools=TOOLS, thinking=True)
    assert reply.reasoning == ("Hm." if "Hm." in before else "")
    assert reply.text == ("Wait." if "Wait." in before else "")
    later = model(messages=[QUESTION, reply.message, RESULT], tools=TOOLS, thinking=True).prompt
    reused = reply.prompt + model.encode(output)
    assert later[: len(reused)] == reused


def test_6_a_value_takes_its_type_from_the_schema(model_of):
    model = model_of("qwen_tags")
    for text, schema, value in [
        ("007", TEXT, "007"),
        ("null", TEXT, "null"),
        ("null", {"type": ["string", "null"]}, None),
        ("5", {"type": ["string", "null"]}, "5"),
        ("True", {"type": "boolean"}, True),
        ("5", {"anyOf": [{"type": "integer"}, {"type": "null"}]}, 5),
        ('{"a":1}', {"$ref": "#/properties/object"}, {"a": 1}),
        ("{'a': None,}", {"type": "OBJECT"}, {"a": None}),
        ("soon", {"type": "integer"}, "soon"),
        ("1", {"enum": ["1", "2"]}, "1"),
        ('"a"', {}, '"a"'),
        ("[1, 2] or so", {}, "[1, 2] or so"),
        ("1.5e3", {}, 1500),
        ("", TEXT, ""),
        ("1", {"$ref": "#/properties/path"}, 1),
    ]:
        tools = [tool("edit", {"path": schema, "object": {"type": "object"}})]
        assert model(tags(path=text) + END, tools=tools).parsed == [("edit", {"path": value})], text


def test_7_a_value_loses_one_newline_on_each_side(model_of):
    model = model_of("qwen_tags")
    for text in [
        "    if x:\n",
        "\n\n",
        "a < b && c",
        "'</tool_call>'",
        "a</parameter> b",
        "</function>",
    ]:
        assert model(tags(path=text) + END, tools=TOOLS).parsed == [("edit", {"path": text})]


def test_8_a_call_that_ends_the_thinking_is_real(model_of):
    model = model_of("qwen_tags")
    call = tags(path="a")
    for after in ["", "\n", "\n</think>\n\n ", "\n" + call]:
        reply = model(f"Hm.\n{call}{after}{END}", tools=TOOLS, thinking=True)
        assert (reply.reasoning, reply.text, reply.ending) == ("Hm.", "", "tool_calls")
        assert reply.parsed == [("edit", {"path": "a"})] * (1 + (call in after))
    for thoughts, after in [
        (f"Hm.\n{call}\nOr not.", END),
        (f"Hm.\n{call}", "\n</think>\n\nNo." + END),
        (f"Hm.\n{call}", ""),
        (tags("other"), END),
        (call[:-30], END),
    ]:
        reply = model(thoughts + after, tools=TOOLS, thinking=True)
        assert (reply.reasoning, reply.calls) == (thoughts.strip(), [])


@pytest.mark.parametrize("family", FAMILIES)
def test_9_any_output_reads_the_same_however_it_is_cut(model_of, family):
    """Calls are damaged at random; then tokens are respelled and grouped at random."""
    model = model_of(family)
    whole = written(model, family, [("edit", ARGUMENTS)])
    dice = random.Random(family)
    kinds = set()
    for _ in range(60):
        output = (
            dice.choice(["", "Hi \n", "Hm</think>\n"]) + whole + dice.choice(["", "\n" + whole])
        )
        for _ in range(dice.randrange(3)):
            begin, other = dice.randrange(len(output)), dice.randrange(len(whole))
            scrap = whole[other : other + dice.randrange(20)]
            output = output[:begin] + scrap + output[begin + dice.randrange(20) :]
        ids = model.encode(output[: dice.randrange(3 * len(output))] + dice.choice([END, END, ""]))
        added = model.tokenizer.get_added_tokens_decoder()
        letters = [
            part
            for id in ids
            for part in (
                [id]
                if id in added
                else map(model.tokenizer.token_to_id, model.tokenizer.id_to_token(id))
            )
        ]
        request = {"tools": TOOLS, "thinking": dice.random() < 0.3, "stop": ["b &", "Hi x"]}
        expected = model(ids, **request)
        for tokens, step in [(ids, 5), (ids, 10**6), (letters, 1)]:
            assert model(tokens, step, **request).content == expected.content, output
        kinds.add(expected.ending)
    assert {"tool_calls", "length"} <= kinds


@pytest.mark.parametrize("family", FAMILIES)
def test_9_a_long_argument_streams(model_of, family):
    model = model_of(family)
    arguments = {"path": "x = 1 < 2\n" * 2000}
    reply = model(written(model, family, [("edit", arguments)]) + END, tools=TOOLS)
    assert reply.parsed == [("edit", arguments)]
    assert max(map(len, reply.fragments)) < 40


@pytest.mark.parametrize(
    ("family", "good", "stranger", "unreadable"),
    [
        ("qwen_tags", tags(path="a"), tags("other"), "<tool_call>\n<function edit\n</tool_call>"),
        (
            "no_tools",
            in_tags('{"name": "edit", "arguments": {"path": "a"}}'),
            in_tags('{"name": "other"}'),
            in_tags('{"name": "edit, "arguments": {]'),
        ),
    ],
)
def test_10_a_bad_block_costs_no_good_one(model_of, family, good, stranger, unreadable):
    model = model_of(family)
    for blocks in ([good, stranger, unreadable], [unreadable, good, stranger]):
        reply = model("\n".join(["Text", *blocks]) + END, tools=TOOLS)
        assert reply.parsed == [("edit", {"path": "a"}), ("other", {})]
        assert reply.text == "Text\n" + unreadable


def test_json_is_repaired_only_where_that_is_sure(model_of):
    model = model_of("no_tools")
    for text in [
        '{"arguments": {"path": "a\\\\d\\n"}, "name": "edit"}',
        '{"name": "edit", "arguments": {"path": "a\\d\n",}, "id": 1}',
        "{'name': 'edit', 'parameters': {path: 'a\\\\d\\n'",
        json.dumps([{"name": "edit", "arguments": json.dumps({"path": "a\\d\n"})}]),
    ]:
        reply = model(in_tags(text) + END, tools=TOOLS)
        assert (reply.text, reply.parsed) == ("", [("edit", {"path": "a\\d\n"})]), text
    for arguments in ['{"path": "say "hi" now"}}', '{"path": "open}}']:
        output = in_tags('{"name": "edit", "arguments": ' + arguments) + in_tags('{"name": "now"}')
        calls = model(output + END, tools=TOOLS).calls
        assert [call["arguments"].strip() for call in calls] == [arguments, "{}"]


def test_untagged_json_is_a_call_only_to_a_declared_tool(model_of):
    model = model_of("llama")
    call = '{"name": "now", "parameters": {}}'
    for text in ['{"name": "Bob", "parameters": {}}', '{"name": "now"}', '{"a": 1}', f"As {call}"]:
        assert model(text + END, tools=TOOLS).content == ("", text, [], "stop_token")
    assert model(f" {call}; {call}{END}", tools=TOOLS).parsed == [("now", {})] * 2


@pytest.mark.parametrize("family", FAMILIES)
def test_11_a_limit_leaves_the_arguments_open(model_of, family):
    model = model_of(family)
    output = written(model, family, [("edit", {"path": "cut here"})])
    reply = model(output[: output.index(" here")], tools=TOOLS)
    assert reply.content == ("", "", [("edit", '{"path": "cut', False)], "length")
    assert "cut" in model.decode(model(messages=[QUESTION, reply.message, RESULT]).prompt)


def test_13_stop_strings_apply_to_text_alone(model_of):
    model = model_of("qwen_tags")
    reply = model(
        f"Q:\n</think>\n\nHi\n{tags(path='Q:')}\nSo Q: no",
        tools=TOOLS,
        thinking=True,
        stop=["x", "Q:"],
    )
    assert (reply.reasoning, reply.text, reply.parsed) == (
        "Q:",
        "Hi\nSo ",
        [("edit", {"path": "Q:"})],
    )
    assert (reply.ending, reply.stop_string) == ("stop_string", "Q:")


def test_17_a_second_call_ends_a_reply_that_may_have_one(model_of):
    reply = model_of("qwen_tags")(tags("now") + "\n" + tags(path="a"), tools=TOOLS, single=True)
    assert reply.content == ("", "", [("now", "{}", True)], "tool_calls")


def test_a_template_that_knows_no_tools_gets_those_of_qwen3(model_of):
    history = [QUESTION, said([("edit", ARGUMENTS), ("now", {})], "Wait."), RESULT, RESULT]
    for messages in (history, [{"role": "system", "content": "Be brief."}, *history]):
        prompts = []
        for family in ("no_tools", "qwen_json"):
            model = model_of(family)
            prompts.append(
                model.decode(model(messages=messages, tools=TOOLS, thinking=True).prompt)
            )
        assert prompts[0] == prompts[1]


@pytest.mark.parametrize("family", FAMILIES)
def test_nothing_in_a_history_is_dropped(model_of, family):
    model = model_of(family)
    results = [{"role": "tool", "content": f"result {n}{END}"} for n in range(3)]
    reply = said([("edit", '{"path": "broken'), ("now", "")], "Wait.")
    for messages in ([results[0], reply, *results[1:]], [reply, *results]):
        prompt = model(
            messages=messages, tools=[tool("edit", {"needle": TEXT})], failed=True
        ).prompt
        for part in ["needle", "Wait.", "broken", "now", "result 0", "result 1", "Error: result 2"]:
            assert part in model.decode(prompt)
        end = model.tokenizer.token_to_id(END)
        assert model.decode(prompt).count(END) - prompt.count(end) == 3  # Case 15.


def test_a_final_message_is_continued(model_of):
    model = model_of("qwen_tags")
    for reasoning, thoughts in [(None, ""), ("Hm.", "Hm.")]:
        begun = {"role": "assistant", "content": "It is", "reasoning_content": reasoning}
        reply = model(" <think>so" + END, messages=[QUESTION, begun], thinking=True, continued=True)
        assert model.decode(reply.prompt).endswith(f"<think>\n{thoughts}\n</think>\n\nIt is")
        assert (reply.reasoning, reply.text) == ("", " <think>so")
    with pytest.raises(DriverError, match="can be continued"):
        model(continued=True)
