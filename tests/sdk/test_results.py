"""The first run and a resumed run return the same value, or the result is refused with its path."""

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import onward

NOON = datetime(2027, 1, 1, 12, tzinfo=UTC)


@dataclass
class Invoice:
    customer: str
    sent: datetime
    rate: float | None = None


class Reply(pydantic.BaseModel):
    text: str = pydantic.Field(alias="Text")
    at: datetime
    secret: pydantic.SecretStr | None = None


def both_runs(client, value, **typed):
    work = client.work("job")
    first = work.step("a", lambda: value, **typed)
    work.release()
    with client.work("job") as work:
        return first, work.step("a", lambda: pytest.fail("ran again"), **typed)


@pytest.fixture
def local():
    with onward.connect() as client:
        yield client


def test_awkward_json_comes_back_as_it_was(client):
    value = {"nul\0": "\0é😀", "numbers": [10**40, -0.0, 1e22, 1.0, True], "none": None, "tuple": (1, 2)}
    expected = repr(value | {"tuple": [1, 2]})
    assert tuple(map(repr, both_runs(client, value))) == (expected, expected)


def test_a_result_of_32_mib_works_and_one_byte_more_is_refused(client):
    largest = "x" * (32 * 2**20 - 2)
    assert both_runs(client, largest) == (largest, largest)
    with client.work("more") as work, pytest.raises(onward.Error, match="32 MiB"):
        work.step("a", lambda: largest + "x")


@pytest.mark.parametrize(
    ("value", "kind"),
    [
        (Invoice("ada", NOON), Invoice),
        (Reply(Text="hi\0", at=NOON), Reply),
        ({"replies": [Reply(Text="hi", at=NOON)]}, dict[str, list[Reply]]),
        ((1, b"\xff"), tuple[int, bytes]),
    ],
)
def test_a_typed_result_comes_back_as_its_type(local, value, kind):
    assert both_runs(local, value, type=kind) == (value, value)


@pytest.mark.parametrize(
    ("value", "kind", "path"),
    [
        ({"rows": [1, float("nan")]}, None, "result['rows'][1]"),
        ({"when": NOON}, None, "result['when']"),
        ([{1: "one"}], None, "the key of result[0][1]"),
        ([{1, 2}], None, "result[0]"),
        ({"raw": b"bytes"}, None, "result['raw']"),
        ({"text": ["\ud800"]}, None, "result['text'][0]"),
        ({"file": object()}, None, "result['file']"),
        ([Invoice("ada", NOON)], None, "result[0]"),
        (Invoice("ada", NOON, float("inf")), Invoice, "result.rate"),
        (Reply(Text="hi", at=NOON, secret="hunter2"), Reply, "result.secret"),
    ],
)
def test_what_would_not_read_back_is_refused_with_its_path(local, value, kind, path):
    with local.work("job") as work, pytest.raises(onward.Error) as refusal:
        work.step("a", lambda: value, type=kind)
    assert refusal.value.details["path"] == path


def test_a_result_that_holds_itself_or_is_too_deep_is_refused(local):
    endless, deep = [], []
    endless.append(endless)
    for _ in range(200):
        deep = [deep]
    with local.work("job") as work:
        for value in (endless, deep):
            with pytest.raises(onward.Error, match="deep"):
                work.step("a", lambda value=value: value)


def test_an_effect_whose_result_cannot_be_stored_is_in_doubt_and_not_repeated(local):
    with pytest.raises(onward.InDoubt), local.work("job") as work:
        with pytest.raises(onward.Error, match="cannot be stored"):
            work.effect("charge", lambda key: object())
        work.effect("charge", lambda key: pytest.fail("repeated"))


def test_any_json_is_recorded_exactly(local):
    leaves = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
    work, numbers = local.work("job"), iter(range(10_000))

    @settings(derandomize=True, max_examples=100, deadline=None, database=None)
    @given(st.recursive(leaves, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=10))
    def check(value):
        name = str(next(numbers))
        assert repr(work.step(name, lambda: value)) == repr(value)
        assert repr(local.call("get_step", workflow_id=work.id, name=name)["result"]) == repr(value)

    check()


def test_a_type_that_cannot_be_read_back_is_refused_by_name(local):
    with pytest.raises(onward.Error, match="Path"), local.work("job") as work:
        work.step("a", lambda: "report.txt", type=Path)
