"""`onward demo`"""

import click


@click.command()
def demo() -> None:
    """Watch work survive a killed agent, and change hands.

    It uses a temporary database and a server of its own, checks what it says, and leaves nothing behind.
    """
    from onward.cli.demo.stage import perform
    from onward.cli.demo.story import story

    perform(story)
