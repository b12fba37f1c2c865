"""What commands print. Text from agents and databases passes through here, so it cannot steer a terminal."""

import json
import re
from collections.abc import Iterable, Sequence
from datetime import datetime

import click

from onward.wire.masking import mask
from onward.wire.wording import printable as printable

# Greedy up to the last `@`, because people leave `@` and `/` unescaped in passwords.
_PASSWORD = re.compile(r"(\w://[^\s:/]*:)\S*(?=@)|([?&]\w*password=)[^\s&]*")

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def without_passwords(text: str) -> str:
    return mask(_PASSWORD.sub(r"\1\2***", text))


def one_line(message: str) -> str:
    return printable(" ".join(without_passwords(message).splitlines()))


def local_time(stamp: str) -> str:
    return f"{datetime.fromisoformat(stamp).astimezone():%Y-%m-%d %H:%M:%S}"


def echo_json(value: object) -> None:
    import msgspec

    click.echo(json.dumps(json.loads(msgspec.json.encode(value)), indent=2))


def echo_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [[printable("-" if cell in (None, "") else str(cell)) for cell in row] for row in (headings, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        click.echo("  ".join(map(str.ljust, line, widths)).rstrip())
