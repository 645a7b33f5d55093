"""Puts the evidence of all failures in order. Nothing is weighed: each rule in `ORDER` only decides
where those before it are tied.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from itertools import zip_longest
from typing import NamedTuple

from forge_analysis.diagnosis.data_flow import MOST_DETOURS, THROUGH_A_BRANCH
from forge_analysis.diagnosis.evidence import Evidence, Role
from forge_analysis.diagnosis.location import is_in_a_proxy
from forge_analysis.failures import SUSPECTS
from forge_analysis.replay.artifacts import Artifacts
from forge_analysis.replay.source_points import Line, SourcePoint
from forge_analysis.solidity.changed_lines import ChangedLine, Extent
from forge_analysis.solidity.outline import Member
from forge_test_mcp import TestId, grouped

LINES_OF_ONE_FUNCTION, SEPARATE_BUGS = 2, 3
CALLERS_OF_A_GENERAL_HELPER = 3
OF_A_FUNCTION = (Role.OMITS, Role.RAN_LAST, Role.RAN)


class Edit(NamedTuple):
    line: ChangedLine
    since: str  # such as "HEAD"
    is_committed: bool


class Candidate(NamedTuple):
    evidence: Evidence
    edit: Edit | None
    is_general: bool
    is_in_every_failure: bool  # its function is

    @property
    def point(self) -> SourcePoint:
        return self.evidence.point

    @property
    def why(self) -> str:
        if not self.edit:
            return self.evidence.why
        changed = ", ".join(filter(None, [f"changed since {self.edit.since}", self.edit.line.was]))
        return f"{self.evidence.why}; {changed}"


def changed_lines_first(candidate: Candidate) -> int:
    """And among those, new code before code that only moved or is spelled differently."""
    return candidate.edit.line.extent if candidate.edit else len(Extent)


def uncommitted_first(candidate: Candidate) -> int:
    return bool(candidate.edit and candidate.edit.is_committed)


def general_helpers_last(candidate: Candidate) -> int:
    """Every value passes through `mulDiv`. Dependencies count as general."""
    return candidate.is_general and not candidate.edit


def in_every_failure_first(candidate: Candidate) -> int:
    """One bug often fails many tests, and it has a part in each."""
    return not candidate.is_in_every_failure


def values_before_branches_and_keys(candidate: Candidate) -> int:
    """And those before a function that only ran. A deletion can leave no other evidence."""
    if candidate.edit and candidate.edit.line.is_a_deletion:
        return 0
    if candidate.evidence.role is Role.RAN_LAST:
        return THROUGH_A_BRANCH
    return MOST_DETOURS + 1 if candidate.evidence.role is Role.RAN else candidate.evidence.detours


def most_telling_role_first(candidate: Candidate) -> int:
    return candidate.evidence.role


def latest_call_first(candidate: Candidate) -> int:
    """A test is about its last calls. The earlier ones only prepare those."""
    return candidate.evidence.later_calls


ORDER: list[Callable[[Candidate], int]] = [
    changed_lines_first,
    uncommitted_first,
    general_helpers_last,
    values_before_branches_and_keys,
    in_every_failure_first,
    latest_call_first,
    most_telling_role_first,
]


class Suspects:
    """`evidence` is by failure, the simplest failure first."""

    def __init__(
        self,
        evidence: Mapping[TestId, Sequence[Evidence]],
        edits: Mapping[Line, Edit],
        artifacts: Artifacts,
    ) -> None:
        self.edits, self.artifacts = edits, artifacts
        self.is_general = cache(self.is_a_general_helper)
        kept = {
            test: list(filter(self.is_worth_a_look, (*each, *self.at_edited_lines(each))))
            for test, each in evidence.items()
        }
        kept = {test: each for test, each in kept.items() if each}
        functions = [
            {e.point.member for e in each if e.detours < MOST_DETOURS} for each in kept.values()
        ]
        # Where one function has a part in every failure, they may all come from one bug.
        self.in_all = set.intersection(*functions) if functions else set()
        self.ranked = {test: self.in_order(each) for test, each in kept.items()}
        by_best_function = grouped(self.ranked, lambda test: self.ranked[test][0].point.member)
        self.leaders = [each[0] for each in by_best_function][: 1 if self.in_all else SEPARATE_BUGS]

    def is_worth_a_look(self, evidence: Evidence) -> bool:
        """Tests, mocks, getters and proxies are no suspects. A variable's first value may be."""
        point = evidence.point
        if not self.artifacts.is_suspectable(point.outline.file):
            return False
        has_code = (
            point.member.is_function
            or "=" in point.member.mentions
            or evidence.role is Role.DECIDES
        )
        only_forwards = point.verb in ("_", "unchecked") or is_in_a_proxy(point)
        return point.line in self.edits or (
            has_code and not only_forwards and evidence.role is not Role.RAN
        )

    def at_edited_lines(self, evidence: Sequence[Evidence]) -> Iterator[Evidence]:
        """An edited line gets the evidence of its statement, of its function, or of its users."""
        for edited in self.edited_points:
            for each in evidence:
                point = each.point
                if point.member is not edited.member:
                    names = point.statement.uses if point.statement else point.member.mentions
                    if not edited.member.is_function and edited.member.name in names:
                        yield each._replace(point=edited, why=f"`{point.member.name}` uses it")
                elif edited.line in point.lines or (
                    not point.statement and each.role in OF_A_FUNCTION
                ):
                    yield each._replace(point=edited)
                elif not point.statement or point.verb == "assembly":  # `via_ir` has no finer map
                    yield each._replace(point=edited, why="its function had a part in it")

    @cached_property
    def edited_points(self) -> list[SourcePoint]:
        outlines = ((self.artifacts.outline(file), line) for file, line in self.edits)
        points = (self.artifacts.point(each, each.start_of_code(line)) for each, line in outlines)
        return list(filter(None, points))

    def is_a_general_helper(self, file: str, member: Member) -> bool:
        if (is_dependency := self.artifacts.is_dependency(file)) or "pure" not in member.attributes:
            return is_dependency
        files = (each for each in self.artifacts.tree.own if self.artifacts.is_suspectable(each))
        users = (each for each in files if member.name in self.artifacts.tree.files[each].text)
        callers = {
            caller
            for outline in map(self.artifacts.outline, users)
            for caller in outline.members
            if member.name in caller.mentions
            and any(c.name == member.name for s in outline.statements(caller) for c in s.calls)
        }
        return len(callers) >= CALLERS_OF_A_GENERAL_HELPER

    def in_order(self, evidence: Sequence[Evidence]) -> list[Candidate]:
        """The best candidate of each line."""
        candidates = [
            Candidate(
                each,
                self.edits.get(each.point.line),
                self.is_general(each.point.outline.file, each.point.member),
                each.point.member in self.in_all,
            )
            for each in evidence
        ]
        candidates.sort(key=lambda candidate: [rule(candidate) for rule in ORDER])
        lines = grouped(candidates, lambda candidate: candidate.point.line)
        return [next(filter(is_telling, each), each[0]) for each in lines]

    def best(self) -> list[Candidate]:
        """The failures that seem to have separate bugs take turns."""
        turns = zip_longest(*(self.ranked[test] for test in self.leaders))
        merged = [candidate for turn in turns for candidate in turn if candidate]
        merged.sort(key=changed_lines_first)
        return [each[0] for each in grouped(merged, lambda candidate: candidate.point.line)]


def is_telling(candidate: Candidate) -> bool:
    """An unchanged line that only passes a value on, or makes a key, is no suspect."""
    evidence = candidate.evidence
    return bool(candidate.edit) or (evidence.role < Role.PASSES and evidence.detours < MOST_DETOURS)


def worth_listing(candidates: Sequence[Candidate]) -> list[Candidate]:
    listed: list[Candidate] = []
    for each in filter(is_telling, candidates):
        if sum(each.point.member is other.point.member for other in listed) < LINES_OF_ONE_FUNCTION:
            listed.append(each)
    return listed[:SUSPECTS]
