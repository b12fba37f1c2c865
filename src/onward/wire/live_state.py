"""What a handoff expects of the place where work resumes, and how that compares with what a receiver finds."""

from collections.abc import Collection, Sequence
from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct

from onward.wire.wording import spoken

Aspect = Literal["live_state", "capability", "authorization"]
ProbeKind = Literal["git_commit", "git_changes", "file", "artifact", "command", "permission"]
ASPECTS: tuple[Aspect, ...] = get_args(Aspect)
ASPECT_OF: dict[ProbeKind, Aspect] = {"command": "capability", "permission": "authorization"}  # else the live state
PRESENT, MISSING = "present", "missing"


class Probe(Struct, frozen=True):
    """One fact: `value` is a commit or a digest, or `present` for a command or a permission."""

    kind: ProbeKind
    name: Annotated[str, Meta(min_length=1, max_length=1000)]
    value: Annotated[str, Meta(min_length=1, max_length=200)] = PRESENT


class Finding(Struct):
    kind: ProbeKind
    name: str
    expected: str
    found: str | None  # None if the receiver did not look

    @property
    def has_drifted(self) -> bool:
        return self.found not in (None, self.expected)

    def __str__(self) -> str:
        how = "not checked" if self.found is None else f"expected {self.expected}, found {self.found}"
        return f"{spoken(self.kind)} {self.name}: {how}"


class Verdict(Struct):
    """`attested` rests on the receiver's word alone, and keeps any drift that the receiver chose to accept."""

    aspect: Aspect
    result: Literal["checked", "attested", "drifted", "not_checked"]
    findings: list[Finding]

    @property
    def is_confirmed(self) -> bool:
        return self.result in ("checked", "attested")


def compare(expected: Sequence[Probe], observed: Sequence[Probe], attested: Collection[Aspect] = ()) -> list[Verdict]:
    """A verdict for each aspect. One for which the handoff expects nothing was not checked."""
    found = {(probe.kind, probe.name): probe.value for probe in observed}
    verdicts = []
    for aspect in ASPECTS:
        findings = [
            Finding(probe.kind, probe.name, probe.value, found.get((probe.kind, probe.name)))
            for probe in expected
            if ASPECT_OF.get(probe.kind, "live_state") == aspect
        ]
        verdict = Verdict(aspect, "not_checked", findings)
        if findings and all(finding.found == finding.expected for finding in findings):
            verdict.result = "checked"
        elif aspect in attested:
            verdict.result = "attested"
        elif any(finding.has_drifted for finding in findings):
            verdict.result = "drifted"
        verdicts.append(verdict)
    return verdicts
