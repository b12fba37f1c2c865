"""`onward demo`: a crash, a takeover and a handoff, acted out by real processes."""

import click


@click.command()
def demo() -> None:
    """Watch work survive a killed agent, and change hands.

    It uses a temporary database and a server of its own, checks what it says, and leaves nothing behind.
    """
    from onward.cli.demo.stage import perform
    from onward.cli.demo.story import story

    perform(story)
