"""One diagnosis: which failures to replay, their runs, and the suspects."""

from __future__ import annotations

import gc
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property

from forge_analysis.changes import Base, changed_files, exact_base, find_base
from forge_analysis.diagnosis.analysis import Analysis, Facts
from forge_analysis.diagnosis.data_flow import MOST_DETOURS
from forge_analysis.diagnosis.evidence import Evidence, Role
from forge_analysis.diagnosis.location import (
    cause_of,
    complexity,
    function_listing,
    kind_of_reason,
    line_text,
    locate,
    merge_causes,
)
from forge_analysis.diagnosis.suspects import Edit, Suspects, worth_listing
from forge_analysis.diagnosis.traps import analyse_case
from forge_analysis.diagnosis.traps.case import Case
from forge_analysis.failures import LISTINGS, Failure, Findings, Suspect, as_failure
from forge_analysis.git import git
from forge_analysis.replay.recording import LEAST_GAS, Recorder, Recording
from forge_analysis.replay.source_points import Line, statement_points
from forge_analysis.replay.stand_ins import is_starved
from forge_analysis.replay.steps import EvmCall
from forge_analysis.solidity.changed_lines import changed_lines
from forge_analysis.solidity.outline import Outline
from forge_test_mcp import (
    DEFAULT_BYTES,
    DIAGNOSIS_SECONDS,
    ONE_INPUT,
    Caveat,
    Sources,
    Status,
    TestId,
    TestResult,
    ToolError,
    Tracer,
    gas_limit,
    grouped,
    inputs_of,
    is_refused,
    join_first_few,
    lineage,
    our_bugs_as_warnings,
)

REPLAYED_GAS = 2_000_000  # about 200,000 steps; the first few failures may take more
REPLAYED_GAS_FOR_A_SHORT_REPLY = 800_000
SAMPLE = 3  # tests that are replayed, of those that fail in one function for one kind of reason
STEPS_WORTH_A_COLLECTION = 100_000
BEHAVED_DIFFERENTLY = "it behaved differently when run again"


class Diagnosis:
    """Replays traced failures step by step, to learn where and why they failed.

    That is costly, so where many fail in the same function for the same reason, a sample stands
    for them. The verdicts stand if it can't be done.
    """

    def __init__(self, tracer: Tracer, base: Base | None, budget: int = DEFAULT_BYTES) -> None:
        self.tracer, self.runner, self.report = tracer, tracer.runner, tracer.report
        self.project, self.given_base = tracer.project, base
        self.is_short = budget <= DEFAULT_BYTES  # then most failures will only be counted
        self.sources = Sources(self.project.root)
        self.outcomes: dict[TestId, Analysis | str] = {}  # or why the test has none
        self.other_runs: dict[TestId, Sequence[EvmCall]] = {}  # of those that behaved differently
        self.recorder = Recorder(
            self.runner, self.report, suites_with_set_up=2 if self.is_short else 3
        )
        self.artifacts = self.recorder.artifacts

    def explain(self, tests: Sequence[TestResult]) -> tuple[list[Failure], Findings]:
        """One failure for each cause, the most telling first."""
        job, findings = self.project.job, Findings()
        with (
            job.within(DIAGNOSIS_SECONDS),
            collecting_garbage_rarely(),
            ThreadPoolExecutor() as pool,
        ):
            pool.submit(self.recorder.prepare_layouts, [test.id for test in tests])
            failures = list(map(as_failure, self.tracer.traced(tests)))
            job.stage = "following the failures back"
            with our_bugs_as_warnings(self.runner):
                failures = self.locate(failures)
                failures, findings = self.with_suspects(failures)
        return failures, findings

    def analysis_of(self, test: TestId) -> Analysis | None:
        outcome = self.outcomes.get(test)
        return outcome if isinstance(outcome, Analysis) else None

    # Every step of some failures, and of their set-up.

    def locate(self, failures: Sequence[Failure]) -> list[Failure]:
        def failed_call(test: Failure) -> object:
            return test.trace.failed_call or test.id, kind_of_reason(test.reason)

        groups = [sorted(group, key=complexity) for group in grouped(failures, failed_call)]
        groups.sort(key=lambda group: (-len(group), complexity(group[0])))
        self.replay_failures(self.choose_replays(groups))
        located = [test for group in groups for test in self.locate_group(group)]
        unlocated = [test.id for test in located if not (test.location or is_refused(test))]
        for tests in grouped(unlocated, self.why_unlocated):
            names = join_first_few(list(map(str, tests)), limit=1)
            self.runner.note(Caveat.NO_LOCATION, f"{names} ({self.why_unlocated(tests[0])})")
        return merge_causes(located)

    def why_unlocated(self, test: TestId) -> str:
        outcome = self.outcomes.get(test, "too many tests failed to replay them all")
        return outcome if isinstance(outcome, str) else outcome.why_unlocated

    def choose_replays(self, groups: Sequence[Sequence[Failure]]) -> list[Failure]:
        """A sample of the largest group, then the simplest test of each group, then more."""
        samples = [sample_of(group) for group in groups]
        ordered = [*samples[0], *sorted((sample[0] for sample in samples), key=complexity)]
        ordered += [test for tests in (*samples, *groups) for test in tests]
        chosen: list[Failure] = []
        gas_left = REPLAYED_GAS_FOR_A_SHORT_REPLY if self.is_short else REPLAYED_GAS
        # A slow fuzz test's gas is unknown, so it gets a try, but only if there is nothing better.
        has_a_quick_one = not all(map(self.tracer.is_too_slow, ordered))
        for test in {test.id: test for test in ordered}.values():
            if self.tracer.may_be_endless(test) and test.trace.lines:
                self.outcomes[test.id] = self.analyse_endless(test)
            elif self.tracer.is_too_slow(test) and (test.gas or has_a_quick_one):
                self.outcomes[test.id] = "it is slow; explain_failure will try"
            elif not is_refused(test):
                gas = self.recorder.gas[test.id] = self.replay_cost(test)
                is_among_the_first = len(chosen) <= SAMPLE
                if gas <= gas_left or is_among_the_first:
                    chosen.append(test)
                    gas_left -= min(gas, REPLAYED_GAS // 5) if is_among_the_first else gas
        return chosen

    def replay_cost(self, test: Failure) -> int:
        """In gas. `invalid` burns all the gas in one step, so such a figure says nothing."""
        is_burnt = test.trace.gas > gas_limit(self.project.config) // 2
        return REPLAYED_GAS // 3 if is_burnt else max(test.trace.gas, LEAST_GAS)

    def analyse_endless(self, test: Failure) -> Analysis:
        """It has too many steps to replay, but its trace names the function: suspect its loops."""
        contract, _, name = test.trace.failed_call.partition("::")
        by_name = self.project.tree.contracts_by_name(test.id.file)
        files = {base.file for each in by_name.get(contract, ()) for base in lineage(each, by_name)}
        outlines = map(self.artifacts.outline, sorted(filter(self.artifacts.is_suspectable, files)))
        functions = [
            (outline, member)
            for outline in outlines
            for member in outline.members
            if member.is_function
        ]
        named = {name}.union(*(member.mentions for _, member in functions if member.name == name))
        points = [
            point
            for each in functions
            if each[1].name in named
            for point in statement_points(*each)
        ]
        why = "is a loop in the function that ran out of gas, or in one that it names"
        loops = [
            Evidence(each, Role.DECIDES, why) for each in points if each.verb in ("for", "while")
        ]
        analysis = analyse_case(Case(test, self.runner))
        return replace(analysis, evidence=loops, why_unlocated="it ran too many steps to replay")

    def replay_failures(self, failures: Sequence[Failure]) -> None:
        for recording in self.recorder.record(sorted(failures, key=complexity), ONE_INPUT):
            self.analyse(recording)
        # Two tests of one name share their stored failure, so one of them needs its campaign again.
        again = [
            t for t in failures if inputs_of(t) and self.outcomes.get(t.id) == BEHAVED_DIFFERENTLY
        ]
        for recording in self.recorder.record(again, {}):
            self.analyse(recording)

    def analyse(self, recording: Recording) -> None:
        test, trace = recording.test, recording.trace
        if not trace:
            self.outcomes[test.id] = recording.problem or BEHAVED_DIFFERENTLY
            return
        self.project.job.check()
        is_same_input = (
            is_starved(test) or test.failed_in or inputs_of(trace.result) == inputs_of(test)
        )
        if trace.result.status is not Status.FAILED or not is_same_input:
            self.outcomes[test.id], self.other_runs[test.id] = BEHAVED_DIFFERENTLY, trace.calls
            return
        facts = Facts(self.recorder.names(trace))
        self.outcomes[test.id] = analyse_case(Case(test, self.runner, facts, trace.calls))
        if sum(len(call.steps) for call in trace.calls) > STEPS_WORTH_A_COLLECTION:
            del facts
            gc.collect()  # its values refer to each other

    def with_analysis(self, test: Failure) -> Failure:
        without_steps = Case(test, self.runner, calls=self.other_runs.get(test.id, ()))
        analysis = self.analysis_of(test.id) or analyse_case(without_steps)
        return replace(
            test,
            location=locate(analysis.frames, self.sources) if analysis.frames else None,
            cause=analysis.cause,
            values=list(analysis.values.items()),
            state=analysis.state,
            story=analysis.story,
        )

    def locate_group(self, group: Sequence[Failure]) -> list[Failure]:
        """Locate those that were replayed, and count the others with the test that they resemble.

        That is one whose failed call used the same gas, or any if the replayed ones all agree.
        """
        tests = [self.with_analysis(test) for test in group]
        located = [test for test in tests if test.location]
        by_gas = {test.trace.failed_call_gas: test for test in located}
        unanimous = len(set(map(cause_of, located))) == 1
        followers: dict[TestId, list[str]] = {}
        leaders = []
        for test in tests:
            leader = by_gas.get(test.trace.failed_call_gas, located[0] if unanimous else None)
            if leader and not self.analysis_of(test.id):
                followers.setdefault(leader.id, []).append(str(test.id))
            else:
                leaders.append(test)
        return [replace(test, same_cause=followers.get(test.id, ())) for test in leaders]

    # The suspects.

    @cached_property
    def bases(self) -> list[Base]:
        """The base and then HEAD, as far as git has them: a shallow clone may lack the first."""
        bases = []
        with suppress(ToolError):
            bases.append(self.given_base or find_base(self.project, None))
        with suppress(ToolError):
            bases.append(exact_base(self.project, "HEAD"))
        return bases

    def edits_in(self, files: set[str]) -> dict[Line, Edit]:
        """The lines that differ from the base. Without git there are none."""
        project, edits = self.project, {}
        with suppress(ToolError):
            for commit, name in dict(self.bases if files else ()).items():
                for file in files & changed_files(project, commit):
                    old = Outline(file, git(project, "show", f"{commit}:./{file}").stdout)
                    for line, change in changed_lines(old, self.artifacts.outline(file)).items():
                        edits[file, line] = Edit(change, name, commit != self.bases[-1].commit)
        return edits

    def with_suspects(self, causes: Sequence[Failure]) -> tuple[list[Failure], Findings]:
        """The failures that seem to have separate bugs come first, and their echoes last."""
        tests = [test.id for test in sorted(causes, key=complexity)] + list(self.outcomes)
        evidence = {test: each.evidence for test in tests if (each := self.analysis_of(test))}
        imported = self.project.tree.reach(*(test.file for test in evidence))
        edits = self.edits_in(set(filter(self.artifacts.is_suspectable, imported)))
        ranking = Suspects(evidence, edits, self.artifacts)
        candidates = ranking.best()
        listed = worth_listing(candidates)
        suspects = [
            Suspect("{}:{}".format(*each.point.line), line_text(each.point, self.sources), each.why)
            for each in listed
        ]
        marked = {each.point.line for each in listed}
        near = (each for each in candidates if each.edit or each.evidence.detours < MOST_DETOURS)
        functions = grouped((each.point for each in near), lambda point: point.member)
        code = [function_listing(each, marked, self.sources) for each in functions]
        first = [test for leader in ranking.leaders for test in causes if test.id == leader]
        rest = [test for test in causes if test not in first]
        echoes = [t for t in rest if first and (t.id in ranking.ranked or not t.location)]
        ordered = [*first, *(test for test in rest if test not in echoes), *echoes]
        base = self.bases[0].commit if any(each.edit for each in listed) else ""
        return ordered, Findings(
            suspects, [each for each in code if each.lines][:LISTINGS], len(echoes), base
        )


@contextmanager
def collecting_garbage_rarely() -> Iterator[None]:
    """A replay makes millions of objects, and Python's collector would visit them many times."""
    thresholds = gc.get_threshold()
    gc.set_threshold(200_000, 5, 5)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def sample_of(group: Sequence[Failure]) -> list[Failure]:
    """The simplest test, then others whose failed call used as different gas as there is."""
    by_gas = sorted(group, key=lambda test: test.trace.failed_call_gas)
    picks = (group[0], by_gas[-1], by_gas[0], by_gas[len(by_gas) // 2])
    return [each[0] for each in grouped(picks, lambda test: test.trace.failed_call_gas)][:SAMPLE]
