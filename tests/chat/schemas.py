"""Schemas that between them use every keyword that is enforced."""

INTEGER = {"type": "integer"}
TEXT = {"type": "string"}


def record(required=None, **properties):
    names = list(properties) if required is None else required
    return {"type": "object", "properties": properties, "required": names}


def within(kind, **limits):
    return {"type": kind, **limits}


FORMATS = [
    "date",
    "time",
    "date-time",
    "duration",
    "email",
    "hostname",
    "ipv4",
    "ipv6",
    "uuid",
    "uri",
]
SCHEMAS = {
    "scalars": record(
        n=INTEGER, x={"type": "number"}, yes={"type": "boolean"}, no={"type": "null"}
    ),
    "optional": record(["b"], a=TEXT, b=INTEGER, c=TEXT, never=False),
    "none_required": record([], a=INTEGER, b=INTEGER) | {"minProperties": 1},
    "odd_keys": record(**{"é 🦜": INTEGER, "a.b-c": TEXT}),
    "undeclared": {"required": ["a"], "additionalProperties": INTEGER},
    "listed": record(
        a={"enum": ["x", 'q"é\n', 1.5, None, {"k": [1, "v"]}]},
        b={"const": "fixed"},
        c={"type": "string", "enum": ["1", 2]},
    ),
    "integers": record(
        a=within("integer", minimum=-12, maximum=250),
        b=within("integer", exclusiveMinimum=0.5),
        c=within("integer", multipleOf=7),
        d=within("integer", minimum=10, exclusiveMaximum=100, multipleOf=5),
        e=within("integer", minimum=-(2**53) + 1, maximum=2**64),
    ),
    "fractions": record(
        a=within("number", minimum=0, maximum=1),
        b=within("number", exclusiveMinimum=0),
        c=within("number", exclusiveMinimum=-2.5, exclusiveMaximum=-0.001),
    ),
    "lengths": record(
        a=within("string", maxLength=5),
        b=within("string", minLength=3),
        c=within("string", minLength=2, maxLength=300),
    ),
    "patterns": record(
        a=within("string", pattern=r"^[A-Z]{2}-\d{3}$"),
        b=within("string", pattern="^(red|green)"),
        c=within("string", pattern=r"^\S+\.txt$"),
    ),
    "formats": record(**{name: within("string", format=name) for name in [*FORMATS, "other"]}),
    "arrays": record(
        a=within("array", items=INTEGER, minItems=2, maxItems=4),
        b=within("array", prefixItems=[TEXT, INTEGER], items=False, minItems=1),
        c=within("array", prefixItems=[TEXT], items={"type": "boolean"}, minItems=3, maxItems=3),
        d=within("array", maxItems=0),
    ),
    "map": record(
        a=within("object", additionalProperties=INTEGER, minProperties=1, maxProperties=2)
    ),
    "anything": record(a={}, b={"type": "object"}, c={"type": "array"}),
    "unions": record(
        a={"anyOf": [INTEGER, {"type": "null"}]},
        b={"type": ["string", "null"]},
        c={"oneOf": [record(kind={"const": "a"}, n=INTEGER), record(kind={"const": "b"}), TEXT]},
    ),
    "siblings": record([], a=INTEGER, b=INTEGER)
    | {"anyOf": [{"required": ["a"]}, {"required": ["b"]}]},
    "merged": {
        "allOf": [{"$ref": "#/$defs/a~1b"}, record(n={"maximum": 5}, m=TEXT)],
        "$defs": {"a/b": record(n=within("integer", minimum=3))},
    },
    "tree": record(["name"], name=TEXT, parts=within("array", items={"$ref": "#"}, maxItems=2)),
}
