"""The module's `run_tests`, with a diagnosis of the failures and with `only`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from forge_analysis.changes import Base, find_base
from forge_analysis.failures import (
    CODE_LINES,
    FEWEST_STORY_LINES,
    Findings,
    code_json,
    diagnosed_failure_json,
    show_diagnosis,
    show_suspects,
    suspects_json,
    with_diagnosis,
)
from forge_analysis.long_runs.partial_results import WatchedRunner
from forge_analysis.selection import run_changed, run_failed
from forge_test_mcp import (
    DEFAULT_BYTES,
    NAMES_BESIDE_FAILURES,
    RUN_TESTS,
    Allowance,
    Argument,
    Cut,
    Job,
    Json,
    Report,
    Runner,
    Status,
    StyledLines,
    TestResult,
    TestRun,
    Tool,
    ToolError,
    Tracer,
    apply_cuts,
    clipped,
    fit,
    remember_failures,
    run_allowance,
    run_json,
    runner_for,
    show_run,
    verdict_on,
    without_empty,
)

BASE = Argument(
    "base", str, "Git ref that changes count from; the default branch if absent", obvious=True
)
DIAGNOSED_CUTS = (
    Cut("whole_listings", 1),
    Cut("listings", 1),
    Cut("story_lines", FEWEST_STORY_LINES),
    Cut("failures_in_full", 1),  # stories, state, traces and logs
    Cut("names", NAMES_BESIDE_FAILURES),
    Cut("code_lines", 15),
    Cut("failures", 1),
    Cut("names", 0),
    Cut("code_lines", 0),
    Cut("failures_in_full", 0),
)
# At the default budget, what only repeats the first failures goes until the answer is this short.
FIRST_ANSWER_BYTES = 4096
FIRST_ANSWER_NAMES, FIRST_ANSWER_SUSPECTS, FIRST_ANSWER_LISTINGS = 2, 3, 3


def without_echoes(
    render: Callable[[Allowance], Json], run: DiagnosedRun | None, allowance: Allowance, budget: int
) -> Allowance:
    """One bug often fails dozens of tests. An agent needs the clearest of them, and the code."""
    if not (run and run.findings.suspects) or budget > DEFAULT_BYTES:
        return allowance
    telling = len(run.failures) - run.findings.echoes
    cuts = (
        Cut("failures_in_full", telling),
        Cut("names", FIRST_ANSWER_NAMES),
        Cut("failures", telling),
        Cut("whole_listings", 0),
        Cut("suspects", max(FIRST_ANSWER_SUSPECTS, telling)),
        Cut("story_lines", 2 * FEWEST_STORY_LINES),
        Cut("listings", max(FIRST_ANSWER_LISTINGS, telling)),
        Cut("code_lines", CODE_LINES // 2),
    )
    return apply_cuts(render, allowance, cuts, FIRST_ANSWER_BYTES)


@dataclass(frozen=True)
class DiagnosedRun(TestRun):
    findings: Findings = field(default_factory=Findings)
    base: str = ""  # the commit, if the run or its suspects rest on a comparison


def diagnosed_verdict(
    runner: Runner,
    report: Report,
    whole: bool,
    base: Base | None = None,
    diagnose: bool = True,
    budget: int = DEFAULT_BYTES,
) -> DiagnosedRun:
    failures: Sequence[TestResult] = report.having(Status.FAILED)
    findings = Findings()
    if failures and diagnose:
        from forge_analysis.diagnosis.run import Diagnosis  # a green call never loads it

        failures, findings = Diagnosis(Tracer(runner, report), base, budget).explain(failures)
    run = verdict_on(runner, report, failures, whole)
    if len(run.failures) > len(failures):  # changed gas snapshots come last, and echo nothing
        findings = replace(findings, echoes=0)
    return DiagnosedRun(**vars(run), findings=findings, base=findings.base)


def run_and_diagnose(job: Job, args: Json) -> DiagnosedRun:
    runner, only = runner_for(WatchedRunner, job, args), args["only"]
    # A bad base should cost no run.
    base = find_base(runner.project, args["base"]) if args["base"] or only == "changed" else None
    selected_by = base if only == "changed" else None
    try:
        if selected_by:
            report = run_changed(runner, selected_by)
        else:
            report = run_failed(runner) if only else runner.run()
    except ToolError:
        if job.partial:  # so that only="failed" works after a timeout
            remember_failures(runner.project, Report(job.partial.failures, ()), whole=False)
        raise
    run = diagnosed_verdict(
        runner, report, not (runner.filters or only), base, args["traces"], args["max_bytes"]
    )
    return replace(run, base=selected_by.commit) if selected_by else run


def diagnosed_allowance(run: DiagnosedRun | None, budget: int) -> Allowance:
    return with_diagnosis(run_allowance(run, budget))


def diagnosed_run_json(run: DiagnosedRun, budget: int, allowance: Allowance) -> Json:
    result = run_json(run, budget, allowance, diagnosed_failure_json)
    truncated = result.pop("truncated")
    result |= without_empty(base=run.base)
    result |= clipped(suspects_json(run.findings.suspects, allowance), allowance)
    return result | code_json(run.findings.code, allowance) | {"truncated": truncated}


def fit_diagnosed_run(run: DiagnosedRun, budget: int) -> Json:
    render = partial(diagnosed_run_json, run, budget)
    allowance = without_echoes(render, run, diagnosed_allowance(run, budget), budget)
    return fit(render, allowance, DIAGNOSED_CUTS, budget)


def show_diagnosed_run(result: Json) -> StyledLines:
    return show_run(result, show_diagnosis, show_suspects)


ONLY = Argument("only", str, "Run only a part", choices=("failed", "changed"), obvious=True)
DIAGNOSING_RUN_TESTS = Tool(
    RUN_TESTS.name,
    RUN_TESTS.command,
    "Run the Foundry tests. Returns each failure's line, values and story, and the code that "
    "had a part in it. Never passes if no test ran.",
    (*RUN_TESTS.arguments, ONLY, BASE),
    run_and_diagnose,
    fit_diagnosed_run,
    show_diagnosed_run,
    RUN_TESTS.annotations,
)
