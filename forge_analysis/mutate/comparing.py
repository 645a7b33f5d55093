"""Runs the tests that reach an edit on both versions again, to see what they left unchecked."""

from __future__ import annotations

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from operator import eq

from forge_analysis.copies import CopyError
from forge_analysis.mutate.compiling import SwitchedBuild
from forge_analysis.mutate.contracts import BuiltContracts
from forge_analysis.mutate.differences import Differences
from forge_analysis.mutate.mutants import Comparison, Undo, name_of
from forge_analysis.mutate.reach import TRIED_KINDS, Reach, batches_of, selecting, time_limit
from forge_analysis.mutate.switches import mark_of
from forge_analysis.mutate.workers import Worker
from forge_analysis.replay.effects import Effects
from forge_analysis.replay.stand_ins import StandIns
from forge_analysis.replay.steps import ExecutionTrace
from forge_analysis.solidity.known_layouts import KnownLayouts
from forge_test_mcp import (
    BuildCopy,
    Status,
    TestId,
    TestKind,
    TestResult,
    ToolError,
    filters_for,
)

Traces = Mapping[TestId, ExecutionTrace]
# Reading a test's steps takes some twenty times as long as running it.
TESTS_COMPARED = 24  # shared among the edits of one call
LEAST_FOR_AN_EDIT = 2
GAS_COMPARED = 10_000_000  # for one edit
ENOUGH_DIFFERENCES = 8
SET_UP_PHASES = ("constructor()", "setUp()")


def most_telling(tests: Sequence[TestResult], undo: Undo, count: int) -> list[TestResult]:
    """Unit tests first: those named after the function, and then those that do the most.

    forge keeps no trace of an invariant that holds, and of a fuzz test only that of one input.
    """
    name = name_of(undo.member).strip("_").lower()
    traced = [test for test in tests if test.kind in (TestKind.UNIT, TestKind.FUZZ)]
    traced.sort(key=lambda t: (t.kind is TestKind.FUZZ, name not in t.id.name.lower(), -t.gas))
    chosen: list[TestResult] = []
    for test in traced:
        if len(chosen) < count and test.gas + sum(each.gas for each in chosen) <= GAS_COMPARED:
            chosen.append(test)
    return chosen


class Comparer:
    def __init__(self, build: SwitchedBuild, reach: Reach, layouts: KnownLayouts) -> None:
        self.build, self.reach, self.layouts = build, reach, layouts
        self.contracts: dict[Worker, BuiltContracts] = {}

    def compare(self, worker: Worker, undo: Undo, edit_count: int) -> Comparison:
        """Where forge can't give the steps, no test counts as compared."""
        found = [self.reach.tests_of(worker, undo, kind) for kind in TRIED_KINDS]
        reaching = [test for each in found for test in (*each.surely, *each.perhaps)]
        tests = most_telling(reaching, undo, max(LEAST_FOR_AN_EDIT, TESTS_COMPARED // edit_count))
        try:
            pairs = self.both_runs(worker, undo, tests) if tests and undo.keeps_the_layout else []
        except CopyError:
            raise
        except ToolError:
            pairs = []
        if pairs and worker not in self.contracts:
            self.contracts[worker] = BuiltContracts(worker, self.layouts)
        lines: dict[str, str] = {}  # by subject
        for test, now, before in pairs:
            worker.workspace.project.job.check()
            if len(lines) < ENOUGH_DIFFERENCES:
                for subject, text in Differences(
                    now, before, self.contracts[worker], undo.file
                ).all():
                    lines.setdefault(subject, f"{test.id.name}: {text}")
        in_full = sum(test.kind is TestKind.UNIT for test, _, _ in pairs)
        return Comparison(tuple(lines.values()), len(pairs), in_full, len(reaching))

    def both_runs(
        self, worker: Worker, undo: Undo, tests: Sequence[TestResult]
    ) -> list[tuple[TestResult, Effects, Effects]]:
        """Each test that can be compared, with its effects on today's code and on the base's."""
        with self.undone(worker, undo):
            before = traces_of(worker, tests)
        now = traces_of(worker, tests)
        alike = [t for t in tests if are_comparable(now.get(t.id), before.get(t.id))]
        # If the edited code runs before a test does, the two runs begin in different states.
        suites = {
            t.id.suite: t.id for t in alike if now[t.id].set_up_gas != before[t.id].set_up_gas
        }
        now_first = before_first = {}
        if suites:
            with self.undone(worker, undo):
                before_first = set_up_traces(worker, list(suites.values()))
            now_first = set_up_traces(worker, list(suites.values()))
        unknown = suites.keys() - (now_first.keys() & before_first.keys())
        pairs = (
            (
                test,
                Effects([*now_first.get(test.id.suite, ()), now[test.id]]),
                Effects([*before_first.get(test.id.suite, ()), before[test.id]]),
            )
            for test in alike
            if test.id.suite not in unknown
        )
        return [pair for pair in pairs if pair[1].is_reliable and pair[2].is_reliable]

    @contextmanager
    def undone(self, worker: Worker, undo: Undo) -> Iterator[None]:
        if undo in self.build.switched:
            with worker.switched_on([mark_of(undo)]):
                yield
        else:
            worker.compile(self.build.texts | {undo.file: undo.source})
            yield
            worker.compile(self.build.texts)
            self.contracts.pop(worker, None)


def are_comparable(one: ExecutionTrace | None, other: ExecutionTrace | None) -> bool:
    """A switch changes the address that CREATE2 gives, and may change a fuzz test's input."""
    if not (one and other):
        return False
    passed = one.result.status is other.result.status is Status.PASSED
    inputs = ([call.data for call in each.calls[:1]] for each in (one, other))
    return (
        passed and bool(one.calls) and eq(*inputs) and one.deployed.keys() == other.deployed.keys()
    )


def traces_of(worker: Worker, tests: Sequence[TestResult]) -> Traces:
    wanted = {test.id for test in tests}
    runs = (worker.steps(selecting(batch), time_limit(batch)) for batch in batches_of(tests))
    return {each.result.id: each for run in runs for each in run if each.result.id in wanted}


def set_up_traces(worker: Worker, tests: Sequence[TestId]) -> dict[str, list[ExecutionTrace]]:
    """By suite, those of its constructor and its `setUp`, for which forge itself gives no steps."""
    workspace = worker.workspace
    copy = BuildCopy(workspace.project, workspace.folder.with_suffix(".set-up"))
    try:
        stand_ins, wanted = StandIns(copy), {}
        for test in tests:
            phases = (
                SET_UP_PHASES
                if "setUp()" in stand_ins.artifact_of(test).get("methodIdentifiers", ())
                else SET_UP_PHASES[:1]
            )
            wanted[test.suite] = [stand_ins.add(replace(test, signature=each)) for each in phases]
        made = [each for suite in wanted.values() for each in suite if each]
        run = worker.steps(filters_for(made), time_limit(()), copy.variables) if made else []
    finally:
        shutil.rmtree(copy.folder, ignore_errors=True)
    passed = {each.result.id: each for each in run if each.result.status is Status.PASSED}
    return {
        suite: [stand_ins.as_original(passed[each]) for each in ids if each]
        for suite, ids in wanted.items()
        if all(each in passed for each in ids)
    }
