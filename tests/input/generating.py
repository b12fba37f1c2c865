"""Seeded requests for any operation of the table, made from its input type and from what earlier replies held."""

import json
import re
from base64 import b64encode, urlsafe_b64decode, urlsafe_b64encode
from copy import deepcopy
from functools import cache

import msgspec
from msgspec import inspect as types

type_of = cache(types.type_info)


class Verbatim(str):
    """JSON that `json.dumps` would not write."""


def nested(depth):
    return Verbatim("[" * depth + "]" * depth)


TEXTS = [
    *("", " ", "\n", "a\n", " a", "a\0b", "\\u0000", "\x1b[2J", "\x7f", "\x85", "\u2028", "\ufeff", "\uffff"),
    *("%", "_", "!", "\\", "'", '"', "?", "$1", "{0}", "%s", "%00", "a/b", "..", "a,b", "{}", "NULL", "null", "*", "~"),
    *("É", "é", "e\u0301", "ß", "İ", "ǅ", "B", "a", "Z", "ＡＢ", "١٢", "</script>", "```"),  # noqa: RUF001
    *("0", "-1", "1e999", "NaN", "true", "\U0010ffff"),
    *("content", "handoff", "memory", "default", '_ref":{"name":', '{"schema":"powercontext.handoff-receipt.v1"}'),
]  # fmt: skip
TIMES = [
    *("0001-01-01T00:00:00+23:59", "1969-12-31T23:59:59Z", "9000-12-31T23:59:59.999999-23:59", "2027-02-30T00:00:00Z"),
    *("9999-12-31T23:59:59-23:59", "2016-12-31T23:59:60Z", "2027-01-01", "2400-01-01T00:00:00Z"),
]
NUMBERS = [
    *(0, -1, 1, 2, 2**31 - 1, 2**31, 2**53 + 1, 2**63 - 1, 2**63, -(2**63) - 1, 2**64, 10**400, 10**1000 - 1, 10**1000),
    *(0.5, -0.0, 1e22, 1e308, 5e-324, 1e-7, 253402300800.0, -62135596801.0),
]
ODD = [
    *(None, True, False, [], {}, [None], [[]], {"": {"": None}}, {"\0": 1}, {"token": "x", "kind": "working_note"}),
    *map(nested, (120, 125, 126, 127, 128, 129, 2000)),
    *map(Verbatim, ("1e999", "NaN", "-0", "1" * 5000, '"\\ud800"', '{"a":1,"a":2}', "1E+2")),
]
ANYTHING = TEXTS + TIMES + NUMBERS + ODD
IDENTIFYING = ("workflow_id", "scope_id", "lease_token")


def to_json(value):
    if isinstance(value, dict):
        return "{" + ",".join(f"{json.dumps(key)}:{to_json(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(to_json, value)) + "]"
    return value if isinstance(value, Verbatim) else json.dumps(value)


class Generator:
    """`known` maps a field's name to a value that the server has lately given or taken under it."""

    def __init__(self, random, own_url):
        self.random, self._own_url = random, own_url

    def arguments(self, operation, known):
        """Valid, as far as the types can tell. Then up to two values are pushed to an edge, or past it."""
        self._known, self.places = known, []
        kind = type_of(operation.input)
        arguments = self._struct(kind, deepcopy(operation.example))
        for _ in range(self.random.choice((0, 0, 1, 1, 1, 2)) if self.places else 0):
            parent, key, kind = self.random.choice(self.places)
            parent[key] = self._edge(kind) if self.random.random() < 0.7 else self.random.choice(ANYTHING)
        # No request may wait, or make the server look up a host that is not the test's own.
        if "wait_seconds" in arguments:
            arguments["wait_seconds"] = self.random.choice((0, 0, 0, 1e-9, -1, 61, None))
        if "uri" in arguments:
            arguments["uri"] = f"{self._own_url}/{arguments['uri']}"
        return arguments

    def _struct(self, kind, example):
        value = {kind.tag_field: kind.tag} if kind.tag else {}
        for field in kind.fields:
            name, chance = field.encode_name, self.random.random()
            wanted = field.required or chance < (0.85 if name in example or name in IDENTIFYING else 0.15)
            if not wanted:
                continue
            if name in self._known and self._fits(self._known[name], field.type, name):
                value[name] = deepcopy(self._known[name])
            elif name in IDENTIFYING and not field.required:
                continue
            else:
                value[name] = self._valid(field.type, example.get(name))
            if name not in IDENTIFYING or self.random.random() < 0.2:
                self.places.append((value, name, field.type))
        return value

    def _fits(self, known, kind, name):
        kind = plain(kind)
        if isinstance(kind, types.StructType):
            fits = isinstance(known, dict) and _converts(known, kind.cls)
        else:
            fits = type(known) is {types.IntType: int, types.StrType: str}.get(type(kind))
        return fits and self.random.random() < (0.98 if name in IDENTIFYING else 0.7)

    def _valid(self, kind, example=None):
        random, kind = self.random, plain(kind, self.random)
        match kind:
            case types.StructType():
                return self._struct(kind, example if isinstance(example, dict) else {})
            case types.ListType() | types.VarTupleType():
                count = len(example) if example is not None else max(kind.min_length or 0, random.choice((0, 1, 2)))
                items = [self._valid(kind.item_type, example and example[index]) for index in range(count)]
                self.places += [(items, index, kind.item_type) for index in range(count)]
                return items
            case types.LiteralType():
                return example if example and random.random() < 0.7 else random.choice(kind.values)
            case _ if example is not None and random.random() < 0.7:
                return example
            case types.StrType():
                return self._text(kind)
            case types.IntType() | types.FloatType():
                return max(kind.ge or 1, random.choice((1, 1, 2, 10, 60)))
            case types.BoolType():
                return random.random() < 0.5
        return self._edge(kind)

    def _text(self, kind):
        words = ("ada", "bob", "alpha", "Beta", "é", "0" * 64, "00000000-0000-4000-a000-000000000000")
        fitting = [word for word in words if re.search(kind.pattern or "", word)]
        return self.random.choice(fitting[:5] or words)

    def _edge(self, kind):
        random, kind = self.random, plain(kind, self.random)
        match kind:
            case types.StrType() if random.random() < 0.2:
                return "a\0b"  # SQLite stores it, and PostgreSQL does not
            case types.StrType() if random.random() < 0.5:
                # Four bytes each, which do not compress: the largest that an index entry can get.
                length = min(kind.max_length or 3000, 10_000) + (random.random() < 0.1)
                return "".join(chr(random.randrange(0x20000, 0x2A6DF)) for _ in range(length))
            case types.StrType():
                return random.choice(TEXTS + TIMES)
            case types.IntType() | types.FloatType():
                return random.choice(
                    NUMBERS + [bound for bound in (kind.ge, kind.gt, kind.le) if bound is not None] * 8
                )
            case types.DateTimeType():
                return random.choice(TIMES)
            case types.BytesType():
                return b64encode(random.randbytes(random.choice((0, 1, 9000)))).decode()
            case types.ListType() | types.VarTupleType():
                count = random.choice((0, 2, min(kind.max_length or 40, 40)))
                return [self._edge(kind.item_type) for _ in range(count)] * random.choice((1, 1, 2))
            case types.DictType():
                return {random.choice(TEXTS): random.choice(ANYTHING)}
            case types.StructType() | types.LiteralType() | types.BoolType():
                return self._valid(kind)
        return random.choice(ANYTHING)

    def forged(self, cursor):
        """A cursor for the right list, with another position."""
        parts = json.loads(urlsafe_b64decode(cursor + "=="))
        parts[self.random.randrange(1, len(parts))] = self.random.choice(TEXTS + NUMBERS)
        return urlsafe_b64encode(msgspec.json.encode(parts)).rstrip(b"=").decode()


def plain(kind, random=None):
    """Without its metadata, and one member if it is a union."""
    if isinstance(kind, types.Metadata):
        return plain(kind.type, random)
    if isinstance(kind, types.UnionType):
        members = [each for each in kind.types if not isinstance(each, types.NoneType)]
        return plain(random.choice(members) if random else members[0], random)
    return kind


def _converts(value, kind):
    try:
        return msgspec.convert(value, kind) is not None
    except msgspec.ValidationError:
        return False
