"""Runs tests again for every step: their own, and those of their suite's constructor and setUp."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from forge_analysis.replay.artifacts import Artifacts
from forge_analysis.replay.machine import Machine
from forge_analysis.replay.names import Names
from forge_analysis.replay.replay import Replay
from forge_analysis.replay.stand_ins import StandIns, is_starved
from forge_analysis.replay.steps import STEP_LIMITS, ExecutionTrace, parse_steps
from forge_analysis.replay.walk import Event
from forge_analysis.solidity.known_layouts import KnownLayouts
from forge_test_mcp import (
    FRAMEWORK,
    Code,
    Report,
    Runner,
    Status,
    TestId,
    TestKind,
    TestResult,
    ToolError,
    batches,
    selectors,
)

LEAST_GAS = 10_000  # what a test is taken to cost, however short it is
SET_UP_GAS = 500_000  # and a constructor or a setUp
SPARE_GAS = 500_000  # for other tests that the filters of one run select too
STAND_INS_FOR_FAILURES = 3
MAX_BATCHES = 16  # tests whose names recur in other suites may need runs of their own
MAX_SPLITS = 4  # runs that may pass a limit, and be tried again in halves
PHASES = ("constructor()", "setUp()")
SET_UP = selectors("setUp()")


class Recording(NamedTuple):
    test: TestResult
    trace: ExecutionTrace | None
    problem: str = ""


class Recorder:
    def __init__(self, runner: Runner, report: Report, suites_with_set_up: int = 3) -> None:
        self.suites_with_set_up = suites_with_set_up
        self.runner, self.project = runner, runner.project
        self.artifacts = Artifacts(self.project.tree, runner.started)
        self.layouts = KnownLayouts(self.project, self.project.tree)
        self.gas: dict[TestId, float] = {t.id: max(t.gas, LEAST_GAS) for t in report.tests}
        self.phases: dict[TestId, ExecutionTrace | None] = {}  # each that has been asked for
        self.replays: dict[TestId, Replay] = {}  # of those

    @cached_property
    def stand_ins(self) -> StandIns:
        return StandIns(self.runner.build_copy)

    def prepare_layouts(self, tests: Sequence[TestId]) -> None:
        """Of all that these may deploy. It is meant to run while forge does."""
        tree = self.project.tree
        files = tree.reach(*(test.file for test in tests)) & tree.files.keys()
        self.layouts.prepare(
            file
            for file in files
            if not FRAMEWORK.search(file)
            and any(each.kind in ("contract", "library") for each in tree.files[file].contracts)
        )

    def record(
        self, tests: Sequence[TestResult], variables: Mapping[str, str]
    ) -> Iterator[Recording]:
        """One run at a time, so that only its steps are in memory."""
        wanted = {test.id: test for test in tests}
        hidden = [t for t in tests if t.kind is TestKind.SETUP or is_starved(t) or t.failed_in]
        made = [self.stand_ins.add(each) for each in self.new_phases(tests)]
        made += [self.stand_ins.add(t.id, t.sequence) for t in hidden[:STAND_INS_FOR_FAILURES]]
        stand_ins = list(filter(None, made))
        self.gas |= dict.fromkeys(stand_ins, SET_UP_GAS)
        if any(map(is_starved, tests)):  # its stand-in fails, and forge stores that
            variables = {**variables, "FOUNDRY_FUZZ_FAILURE_PERSIST_DIR": self.stored_inputs()}
        ordinary = [test.id for test in tests if test not in hidden]
        pending, splits = batches([*stand_ins, *ordinary], self.gas, SPARE_GAS)[:MAX_BATCHES], 0
        while pending:
            batch = pending.pop(0)
            originals = [self.stand_ins.originals.get(each, each) for each in batch]
            try:
                traces, problem = self.steps_of(batch, variables), ""
            except ToolError as error:
                traces, problem, splits = {}, str(error).rstrip("."), splits + 1
                is_too_large = error.problem.code is Code.OUTPUT_TOO_LARGE
                if is_too_large and len(batch) > 1 and splits <= MAX_SPLITS:
                    batch.sort(key=lambda test: (test not in stand_ins, self.gas[test]))
                    pending[:0] = [batch[: len(batch) // 2], batch[len(batch) // 2 :]]
                    continue
            self.phases |= {test: each for test, each in traces.items() if test in self.phases}
            yield from (
                Recording(wanted[t], traces.get(t), problem) for t in originals if t in wanted
            )

    def new_phases(self, tests: Sequence[TestResult]) -> Iterator[TestId]:
        """What runs before the tests of the first few suites."""
        suites = {test.id.suite: test.id for test in reversed(tests)}
        for suite in list(dict.fromkeys(test.id.suite for test in tests))[
            : self.suites_with_set_up
        ]:
            for phase in (replace(suites[suite], signature=each) for each in PHASES):
                if phase == suites[suite]:
                    break
                if phase not in self.phases:
                    self.phases[phase] = None
                    yield phase

    def steps_of(
        self, batch: Sequence[TestId], variables: Mapping[str, str]
    ) -> dict[TestId, ExecutionTrace]:
        output = self.runner.rerun(batch, 5, "--json", limits=STEP_LIMITS, variables=variables)
        traces = map(self.stand_ins.as_original, parse_steps(output, self.project.root))
        return {each.result.id: each for each in traces}

    def stored_inputs(self) -> str:
        """A copy of them."""
        folder = self.project.config["fuzz"].get("failure_persist_dir") or "cache/fuzz"
        if (stored := self.project.root / folder).is_dir():
            shutil.copytree(stored, self.project.scratch / "fuzz", dirs_exist_ok=True)
        return str(self.project.scratch / "fuzz")

    def replay_before(
        self, trace: ExecutionTrace, watcher: Callable[[Machine, Event], None] | None
    ) -> Replay | None:
        """That of setUp, which goes on from that of the constructor."""
        before, test = None, trace.result.id
        for phase in (replace(test, signature=each) for each in PHASES):
            if phase == test:
                break
            if (steps := self.phases.get(phase)) and steps.result.status is Status.PASSED:
                if phase not in self.replays:
                    self.replays[phase] = Replay(steps, self.artifacts, before, watcher)
                before = self.replays[phase]
            elif before and any(call.data.startswith(SET_UP) for call in trace.earlier):
                return None  # what the constructor wrote may no longer hold
        return before

    def names(
        self, trace: ExecutionTrace, watcher: Callable[[Machine, Event], None] | None = None
    ) -> Names:
        """Replay a test."""
        replay = Replay(trace, self.artifacts, self.replay_before(trace, watcher), watcher)
        return Names(replay, self.layouts)
