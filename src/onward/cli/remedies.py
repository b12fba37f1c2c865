"""Commands that are printed for the user to paste. They name the database or server that this command was given."""

import shlex
from typing import TYPE_CHECKING

import click

from onward.cli.output import printable, without_passwords

if TYPE_CHECKING:
    from onward.wire.views import WorkflowView


def remedy(verb: str, workflow_id: str) -> str:
    given, command = click.get_current_context().params, ["onward", verb]
    for option in ("url", "database"):
        command += [f"--{option}", without_passwords(given[option])] if given.get(option) else []
    return printable(shlex.join([*command, workflow_id]))


def resolutions(workflow_id: str, step: str) -> list[str]:
    """Two commands, because `--done|--retry`, if pasted, would say "done"."""
    if step.startswith("-") or not step.isprintable():
        # A shell's $'...' can spell any name, and after `--` none is taken for an option.
        spelled = "".join(chr(byte) if bytes([byte]).isalnum() else f"\\x{byte:02x}" for byte in step.encode())
        before, after = "", f" -- $'{spelled}'"
    else:
        before, after = f" {shlex.quote(step)}", ""
    command = remedy("resolve", workflow_id) + before
    return [f"If it happened:  {command} --done{after}", f"If it did not:   {command} --retry{after}"]


def advice(workflow: "WorkflowView") -> list[str]:
    """Why this work needs attention, and what to run."""
    if workflow.attention is None:
        return []
    _, verb, _, *step = shlex.split(workflow.attention.command)
    if step:
        return [f"The effect {step[0]!r} may or may not have happened.", *resolutions(workflow.id, step[0])]
    return [printable(workflow.attention.message), remedy(verb, workflow.id)]
