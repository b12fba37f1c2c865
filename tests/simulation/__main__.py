"""Runs the simulation for many seeds, or replays one."""

import tempfile
from collections import Counter

import click

from tests.simulation.run import simulate


@click.command(help=__doc__)
@click.option("--operations", default=1_000_000, help="Go through seeds until this many operations have run.")
@click.option("--each", default=20_000, help="Operations under faults for each seed.")
@click.option("--seed", type=int, help="Run this seed alone.")
def main(operations, each, seed):
    totals = Counter()
    for current in range(operations // each + 1) if seed is None else [seed]:
        with tempfile.TemporaryDirectory() as folder:
            summary = simulate(f"{folder}/onward.db", current, each)
        totals.update(summary.faults, seeds=1, operations=summary.operations, workflows=summary.workflows)
        click.echo(
            f"seed {current}: {summary.operations} operations, {summary.workflows} workflows, every promise held"
        )
        if totals["operations"] >= operations:
            break
    click.echo(", ".join(f"{name} {count:,}" for name, count in totals.items()))


main()
