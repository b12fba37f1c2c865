"""Bar charts, as heights for a template to draw."""

from typing import NamedTuple

from onward.server.dashboard.words import exact
from onward.wire.history import Activity
from onward.wire.wording import duration


class Bar(NamedTuple):
    title: str
    parts: list[tuple[str, float]]  # tones and amounts, from the bottom up


class Chart(NamedTuple):
    bars: list[Bar]
    top: float  # the tallest bar's amount; 0 if there is nothing to draw
    top_label: str  # without one, each bar is labelled
    axis: list[str]


def activity(series: Activity) -> Chart:
    bars = [
        Bar(
            f"{exact(each.began_at)}: {each.started:,} started, {each.completed:,} completed, {each.lost:,} lost",
            [("good", each.completed), ("busy", each.started), ("bad", each.lost)],
        )
        for each in series.periods
    ]
    return Chart(bars, _top(bars), f"{_top(bars):,}", _time_axis(series))


def recovery_time(series: Activity) -> Chart:
    bars = [
        Bar(f"{exact(each.began_at)}: {each.recovered:,} recovered, in {duration(seconds)}", [("busy", seconds)])
        for each in series.periods
        for seconds in [each.average_recovery_seconds or 0]
    ]
    return Chart(bars, _top(bars), duration(_top(bars)), _time_axis(series))


def scores(bands: dict[str, int]) -> Chart:
    tones = ("bad", "bad", "warn", "good", "good")
    bars = [
        Bar(f"{number} score {band}", [(tone, number)])
        for tone, (band, number) in zip(tones, bands.items(), strict=True)
    ]
    return Chart(bars, _top(bars), "", list(bands))


def _top(bars: list[Bar]) -> float:
    return max(sum(amount for _, amount in bar.parts) for bar in bars)


def _time_axis(series: Activity) -> list[str]:
    return [f"{duration(series.period_minutes * 60 * len(series.periods))} ago", "now"]
