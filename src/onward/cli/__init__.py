"""The `onward` command."""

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
    "brief": "show:brief",
    "cancel": "repair:cancel",
    "demo": "demo:demo",
    "doctor": "coding:doctor",
    "handoff": "handoff:handoff",
    "hook": "coding:hook",
    "inbox": "handoff_views:inbox",
    "install": "coding:install",
    "keys": "keys:keys",
    "list": "listing:list_work",
    "mcp": "coding:mcp",
    "note": "step:note",
    "prune": "care:prune",
    "reopen": "repair:reopen",
    "resolve": "repair:resolve",
    "restore": "care:restore",
    "run": "run:run",
    "scopes": "scopes:scopes",
    "serve": "serve:serve",
    "show": "show:show",
    "step": "step:step",
    "submit": "submit:submit",
    "ui": "ui:ui",
    "verify": "care:verify",
    "wake": "repair:wake",
    "watch": "watch:watch",
    "worker": "run:worker",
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
