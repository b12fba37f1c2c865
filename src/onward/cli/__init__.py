"""The `onward` command. Each folder is a family of commands; `connection`, `output` and `remedies` serve all."""

import sys
from io import TextIOWrapper
from pkgutil import resolve_name
from typing import Any

import click

from onward.cli.output import one_line
from onward.errors import Error
from onward.version import __version__

# A command's module is imported only when the command runs, so that start-up stays quick.
COMMANDS = {
    "apply": "coding:apply",
    "backup": "care:backup",
    "brief": "work.show:brief",
    "cancel": "work.repair:cancel",
    "demo": "demo:demo",
    "doctor": "coding:doctor",
    "handoff": "handoff.commands:handoff",
    "hook": "coding:hook",
    "inbox": "handoff.views:inbox",
    "install": "coding:install",
    "keys": "serve.keys:keys",
    "list": "work.listing:list_work",
    "mcp": "coding:mcp",
    "note": "run.step:note",
    "prune": "care:prune",
    "reopen": "work.repair:reopen",
    "resolve": "work.repair:resolve",
    "restore": "care:restore",
    "run": "run.commands:run",
    "scopes": "handoff.scopes:scopes",
    "serve": "serve.commands:serve",
    "show": "work.show:show",
    "step": "run.step:step",
    "submit": "work.submit:submit",
    "ui": "serve.ui:ui",
    "verify": "care:verify",
    "wake": "work.repair:wake",
    "watch": "work.watch:watch",
    "worker": "run.commands:worker",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return resolve_name(f"{__name__}.{COMMANDS[cmd_name]}") if cmd_name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        """The one place where an error becomes a line for the user. Commands just raise."""
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly when the reader has gone, as under `| head`.
        except (Error, OSError, UnicodeError) as error:
            raise click.ClickException(one_line(str(error))) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="onward")
def main() -> None:
    """Keeps an AI agent's work alive when the agent does not last."""
    if isinstance(sys.stdout, TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # one name that the terminal lacks must not hide the rest
