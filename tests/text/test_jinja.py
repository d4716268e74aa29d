"""The template language against jinja2, set up as transformers sets it up."""

# ruff: noqa: E501

import random
import re

import jinja2
import pytest
from transformers.utils.chat_template_utils import _compile_jinja_template

from tests.text.driver import DriverError

VARIABLES = {
    "text": "  Grüße, 世界 🦜\u3000\n",
    "quoted": 'it\'s "x" \\ <&> \t\x01\x7f\xa0\u2028',
    "numbers": [3, 1, 2, 10],
    "reals": [1.0, 0.1, -2.5e-7, 1e15, 1e16, 1.5e300, 0.0001, -0.0, 2**64 - 1, -(10**30)],
    "nested": {"b": [1, None, True], "a": {"items": "é", "x": {}}, "C": []},
    "wide": {f"key{index * 7 % 40}": index for index in range(40)},
    "people": [
        {"name": "bo", "age": 30, "pet": {"kind": "cat"}},
        {"name": "Al", "age": 25, "pet": {"kind": "dog"}, "admin": True},
        {"name": "Cy", "age": 30, "pet": {"kind": "cat"}},
    ],
}

# One expression a line.
EXPRESSIONS = r"""
1 + 2 * 3 - 4 / 8, 7 // 2, -7 // 2, 7 % -3, -7 % 3, 7.5 // 2, -7.5 % 2, 2 ** 3 ** 2, 2 ** -1
-2 ** 2, 1_000, 1e3, 1.5E-2, +1, - - 1, true + 1, 1 ~ 2 * 3, -numbers[0] | abs
1 < 2 < 3, 3 > 2 > 2, 1 == 1.0, 'a' < 'é', [1, 2] < [1, 3], (1, 2) == [1, 2], none == none
nested == nested, nested != {}, {'a': 1, 'b': 2} == {'b': 2, 'a': 1}, missing == missing
0 or '' or 'x', 1 and [] and 2, not 1 == 2, not missing, 1 if 0 else 2 if 0 else 3, ('a' if 0) ~ 'b'
'ü' in text, 'x' not in text, 2 in numbers, 'a' in nested, 'a' in missing, not 1 in numbers
'a' 'b' "c", '\n\t\\\'\"\x41\u00e9\U0001F99C\101\q', 'ab' * 2, 2 * [0], [1] + [2], (1,), ()
{'a': {'b': 1}}, {1: 'x', 2.5: none}[1], [1, 2,], dict(a=1, b=[2]), dict(nested, b=0)
text[2], text[-3], text[3:8], text[::-1], text[-4:], text[8:2:-2], text[100:], text[100]
numbers[1:], numbers[:-1], numbers[::2], numbers[-9:9], numbers[3:1], numbers.0, numbers[4], [][::-1]
nested.a.x, nested['a']['items'], nested.a.items is callable, nested.nope, none.x, wide.key39, wide
reals, reals | tojson, quoted, [quoted, "it's", text], nested, nested | string
nested | tojson, quoted | tojson, text | tojson(ensure_ascii=true), {1: 2, none: 3} | tojson
nested | tojson(indent=2), nested | tojson(sort_keys=true, separators=(',', ':'))
nested | tojson(indent='\t'), [] | tojson(indent=4), quoted | tojson(true)
text | trim, text | length, text | upper, text | lower, 'aB cD' | capitalize, "a-b c'd (e" | title
'xxaxx' | trim('x'), none | trim, missing | trim, 5 | string, missing | length, missing | list
'a\n\nb\n' | indent, 'a\n\nb' | indent(2, true), 'a\n\nb' | indent('> ', blank=true)
'aaa' | replace('a', 'bb', 2), 'ab' | replace('', '-'), '%s is %d%% %.2f %r' | format('x', 5, 0.125, 'y')
'12' | int, ' 1.9' | int, 'x' | int(7), 2.9 | int, none | int, '1.5' | float, 'x' | float, 3 | float
2.5 | round, 2.675 | round(2), 7 | round, 2.1 | round(0, 'ceil'), 2.9 | round(method='floor'), -1.5 | abs
missing | default('d'), none | default('d'), '' | default('d', true), missing | d
(quoted | e) ~ '', ('<' + ('<' | safe) + '>') ~ '', '<' ~ ('<' | safe)
numbers | first, numbers | last, [] | first, text | first, nested | first, nested | list, 'aé' | list
numbers | sort, numbers | sort(reverse=true), numbers | min, numbers | max, numbers | sum, [] | max
people | sort(attribute='name') | map(attribute='name') | join(', '), people | max(attribute='age')
people | map(attribute='pet.kind') | unique | list, people | map(attribute='admin', default=0) | list
people | selectattr('age', 'equalto', 30) | list | length, people | rejectattr('admin') | list
people | selectattr('admin', 'undefined') | join('/', attribute='name'), people | sum(attribute='age')
numbers | select('odd') | list, numbers | reject('>', 2) | list, [0, 1, ''] | select | list
numbers | select('in', [1, 2]) | list, ['a'] | map('replace', 'a', 'b') | list, none | select | list
1 if [] | select else 0, numbers | reverse | list, text | reverse, numbers | join
nested | dictsort, nested | dictsort(true), wide | dictsort(by='value', reverse=true), nested | items | list
text is string, text is sequence, nested is iterable, none is iterable, missing is iterable
1 is number, true is number, true is integer, 1.0 is float, 1 is true, false is false, 0 is boolean
nested is mapping, none is none, missing is not defined, 9 is divisibleby 3, 2 is even, 'a' is lower
1 is eq 1, 1 is ne(2), 1 is in [1], none is sameas none, 0 is sameas false, 'A1' is upper, 1 is le 0
text.strip(), text.lstrip(), text.rstrip('\n\u3000🦜'), text.split(), text.split(none, 1), ''.split()
'a,b,,c'.split(','), 'a,b,c'.split(',', 1), 'a,b,c'.rsplit(',', 1), 'aaa'.rsplit('aa'), ''.split(',')
'a\r\nb\u2028c\n'.splitlines(), 'a\nb'.splitlines(true), text.find('世'), text.find('z'), 'abab'.rfind('a')
text.startswith('  G'), text.endswith(('x', '\n')), 'abc'.startswith('b', 1), 'abab'.find('a', 1)
'-'.join(['a', 'b']), "they're ok".title(), 'aB'.capitalize(), 'aaa'.count('aa'), 'ab'.replace('a', '')
'{} {}'.format(1, 'a'), '{1}{0}{{}}{x}'.format('a', 'b', x=none), '%s-%s' % (1, 2), '%s' % numbers
'ab'.removeprefix('a'), 'ab'.removesuffix('a'), '12'.isdigit(), ''.isdigit(), ' '.isspace()
nested.get('a'), nested.get('z'), nested.get('z', 1), nested.keys() | list, nested.values() | list
numbers.index(2), numbers.count(1), range(3) | list, range(5, 0, -2) | list, range(2, 2) | list
strftime_now('%Y') | length, strftime_now is defined
""".strip().split("\n")

TEMPLATES = [
    "{% for n in numbers %}{{ loop.index }}{{ loop.index0 }}{{ loop.revindex }}{{ loop.revindex0 }}"
    "{{ loop.first }}{{ loop.last }}{{ loop.length }}{{ loop.previtem }}{{ loop.nextitem }}"
    "{{ loop.cycle('a', 'b') }};{% endfor %}",
    "{% for n in numbers if n > 1 %}{{ n }}{{ ',' if not loop.last }}{% else %}no{% endfor %}",
    "{% for n in missing %}x{% else %}no{% endfor %}{% for c in 'aé' %}[{{ c }}]{% endfor %}",
    "{% for n in numbers %}{% if n == 1 %}{% continue %}{% elif n == 10 %}{% break %}{% endif %}"
    "{{ n }}{% endfor %}{% for n in numbers %}{% break %}{% else %}else{% endfor %}",
    "{% for k, v in nested.items() %}{% for i in v %}{{ k }}{{ loop.index }}{% endfor %}"
    "{{ loop.index }}{% endfor %}{% for a, (b, c) in [(1, (2, 3))] %}{{ a + b + c }}{% endfor %}",
    "{% set x = 1 %}{% for n in numbers %}{{ x }}{% set x = n %}{{ x }}{% endfor %}{{ x }}{{ n }}",
    "{% if true %}{% set x, y = 1, 2 %}{% endif %}{{ x }}{{ y }}{% set text = text | trim %}{{ text }}",
    "{% set ns = namespace(s='') %}{% for n in numbers %}{% set ns.s = ns.s ~ n %}{% endfor %}"
    "{{ ns.s }}{{ ns['s'] }}{{ ns.t is defined }}{% set ns.self = ns %}{{ ns.self.self.s }}",
    "{% set a = 'x' + 'y' %}{% set b = a + '1' %}{% set c = a + '2' %}{{ a, b, c, b + b, b + a }}",
    "{% set x | trim | upper %} a{{ 1 }} {% set y = 1 %}{% endset %}{{ x }}{{ y }}",
    "{% filter upper %}a{% endfilter %}{% with a = 1, b = 2 %}{{ a + b }}{% endwith %}{{ a }}",
    "{% macro m(a, b=a ~ '!', c=none) %}{{ a }}{{ b }}{{ c }}{{ late }}{{ n }}{% endmacro %}"
    "{% set late = 'L' %}{% for n in [1] %}{{ m(1) }}{{ m(1, c=3) }}{{ m() | length }}{% endfor %}",
    "{% macro down(n) %}{{ n }}{{ down(n - 1) if n }}{% endmacro %}{{ down(50) }}",
    "a\n  {% generation %}\n b{{ 1 }}\n  {% endgeneration %}\nc\n\n",
    "a\r\n  {% if true %}\r\nb\rc{{ 'x\r\ny' }}\r\n{% endif %}\r\n",
    "a\n  {% raw %}\n{{ x }} {% if %}\n  {% endraw %}\nb {%- raw -%} c {%- endraw -%} d",
    "{ {{ '}}' }} {{ {'a': {'b': 1}} }} } %} #} {",
    "{% if false %}{{ 1 | no_such_filter }}{% endif %}ok",
    "",
]


def assert_renders_as_jinja2(driver, template):
    expected = _compile_jinja_template(template).render(**VARIABLES)
    assert driver("render", template=template, variables=VARIABLES)["text"] == expected, template


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_expression(driver, expression):
    assert_renders_as_jinja2(driver, "{{ " + expression + " }}")


@pytest.mark.parametrize("template", TEMPLATES)
def test_statements(driver, template):
    assert_renders_as_jinja2(driver, template)


def test_white_space_control(driver):
    rng = random.Random(0)
    signs = ["", "", "-", "+"]

    def piece():
        opening, closing = rng.choices(signs, k=2)
        tags = [
            f"{{%{opening} set x = 1 {closing}%}}",
            f"{{#{opening} note {closing}#}}",
            f"{{{{{opening} 1 {closing.strip('+')}}}}}",
        ]
        return rng.choice([*tags, "a", " ", "\t", "\n", "\n", "\r\n", "\xa0"])

    for _ in range(1000):
        assert_renders_as_jinja2(driver, "".join(piece() for _ in range(8)))


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("\n\n{{ missing.x }}", "line 3: 'missing' is undefined"),
        ("{{ 'a' + nested.nope }}", "'nope' is undefined"),
        ("{{ 'a' + none }}", "expected a string, found none"),
        ("{{ numbers.append(1) }}", "'append' is undefined"),
        ("{% for x in 1 %}{% endfor %}", "found an integer"),
        ("{{ 1 // 0 }}", "division by zero"),
        ("{{ [1, 'a'] | sort }}", "expected"),
        ("{{ 1 | nope }}", "filter 'nope' is not supported"),
        ("{{ 1 is nope }}", "test 'nope' is not supported"),
        ("{% set a, b = [1] %}", "cannot unpack 1 values into 2 names"),
        ("{% set nested.a = 1 %}", "expected a namespace"),
        ("{% macro m() %}{% endmacro %}{{ m(1) }}", "macro 'm' is given an argument"),
        ("{{ raise_exception('No ' ~ 1) }}", "refuses the conversation: No 1"),
        ("{% if 1 %}\n", "expected 'endif' before the end"),
        ("{% if 1 %}\n{% endfor %}", "line 2: expected 'endif', found 'endfor'"),
        ("{% endif %}", "'endif' belongs to no open block"),
        ("{% break %}", "'break' is outside a loop"),
        ("{% include 'x' %}", "tag 'include' is not supported"),
        ("\n{{ 'a }}", "line 2: a string is never closed"),
        ("{# a", "comment is never closed"),
        ("{{ 1 + }}", "expected an expression"),
        ("{{ 1", "'}}' is missing"),
        ("{{ range(100001) }}", "limit of 100000"),
    ],
)
def test_errors(driver, template, message):
    with pytest.raises((jinja2.TemplateError, TypeError, ValueError, ArithmeticError, SyntaxError)):
        _compile_jinja_template(template).render(**VARIABLES)
    with pytest.raises(DriverError, match=r"^test\.jinja.*" + re.escape(message)):
        driver("render", template=template, variables=VARIABLES)


def repeated(statement, start):
    loop = "{% for i in range(100000) %}" + statement + "{% endfor %}"
    return "{% set ns = namespace(x=" + start + ") %}" + loop


RUNAWAYS = {
    "brackets": ("{{" + "(" * 10_000 + "}}", "deeper"),
    "nots": ("{{" + "not " * 10_000 + "1}}", "deeper"),
    "signs": ("{{ " + "-" * 10_000 + "1}}", "deeper"),
    "filters": ("{{ 1" + "|abs" * 10_000 + "}}", "deeper"),
    "blocks": ("{% if 1 %}" * 10_000, "deeper"),
    "recursion": ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "deeper"),
    "values": (repeated("{% set ns.x = [ns.x] %}", "[]"), "deeper"),
    "doubling": (repeated("{% set ns.x = ns.x + ns.x %}", "'a'"), "bytes"),
    "loops": (repeated("{% for j in ns.x %}{% endfor %}", "range(100000)"), "steps"),
    "integer": ("{{ 2 ** 64 }}", "64 bits"),
    "source": ("a" * 2_000_000, "bytes"),
}


@pytest.mark.parametrize("name", RUNAWAYS)
def test_limits(driver, name):
    template, message = RUNAWAYS[name]
    with pytest.raises(DriverError, match=message):
        driver("render", template=template, variables={})


def test_gathering_text_takes_linear_work(driver):
    """Copying the text at each turn would be far past the limit on steps."""
    template = repeated("{% set ns.x = ns.x + 'a' * 10 + 'b' %}", "''") + "{{ ns.x | length }}"
    assert driver("render", template=template, variables={})["text"] == "1100000"


@pytest.mark.parametrize(
    ("expression", "markup"),
    [
        ("'<' + x + '>'", "<>"),
        ("('<' ~ x ~ '>')[1:]", ">"),
        ("('<' ~ x ~ '>')[::-1]", "><"),
        ("(' <' ~ x ~ '> ') | trim", "<>"),
        ("('<' ~ x ~ '>').split('b') | join('-')", "<->"),
        ("x | replace('b', '-')", "-"),
        ("x | upper ~ x | title ~ x | string ~ x | safe ~ x * 2 ~ x | list | join", ""),
        ("x | indent(1, true)", " "),
        ("'<%s>' % x ~ '<{}>'.format(x)", "<><>"),
        ("{x: [x]} | tojson", '{"": [""]}'),
        ("[x]", "['']"),
        ("wrap(x)", "<>"),
        ("strftime_now(x)", ""),
    ],
)
def test_data_stays_data(driver, expression, markup):
    macro = "{% macro wrap(y) %}{% set z %}<{{ y }}>{% endset %}{{ z }}{% endmacro %}"
    answer = driver("render", template=macro + "{{ " + expression + " }}", variables={"x": "abc"})
    assert answer["markup"] == markup
    assert len(answer["text"]) > len(markup)


def test_damaged_templates_never_crash(driver):
    rng = random.Random(1)
    sources = TEMPLATES[:-1] + ["{{ " + expression + " }}" for expression in EXPRESSIONS]
    refused = 0
    for _ in range(2000):
        source, donor = rng.choices(sources, k=2)
        cut, start = rng.randrange(len(source)), rng.randrange(len(donor))
        template = (
            source[:cut] + donor[start:][: rng.randrange(6)] + source[cut:][rng.randrange(6) :]
        )
        try:
            driver("render", template=template, variables=VARIABLES)
        except DriverError:
            refused += 1
    assert 0 < refused < 2000
