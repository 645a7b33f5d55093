"""Where a test failed, as a reply shows it, and which failures have one cause."""

from __future__ import annotations

import bisect
import re
import textwrap
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from itertools import takewhile

from forge_analysis.failures import Excerpt, Failure, Listing, Location
from forge_analysis.replay.source_points import Line, SourcePoint
from forge_analysis.solidity.tokens import BRANCH_WORDS
from forge_test_mcp import Sources, TestKind, TestResult, grouped

HELPER_NAME = re.compile(r"_*(assert|revert|require|fail|bubble)")
FORWARDING = ("fallback", "_fallback", "_delegate")


def is_helper(point: SourcePoint) -> bool:
    """Whether a function only fails on behalf of its caller, so that its own line says little."""
    has_branch = not point.member.mentions.keys().isdisjoint(BRANCH_WORDS)
    is_test_assertion = point.verb.startswith("assert") and point.verb != "assert"
    only_reverts = point.verb.startswith("revert") and not has_branch
    return bool(HELPER_NAME.match(point.member.name)) or is_test_assertion or only_reverts


def excerpt(point: SourcePoint, sources: Sources) -> Excerpt:
    file, line = point.line
    first, last = map(point.outline.line_of, point.span)
    lines = sources[file]
    if first > 1 and first - 1 in point.outline.code:
        first -= 1
    numbers = range(max(first, line - 3), min(last, line + 3, len(lines)) + 1)
    texts = textwrap.dedent("\n".join(lines[number - 1] for number in numbers)).split("\n")
    return Excerpt(
        f"{file}:{line}",
        [
            f"{n} {'>' if n == line else '|'} {text}"
            for n, text in zip(numbers, texts, strict=False)
        ],
    )


def is_in_a_proxy(point: SourcePoint) -> bool:
    return point.member.owner.name.endswith("Proxy") and point.member.name in FORWARDING


def locate(frames: Sequence[SourcePoint], sources: Sources) -> Location:
    frames = [*frames[:1], *(each for each in frames[1:] if not is_in_a_proxy(each))]
    helpers = len(list(takewhile(is_helper, frames[:-1])))
    return Location(
        excerpt(frames[0], sources),
        excerpt(frames[helpers], sources) if helpers else None,
        backtrace=["{}:{} {}".format(*point.line, point.member) for point in frames],
        statements=[f"{point.outline.file}:{point.span}" for point in frames[: helpers + 1]],
    )


def kind_of_reason(reason: str) -> str:
    """A reason without its values. The 0x11 of "panic: … (0x11)" stays."""
    return re.sub(r"(?<=\w)\(.*|(?<![\w#(])-?\d\w*", "", reason)


def complexity(test: TestResult) -> tuple[int, ...]:
    return len(test.sequence), test.kind is not TestKind.UNIT, test.trace.gas or test.gas


def cause_of(test: Failure) -> object:
    """Equal for the tests that fail on one statement for one kind of reason."""
    if not test.location:
        return test.id
    return tuple(test.location.statements), kind_of_reason(test.reason)


def merge_causes(failures: Iterable[Failure]) -> list[Failure]:
    """One entry for each cause: its simplest test."""
    entries = []
    for tests in grouped(failures, cause_of):
        simplest, *others = sorted(tests, key=complexity)
        names = [*simplest.same_cause]
        names += [name for test in others for name in (str(test.id), *test.same_cause)]
        entries.append(replace(simplest, same_cause=names))
    return sorted(
        entries, key=lambda test: (not test.location, -len(test.same_cause), complexity(test))
    )


def line_text(point: SourcePoint, sources: Sources) -> str:
    file, line = point.line
    return "".join(sources[file][line - 1 : line]).strip()


def function_listing(
    points: Sequence[SourcePoint], marked: Container[Line], sources: Sources
) -> Listing:
    """The code of the function that holds these points, without blank lines and comments."""
    outline, (file, line) = points[0].outline, points[0].line
    first, last = map(outline.line_of, points[0].member.span)
    numbers = [n for n in range(first, min(last, len(sources[file])) + 1) if n in outline.code]
    texts = textwrap.dedent("\n".join(sources[file][number - 1] for number in numbers)).split("\n")
    lines = [
        f"{n} {'>' if (file, n) in marked else '|'} {text}"
        for n, text in zip(numbers, texts, strict=False)
    ]
    with_a_part = {first} | {n for each in points for _, n in (each.line, *each.lines)}
    # What a function leaves out can't be seen in a part of it.
    is_about_all = points[0].offset == points[0].member.span.start
    is_about_all |= with_a_part.issuperset(numbers[:-1])  # only its `}` would be missing
    core = [i for i, number in enumerate(numbers) if is_about_all or number in with_a_part]
    return Listing(f"{file}:{line}", lines, bisect.bisect_left(numbers, line), core)
