"""What a diagnosis adds to a failed test, and how a reply and the terminal show that."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from forge_analysis.short_trace import short_trace
from forge_test_mcp import (
    Allowance,
    Json,
    Style,
    StyledLines,
    TestResult,
    clip,
    clipped,
    evidence_json,
    logs_json,
    reason_json,
    show_list,
    trace_text,
    without_empty,
)


@dataclass(frozen=True)
class Excerpt:
    at: str
    source: Sequence[str]


@dataclass(frozen=True)
class Location:
    failed: Excerpt
    called_from: Excerpt | None  # when what failed is only a helper
    backtrace: Sequence[str]
    statements: Sequence[str]  # equal for failures that have one cause


@dataclass(frozen=True)
class Suspect:
    at: str
    source: str
    why: str


@dataclass(frozen=True)
class Listing:
    """The numbered lines of a function that holds a suspect."""

    at: str
    lines: Sequence[str]
    focus: int  # the index of the suspect's line
    core: Sequence[int] = ()  # the indexes of its head, and of the lines that had a part


@dataclass(frozen=True)
class StoryLine:
    text: str  # empty for lines that are left out
    bears: bool = True  # on the failure
    stands_for: int = 1


LISTINGS, SUSPECTS = 8, 5
STORY_LINES, FEWEST_STORY_LINES = 40, 8
ASSERTION_LOG = re.compile(
    r"Error: .*(not satisfied|Assertion Failed)| +(Expected|Actual|Left|Right): "
)
SHORT_TRACE_LINE_BYTES = 160


def with_diagnosis(allowance: Allowance, **parts: int) -> Allowance:
    """The parts that a diagnosis adds, before any cut."""
    lines = {"code_lines": CODE_LINES, "story_lines": STORY_LINES}
    code = {"suspects": SUSPECTS, "listings": LISTINGS, "whole_listings": LISTINGS}
    return allowance.but(**(lines | code | parts))


def location_json(test: Failure, allowance: Allowance) -> Json:
    if not (location := test.location):
        return {}
    frames, most = list(location.backtrace), max(3, allowance.length // 2)
    if len(frames) > most:
        frames[most - 2 : -1] = [f"… {len(frames) - most + 1} more"]
    caller = location.called_from and without_empty(**vars(location.called_from))
    return without_empty(**vars(location.failed), calledFrom=caller, backtrace=frames)


def suspects_json(suspects: Sequence[Suspect], allowance: Allowance) -> Json:
    return without_empty(
        suspects=[
            without_empty(**vars(each))
            for each in suspects[: min(allowance["suspects"], max(1, allowance.length))]
        ]
    )


def code_json(code: Sequence[Listing], allowance: Allowance) -> Json:
    """The first functions whole, and of the others the lines that had a part in the failure."""
    count, listings = allowance["code_lines"], []
    for number, listing in enumerate(code[: allowance["listings"]] if count else ()):
        indexes = (
            range(len(listing.lines)) if number < allowance["whole_listings"] else listing.core
        )
        nearest = sorted(indexes, key=lambda index: abs(index - listing.focus))[:count]
        listings.append({"at": listing.at, "lines": [listing.lines[n] for n in sorted(nearest)]})
    return without_empty(code=clipped(listings, allowance))


CODE_LINES = 60


def show_excerpt(excerpt: Json, arrow: str) -> StyledLines:
    yield Style.BLUE, f"  {arrow} {excerpt['at']}"
    rows = [line.partition(" ") for line in excerpt.get("source", ())]
    for number, _, rest in rows:
        style = Style.BOLD if rest.startswith(">") else Style.DIM
        yield style, f"  {number:>{len(rows[-1][0]) + 1}} {rest}"


def show_suspects(result: Json) -> StyledLines:
    if suspects := result.get("suspects"):
        yield Style.BOLD, "Lines that have a part in it:"
        for suspect in suspects:
            yield Style.BLUE, f"  {suspect['at']}  {suspect.get('source', '')}"
            yield Style.DIM, f"    {suspect['why']}"
        yield Style.PLAIN, ""
    for listing in result.get("code", ()):
        yield from show_excerpt({"at": listing["at"], "source": listing["lines"]}, "-->")
        yield Style.PLAIN, ""


@dataclass(frozen=True)
class Failure(TestResult):
    """A failed test, with what its diagnosis found."""

    location: Location | None = None
    cause: str = ""
    values: Sequence[tuple[str, str]] = ()  # pairs, since the redactor leaves keys alone
    state: Sequence[str] = ()
    story: Sequence[StoryLine] = ()

    @property
    def has_evidence(self) -> bool:
        return super().has_evidence or bool(self.state or self.story)


def as_failure(test: TestResult) -> Failure:
    return test if isinstance(test, Failure) else Failure(**vars(test))


@dataclass(frozen=True)
class Findings:
    """What a diagnosis says of all the failures together."""

    suspects: Sequence[Suspect] = ()
    code: Sequence[Listing] = ()
    echoes: int = 0  # how many of the last failures only repeat what a suspect explains
    base: str = ""  # the commit, if a suspect is a line that has changed since


@dataclass(frozen=True)
class Answers:
    """To the questions of `explain_failure`."""

    line_values: Sequence[str] = ()
    writes: Sequence[str] = ()
    note: str = ""


def cause_json(test: Failure, allowance: Allowance) -> Json:
    values = {clip(name, allowance.width): text for name, text in test.values[: allowance.length]}
    return without_empty(reason=test.reason, cause=test.cause, values=values)


def story_text(story: Sequence[StoryLine], most: int) -> list[str]:
    """If it has too many lines, those that don't bear on the failure go, and then the earliest."""
    told = [n for n, line in enumerate(story) if line.text]
    kept = set(sorted(told, key=lambda n: (not story[n].bears, -n))[:most])
    lines: list[str] = []
    for is_kept, run in groupby(range(len(story)), kept.__contains__) if kept else ():
        part = [story[n] for n in run]
        left_out = f"… {sum(line.stands_for for line in part)} more"
        lines += [line.text for line in part] if is_kept else [left_out]
    return lines


def history_json(test: Failure, allowance: Allowance) -> Json:
    story = story_text(test.story, allowance["story_lines"])
    return without_empty(story=story, state=list(test.state[: allowance.length]))


def short_evidence_json(test: Failure, allowance: Allowance) -> Json:
    """Beside a location and a story, the logs and the trace have little to add."""
    logs = [log for log in test.logs if not ASSERTION_LOG.match(log)]
    kept = short_trace(test.trace)[-max(3, allowance.length) :]
    lines = trace_text(replace(test.trace, lines=kept), lambda _: True)
    return (logs_json(replace(test, logs=logs), allowance.length) if logs else {}) | without_empty(
        trace=[clip(line, SHORT_TRACE_LINE_BYTES) for line in lines],
        traceLinesOmitted=test.trace.length - len(kept) if lines else 0,
    )


def diagnosed_failure_json(result: TestResult, allowance: Allowance, in_full: bool) -> Json:
    test = as_failure(result)
    entry: Json = {"test": str(test.id), "file": test.id.file, "kind": test.kind}
    entry |= cause_json(test, allowance)
    entry |= reason_json(test, allowance, with_calldata=not test.location)
    entry |= location_json(test, allowance)
    if in_full:
        evidence = short_evidence_json if test.location else evidence_json
        entry |= history_json(test, allowance) | evidence(test, allowance)
    if others := test.same_cause:
        named = others[: max(1, allowance.length // 4)]
        entry["sameCause"] = {"count": len(others), "tests": named}
    return clipped(entry, allowance)


def show_diagnosis(failure: Json) -> StyledLines:
    if "at" in failure:
        yield from show_excerpt(failure, "-->")
        if caller := failure.get("calledFrom"):
            yield from show_excerpt(caller, "called from")
        if len(failure["backtrace"]) > 1:
            yield from show_list("backtrace", failure["backtrace"])
    if cause := failure.get("cause"):
        yield Style.YELLOW, f"  {cause}"
    yield from show_list(
        "values", [f"{name} = {text}" for name, text in failure.get("values", {}).items()]
    )
    yield from show_list("story", failure.get("story", ()))
    yield from show_list("state", failure.get("state", ()))
