"""Generated command lines, and backups that are wrong in ways that their digest does not show."""

import os
import zlib
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from random import Random

import click
import pytest
from click.testing import CliRunner
from msgspec import msgpack

from onward.care.archive import DIGEST_BYTES, FIRST_LINE
from onward.cli import main
from tests.input.generating import NUMBERS, TEXTS
from tests.support.care import assert_sound, care, done, write_history
from tests.support.work import Held

RUNS = int(os.environ.get("ONWARD_TEST_REQUESTS", 1000)) // 4
# Those that start no program, never wait, and touch nothing but the database.
COMMANDS = [
    *("list", "show", "brief", "resolve", "cancel", "reopen", "wake", "submit", "prune", "scopes create"),
    *("keys create", "keys rotate", "keys revoke", "handoff list", "handoff contract", "handoff send", "handoff show"),
    *("handoff ask", "handoff clarify", "handoff decline"),
]
LEFT_ALONE = ("url", "database", "folder")
# No argument can hold NUL. Bytes that are not UTF-8 arrive as lone surrogates.
WORDS = [text for text in TEXTS if "\0" not in text] + ["caf\udce9", "x" * 100_000, "[" * 5000, "9" * 30 + "d"]
FIGURES = [*map(str, NUMBERS), "nan", "inf", "-inf", "1000", "9" * 5000]


def command_line(random, name, names):
    command, options, arguments = main, [], []
    for word in name.split():
        command = command.get_command(None, word)
    for parameter in command.params:
        is_argument = isinstance(parameter, click.Argument)
        if parameter.name in LEFT_ALONE or not (parameter.required or random.random() < (0.8 if is_argument else 0.3)):
            continue
        choices = getattr(parameter.type, "choices", None) or (WORDS if parameter.type is click.STRING else FIGURES)
        value = random.choice(names if choices is WORDS and random.random() < 0.6 else choices)
        if is_argument:
            arguments.append(value)
        else:
            options.append(parameter.opts[0] if parameter.is_flag else f"{parameter.opts[0]}={value}")
    return [*name.split(), *options, "--", *arguments]


@pytest.mark.only_on("sqlite")
@pytest.mark.timeout(120 + RUNS // 2)
def test_no_command_line_ends_in_a_traceback(ada, bob, database, tmp_path, monkeypatch):
    write_history(ada, bob)
    Held(ada, "offered").do("handoff")
    monkeypatch.setenv("ONWARD_DATABASE", database)
    monkeypatch.chdir(tmp_path)
    random, faults, exit_codes = Random(0), {}, set()
    with ThreadPoolExecutor(1) as thread:  # this one may have a running loop
        for name in random.choices(COMMANDS, k=RUNS):
            # Held work is only read: a command would wait for its holder.
            names = (
                ["billing", "charge bob"]
                if name in ("show", "brief", "resolve")
                else ["fresh", "reminder", "offered", "30d"]
            )
            line = command_line(random, name, names)
            result = thread.submit(CliRunner().invoke, main, line).result()
            exit_codes.add(result.exit_code)
            if not isinstance(result.exception, SystemExit | None) or "has a bug" in result.output:
                faults.setdefault((name, repr(result.exception)[:200]), [word[:40] for word in line])

    assert not faults, "\n".join(map(ascii, faults.items()))
    assert exit_codes >= {0, 1, 2}
    assert_sound(database)


def frames_of(backup):
    rest, frames = backup[len(FIRST_LINE) : -DIGEST_BYTES], []
    while rest:
        length = int.from_bytes(rest[:4])
        frames.append(msgpack.decode(zlib.decompress(rest[4 : 4 + length])))
        rest = rest[4 + length :]
    return frames


def sealed(frames):
    packed = [zlib.compress(msgpack.encode(frame)) for frame in frames]
    content = FIRST_LINE + b"".join(len(frame).to_bytes(4) + frame for frame in packed)
    return content + sha256(content).digest()


@pytest.mark.timeout(120 + RUNS // 2)
def test_a_backup_with_wrong_contents_is_refused_whole_or_restored_for_verify_to_judge(
    ada, bob, database, new_database, tmp_path
):
    write_history(ada, bob)
    done("backup", database, tmp_path / "backup")
    good, random, target = (tmp_path / "backup").read_bytes(), Random(0), new_database()
    for _ in range(RUNS // 20):
        frames = frames_of(good)
        _, rows = random.choice(frames[1:])
        row = random.choice(rows)
        place = random.choice((-1, random.randrange(len(row))))
        row[place] = random.choice(
            (None, "", "a\0b", "{}", '{"a":' * 5000, random.randbytes(4000).hex(), -1, 2**63, 2**64 - 1, b"\xff")
        )
        rows += [row] * (random.random() < 0.1)
        (tmp_path / "wrong").write_bytes(sealed(frames))

        if (restored := care("restore", target, tmp_path / "wrong")).exit_code == 0:
            assert care("verify", target).exit_code in (0, 1)
            target = new_database()
        else:
            assert restored.output.startswith("Error: ")
    frames = frames_of(good)
    dict(frames[1:])["counters"][0][-1] = 2**63
    (tmp_path / "wrong").write_bytes(sealed(frames))
    assert "is damaged" in care("restore", target, tmp_path / "wrong").output
    done("restore", target, tmp_path / "backup")  # no refusal has left anything there
