"""Whatever a grammar allows is valid by jsonschema, and what a model would write is allowed."""

import itertools
import json
import random
import re

import pytest
from jsonschema import Draft202012Validator

from tests.chat.replies import END, FAMILIES, tool
from tests.chat.schemas import INTEGER, SCHEMAS, TEXT, record, within
from tests.chat.test_tool_calls import ARGUMENTS, EDIT, tags, written
from tests.text.driver import DriverError

# What ends a string, a number, a list or a call, in one markup or another.
PHRASES = ['"', ",", "}", "]", ", ", "\n</parameter>\n", "</function>", "</param>", "]]>", '<|"|>']
PHRASES += ["\n</tool_call>", "@", ".", ":", '"}', ".txt", END]
NOW = tool("now", {})


def validate(schema, value):
    Draft202012Validator(schema, format_checker=Draft202012Validator.FORMAT_CHECKER).validate(value)


def wander(model, count, **request):
    """Random replies that came to their end."""
    phrases = [model.encode(phrase) for phrase in PHRASES]
    replies = [model(seed=seed, phrases=phrases, step=100, **request) for seed in range(count)]
    finished = [reply for reply in replies if reply.ending != "length"]
    assert len(finished) >= count / 2, model.decode(replies[0].ids)
    return finished


def test_random_answers_are_valid(model_of):
    model = model_of("no_tools")
    others = [INTEGER, within("array", items=TEXT), True, {"propertyNames": {"enum": ["a"]}}]
    for schema in [*SCHEMAS.values(), *others]:
        for reply in wander(model, 12, schema=schema):
            validate(schema, json.loads(reply.text))


@pytest.mark.parametrize("family", ["qwen_tags", "qwen_json", "gemma", "llama", "minicpm", "phi"])
def test_17_random_forced_calls_are_valid(model_of, family):
    model = model_of(family)
    for name, schema in SCHEMAS.items():
        tools = [NOW, {"function": {"name": name, "parameters": schema, "strict": True}}]
        for reply in wander(model, 3, tools=tools, required=True, allowed=[name], single=True):
            assert (reply.text, reply.ending) == ("", "tool_calls"), model.decode(reply.ids)
            [(called, arguments)] = reply.parsed
            assert called == name
            validate(schema, arguments)


@pytest.mark.parametrize("family", FAMILIES)
def test_17_each_choice_allows_what_the_template_writes(model_of, family):
    model = model_of(family)
    plain = {"path": ARGUMENTS["path"], "depth": 3}
    one = written(model, family, [("edit", plain)]) + END
    wrong = written(model, family, [("edit", {"depth": "deep"})]) + END
    strict = [tool("edit", EDIT, strict=True), NOW]
    loose = [tool("edit", EDIT | {"edits": {"not": TEXT}}), NOW]

    def fitting(**request):
        return [
            output
            for output in (one, wrong, "Hi" + END, "1" + END)
            if model(output, **request).fits
        ]

    assert fitting(tools=strict) == [one, "Hi" + END, "1" + END]
    assert fitting(tools=loose, required=True) == [one]
    assert fitting(tools=loose, allowed=["now"]) == ["Hi" + END, "1" + END]
    assert fitting(tools=loose, none=True) == ["Hi" + END, "1" + END]
    assert fitting(tools=strict, schema=INTEGER) == [one, "1" + END]
    if family != "llama":
        two = written(model, family, [("edit", plain), ("now", {})]) + END
        for request in ({"tools": strict}, {"tools": strict, "required": True}):
            assert model(two, **request).fits
            assert not model(two, single=True, **request).fits


@pytest.mark.parametrize(
    ("family", "close"),
    [("qwen_tags", "\n</think>\n\n"), ("qwen_json", "\n</think>\n\n"), ("gemma", "\n<channel|>")],
)
def test_16_thinking_stays_free(model_of, family, close):
    model = model_of(family)
    request = {"schema": record(n=INTEGER), "thinking": True}
    reply = model(f'Any [thing{close}{{"n": 1}}{END}', **request)
    assert (reply.fits, reply.reasoning, reply.text) == (True, "Any [thing", '{"n": 1}')
    assert not model(f"Any{close}thing", **request).fits
    assert not model(f"Any{END}", **request).fits
    # A phrase that goes wrong after the tag is taken back, and the reasoning with it.
    phrases = [model.encode(text) for text in (close + "{x", "a" + close, "}", END)]
    assert model(seed=1, phrases=phrases, **request).ending == "stop_token"


def random_pattern(rng, depth):
    def item():
        atom = f"({random_pattern(rng, depth - 1)})" if depth else rng.choice("ab")
        return atom + rng.choice(
            ["", "?", "*", "+", "{2}", "{0,}", "{1,}", "{2,}", "{0,2}", "{1,2}"]
        )

    branches = ["".join(item() for _ in range(rng.randint(1, 2))) for _ in range(rng.randint(1, 2))]
    return "|".join(branches)


def test_a_pattern_allows_what_python_matches(model_of):
    model, rng = model_of("no_tools"), random.Random(0)
    texts = ["".join(text) for size in range(5) for text in itertools.product("ab", repeat=size)]
    for pattern in ["(ab+)?", "(a+b)?", *(random_pattern(rng, 1) for _ in range(100))]:
        schema = within("string", pattern=f"^({pattern})$")
        for text in texts:
            fits = model(f'"{text}"{END}', schema=schema).fits
            assert fits == bool(re.fullmatch(pattern, text)), (pattern, text)


def test_a_number_is_spelled_as_in_json(model_of):
    model = model_of("no_tools")
    texts = ["0", "-0.70", "1e-5", "12.5E3", "07", "00", "1.", ".5", "1e", "+1"]
    assert [text for text in texts if model(text + END, schema={"type": "number"}).fits] == texts[
        :4
    ]


@pytest.mark.parametrize("family", ["qwen_tags", "qwen_json", "minicpm"])
def test_a_strings_length_is_held_to_the_character(model_of, family):
    model = model_of(family)
    tools = [tool("note", {"text": within("string", minLength=4, maxLength=12)}, strict=True)]
    for length in range(1, 16):
        # MiniCPM's template puts CDATA around a line break, as its grammar does around these.
        text = "\nthe café 世界 quick"[:length]
        output = written(model, family, [("note", {"text": text})]) + END
        assert model(output, tools=tools).fits == (4 <= length <= 12), text


def test_an_answer_may_be_laid_out_but_not_padded_for_ever(model_of):
    model = model_of("no_tools")
    value = {"a": [1, {"b": "é\n"}], "c": {}}
    for style in [{}, {"indent": 4}, {"separators": (",", ":")}, {"ensure_ascii": False}]:
        assert model(json.dumps(value, **style) + END, schema={"type": "object"}).fits
    assert not model("{" + " " * 100, schema={"type": "object"}).fits


def test_16_an_answer_that_quotes_a_call_is_an_answer(model_of):
    text = json.dumps(tags("now").replace("\n", ""))
    reply = model_of("qwen_tags")(text + END, tools=[NOW], schema=TEXT)
    assert (reply.fits, reply.text, reply.calls) == (True, text, [])


def nested(depth):
    return record(a=nested(depth - 1)) if depth else TEXT


def doubling(depth):
    steps = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(depth)}
    return {"$ref": "#/$defs/d0", "$defs": steps | {f"d{depth}": TEXT}}


def test_16_what_cannot_be_enforced_is_named(model_of):
    model = model_of("no_tools")
    for schema, message in [
        (record(a={"not": TEXT}), r'"not" cannot be enforced \(at #/properties/a\)'),
        (within("array", uniqueItems=True), '"uniqueItems"'),
        ({"if": TEXT, "then": TEXT}, '"if"'),
        ({"patternProperties": {"a": TEXT}}, '"patternProperties"'),
        ({"oneOf": [INTEGER, {"type": "number"}]}, '"oneOf"'),
        (within("number", multipleOf=0.1), '"multipleOf"'),
        (within("string", pattern="a+", maxLength=3), '"maxLength"'),
        (within("string", pattern="(?=a)b"), '"pattern"'),
        (within("string", pattern=r"(a)\1"), '"pattern".*Backreference'),
        (within("string", pattern="(a"), '"pattern"'),
        (within("string", pattern="((a{99}){99}){99}"), '"pattern"'),
        (within("integer", minimum=2, maximum=1), '"minimum"'),
        (within("string", minLength="2"), '"minLength"'),
        ({"enum": [1, 5], "minimum": 2}, '"minimum"'),
        ({"enum": []}, '"enum"'),
        ({"type": "text"}, '"type"'),
        ({"$ref": "other.json"}, r'"\$ref"'),
        ({"$ref": "#"}, r'"\$ref"'),
        (record(a=1), "a schema"),
        (nested(110), "too deep|nests deeper"),
        (doubling(40), "too (deep|large)"),
        ({"enum": [f"value {n}" for n in range(90_000)]}, "too large"),
        (
            record(**{f"p{n}": within("string", pattern=f".{{{n}}}") for n in range(99)}),
            "too large",
        ),
    ]:
        with pytest.raises(DriverError, match=message):
            model(schema=schema)
    with pytest.raises(DriverError, match='"not"'):
        model(tools=[tool("f", {"a": {"not": TEXT}}, strict=True)], required=True)
    with pytest.raises(DriverError, match='"other", which is not among'):
        model(tools=[NOW], allowed=["other"])
