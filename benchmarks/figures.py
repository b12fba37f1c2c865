"""What a comparison reports."""

from dataclasses import dataclass


@dataclass
class Rate:
    who: str
    per_second: float

    def __str__(self) -> str:
        return f"{self.who} {self.per_second:,.{int(self.per_second < 100)}f}/s"


@dataclass
class Ratio:
    """How many times faster than a peer Onward was."""

    what: str
    ours: Rate
    theirs: Rate
    at_least: float

    @property
    def value(self) -> float:
        return self.ours.per_second / self.theirs.per_second

    def __str__(self) -> str:
        verdict = "met" if self.value >= self.at_least else "MISSED"
        return f"{self.what}: {self.ours}, {self.theirs}, {self.value:.2f}x; goal {self.at_least:g}x or more, {verdict}"


@dataclass
class Cost:
    """An amount, such as memory or time, that should stay under a limit."""

    what: str
    value: float
    unit: str
    at_most: float

    def __str__(self) -> str:
        verdict = "met" if self.value <= self.at_most else "MISSED"
        return f"{self.what} {self.value:.3g} {self.unit}; goal {self.at_most:g} {self.unit} or less, {verdict}"


@dataclass
class Growth:
    """One operation's time on some data, and on ten times as much."""

    what: str
    small_ms: float
    large_ms: float
    at_most: float = 1.25

    @property
    def value(self) -> float:
        return self.large_ms / self.small_ms

    def __str__(self) -> str:
        verdict = "met" if self.value <= self.at_most else "MISSED"
        times = f"{self.small_ms:.2f} ms to {self.large_ms:.2f} ms"
        return f"{self.what}: {times}, {self.value:.2f}x; goal {self.at_most:g}x or less, {verdict}"


@dataclass
class Timing:
    """A time with no goal of its own."""

    what: str
    value: float

    def __str__(self) -> str:
        return f"{self.value:9.2f} ms  {self.what}"


Figure = Ratio | Cost | Growth | Timing
