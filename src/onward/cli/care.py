"""`onward verify`, `backup`, `restore` and `prune`"""

import re
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import click

from onward.cli.connection import database_option
from onward.cli.output import echo_json, json_option, printable
from onward.wire.wording import count, size

T = TypeVar("T")
UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


@click.command()
@database_option
@json_option
def verify(database: str | None, as_json: bool) -> None:
    """Check the database, and name what is wrong.

    It recomputes checksums, file digests and hash chains, and checks that the records agree with each other.
    It changes nothing, may run while serving, and exits with 1 if it finds a problem.
    """
    from onward.care.verify import verify

    report = _run(verify, database)
    if as_json:
        echo_json(report)
    else:
        for problem in report.problems:
            click.echo(printable(f"{problem.subject}: {problem.message}"))
        if unlisted := report.problem_count - len(report.problems):
            click.echo(f"... and {unlisted:,} more")
        checked = (count(report.rows[f"{noun}s"], noun) for noun in ("workflow", "event", "checkpoint", "step", "file"))
        verdict = f"Found {count(report.problem_count, 'problem')}" if report.problems else "All is sound"
        click.echo(printable(f"{verdict} in {report.database}. Checked {', '.join(checked)}."))
    sys.exit(1 if report.problems else 0)


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, readable=False, path_type=Path))
@click.option("--overwrite", is_flag=True, help="Replace FILE if it is an earlier backup.")
@database_option
@json_option
def backup(file: Path, overwrite: bool, database: str | None, as_json: bool) -> None:
    """Copy the database into FILE. Servers may keep running."""
    from onward.care.backup import backup

    done = _run(backup, database, file, overwrite=overwrite)
    said = f"Backed up {count(done.workflows, 'workflow')} from {done.database} to {file} ({size(done.size_bytes)})."
    _tell(done, as_json, said)


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--no-hold",
    is_flag=True,
    help="For a planned move: keep leases and the queue. Safe only if nothing was written after the backup.",
)
@database_option
@json_option
def restore(file: Path, no_hold: bool, database: str | None, as_json: bool) -> None:
    """Load the backup FILE into an empty database of either kind.

    Unfinished work comes back on hold for review, because the backup knows nothing of what was done after it.
    """
    from onward.care.restore import restore

    done = _run(restore, database, file, hold=not no_hold)
    said = [f"Restored {count(done.workflows, 'workflow')} into {done.database}, as of {done.taken_at[:19]}Z."]
    if done.on_hold:
        said.append(f"Unfinished and on hold: {done.on_hold:,}. Check what each did since, then: onward wake NAME")
    if not no_hold:
        said.append("Keys that were revoked since then work again. Check them with: onward keys list")
    _tell(done, as_json, *said)


def _seconds(_: click.Context, __: click.Parameter, text: str) -> int:
    if match := re.fullmatch(r"([0-9]{1,9})([smhdw])", text.strip()):
        return int(match[1]) * UNIT_SECONDS[match[2]]
    raise click.BadParameter("Give a whole number and a unit: s, m (minutes), h, d or w. For example: 30d")


@click.command()
@click.option("--older-than", "seconds", metavar="AGE", required=True, callback=_seconds, help="Such as 12h or 30d.")
@click.option("--yes", is_flag=True, help="Remove them for good. Without this, nothing is removed.")
@database_option
@json_option
def prune(seconds: int, yes: bool, database: str | None, as_json: bool) -> None:
    """Preview, or with --yes remove, old finished work and unused files.

    Work goes if it was completed or cancelled more than AGE ago. Its name stays taken. Servers may keep running.
    """
    from onward.care.prune import prune

    done = _run(prune, database, seconds, remove=yes)
    said = [
        f"{'Removed' if yes else 'Would remove'} {count(done.workflows, 'workflow')} that ended before "
        f"{done.ended_before[:19]}Z, and {count(done.files, 'file')} ({size(done.file_bytes)}), from {done.database}."
    ]
    if not yes:
        said += [f"  {example}" for example in done.examples]
        if unlisted := done.workflows - len(done.examples):
            said.append(f"  ... and {unlisted:,} more")
    if done.kept_for_handoffs:
        said.append(f"Kept for a live handoff: {count(done.kept_for_handoffs, 'workflow')}.")
    if not yes and (done.workflows or done.files):
        said.append("Nothing was removed. To remove them for good, run this again with --yes.")
    _tell(done, as_json, *said)


def _run(job: Callable[..., Awaitable[T]], database: str | None, *arguments: Any, **options: Any) -> T:
    import uvloop

    from onward.settings import Settings

    async def run() -> T:
        return await job(Settings.from_environment(database=database), *arguments, _progress, **options)

    return uvloop.run(run())


@contextmanager
def _progress(label: str, total: int) -> Iterator[Callable[[int], None]]:
    hidden = not (total and sys.stderr.isatty())
    with click.progressbar(length=total, label=f"{label:10}", file=sys.stderr, hidden=hidden) as bar:
        yield bar.update
        bar.update(max(0, total - bar.pos))


def _tell(result: object, as_json: bool, *lines: str) -> None:
    if as_json:
        echo_json(result)
    else:
        click.echo("\n".join(map(printable, lines)))
