"""The argument `only`: run the tests that failed last, or those that a change reaches."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from forge_analysis.changes import Base, Changes, files_affected
from forge_analysis.filters import short_filters
from forge_test_mcp import (
    CAVEATS,
    PSEUDO_TESTS,
    Caveat,
    Code,
    Report,
    Runner,
    Status,
    TestId,
    TestKind,
    ToolError,
    filters_for,
    glob_of,
    is_refused,
    join_first_few,
    last_failures,
    skip_scripts,
    suites_left_out,
)


def run_failed(runner: Runner) -> Report:
    if not (failed := last_failures(runner.project)):
        raise ToolError(Code.NO_TESTS_RAN, "No failure is on record.", "Call again without only.")
    runner.note(Caveat.PARTIAL, "the tests that failed last")
    runner.deepen_for_stored_failures()
    tests = set(failed)
    suites = {test.suite for test in failed if test.signature in PSEUDO_TESTS}
    report = run_part(
        runner, filters_for(failed), lambda test: test in tests or test.suite in suites
    )
    gone = [str(test) for test in failed if is_gone(test, report, runner)]
    runner.note(Caveat.TEST_GONE, *gone)
    if not report.tests:
        message = "No test is among the tests that failed last."
        if gone:
            message = CAVEATS[Caveat.TEST_GONE].format(join_first_few(gone))
        raise ToolError(Code.NO_TESTS_RAN, message, "Call again without only.")
    return report


def is_gone(test: TestId, report: Report, runner: Runner) -> bool:
    """Whether a test has no result, although no filter and no failed set-up kept it from one."""
    in_suite = [each for each in report.tests if each.id.suite == test.suite]
    if any(
        test in each.ids or each.kind is TestKind.SETUP or is_refused(each) for each in in_suite
    ):
        return False
    if in_suite and test.signature in PSEUDO_TESTS:
        return False
    return runner.may_select(test)


def run_changed(runner: Runner, base: Base) -> Report:
    if not (files := files_affected(runner.project, Changes(runner.project, base.commit))):
        message = f"Nothing that a test depends on has changed since {base.name}."
        raise ToolError(Code.NO_TESTS_RAN, message, "Call again without only.")
    runner.note(Caveat.PARTIAL, f"the suites that a change since {base.name} reaches")
    report = run_part(runner, {"match_path": glob_of(files)}, lambda test: test.file in files)
    if not report.tests and not suites_left_out(runner, report):
        message = f"No test is among the suites that a change since {base.name} reaches."
        raise ToolError(Code.NO_TESTS_RAN, message, "Call again without only.")
    return report


def run_part(
    runner: Runner, filters: Mapping[str, str], wanted: Callable[[TestId], bool]
) -> Report:
    """forge takes one filter of each kind, so it may run more. Of the rest, only failures count."""
    free = {name: value for name, value in filters.items() if name not in runner.filters}
    report = runner.run(*skip_scripts(runner.project), more_filters=short_filters(free))
    tests = [t for t in report.tests if any(map(wanted, t.ids)) or t.status is Status.FAILED]
    return replace(report, tests=tests)
