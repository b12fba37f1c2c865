"""python -m benchmarks [NAME...]"""

import os
import platform
import tempfile
from pathlib import Path

import click

from benchmarks.chart import chart
from benchmarks.comparisons import COMPARISONS
from benchmarks.figures import Ratio, Timing
from onward.version import __version__


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(COMPARISONS)))
@click.option("--rounds", default=3, type=click.IntRange(min=1), show_default=True, help="Runs of each comparison.")
@click.option("--chart", "chart_file", type=click.Path(path_type=Path), help="Draw the ratios in this SVG file.")
def main(names: tuple[str, ...], rounds: int, chart_file: Path | None) -> None:
    """Runs the named comparisons, or all, and prints the median round of each figure.

    Databases go in the temporary folder: point TMPDIR at the disk that you want to measure.
    """
    click.echo(
        f"Onward {__version__}, Python {platform.python_version()}, {platform.platform()}, {os.cpu_count()} cores"
    )
    medians = []
    for name in names or COMPARISONS:
        comparison = COMPARISONS[name]
        click.echo(f"\n{name}: {comparison.__doc__}")
        results = []
        for _ in range(rounds):
            with tempfile.TemporaryDirectory(prefix="onward-bench-") as scratch:
                results.append(list(comparison(Path(scratch))))
        lines = [sorted(figures, key=lambda figure: figure.value) for figures in zip(*results, strict=True)]
        if isinstance(lines[0][0], Timing):
            lines.sort(key=lambda ranked: -ranked[rounds // 2].value)
        for ranked in lines:
            spread = f"  (rounds: {ranked[0].value:.3g} to {ranked[-1].value:.3g})" if rounds > 1 else ""
            click.echo(f"  {ranked[rounds // 2]}{spread}")
            medians.append(ranked[rounds // 2])
    if chart_file:
        chart_file.write_text(chart([figure for figure in medians if isinstance(figure, Ratio)]))


if __name__ == "__main__":
    main()
