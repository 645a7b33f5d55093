"""The module's `explain_failure`, with a diagnosis and, on request, a regression test."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import takewhile

from forge_analysis.changes import find_base
from forge_analysis.failures import (
    CODE_LINES,
    FEWEST_STORY_LINES,
    Answers,
    Findings,
    as_failure,
    cause_json,
    code_json,
    history_json,
    location_json,
    show_diagnosis,
    show_suspects,
    suspects_json,
    with_diagnosis,
)
from forge_analysis.long_runs.partial_results import WatchedRunner
from forge_analysis.run_tests import BASE
from forge_test_mcp import (
    EXPLAIN_FAILURE,
    MAX_BYTES,
    MIN_ENTRY_BYTES,
    Allowance,
    Argument,
    Cut,
    Explanation,
    Job,
    Json,
    Status,
    Style,
    StyledLines,
    Tool,
    Tracer,
    allowance_for,
    clipped,
    explanation_allowance,
    explanation_json,
    fit,
    inputs_of,
    json_size,
    our_bugs_as_warnings,
    run_named_test,
    show_explanation,
    show_list,
    warnings_of,
    without_empty,
)

FEWEST_TRACE_LINES, FEWEST_ANSWERS = 3, 2
EXPLANATION_CUTS = (
    Cut("whole_listings", 1),
    Cut("listings", 1),
    Cut("lines", FEWEST_TRACE_LINES),  # of the trace; the logs get half as many
    Cut("story_lines", FEWEST_STORY_LINES),
    Cut("code_lines", 0),
    Cut("answers", FEWEST_ANSWERS),
    Cut("regression_tests", 0),  # there is one, and it comes whole or not at all
    Cut("lines", 0),
    Cut("story_lines", 0),
)
REPLAY_WARNING_BYTES = 512  # the next call also warns that it replayed the input


@dataclass(frozen=True)
class DiagnosedExplanation(Explanation):
    findings: Findings = field(default_factory=Findings)
    regression_test: str = ""
    answers: Answers = field(default_factory=Answers)


def explain_and_diagnose(job: Job, args: Json) -> DiagnosedExplanation:
    from forge_analysis.diagnosis.regression import regression_test
    from forge_analysis.diagnosis.run import Diagnosis
    from forge_analysis.questions.ask import ask

    runner, report, explanation = run_named_test(WatchedRunner, job, args)
    base = find_base(runner.project, args["base"]) if args["base"] else None
    test, note, findings, pinned = explanation.test, explanation.note, Findings(), ""
    answers = Answers()
    if args["at"] or args["variable"]:
        answers = ask(runner, report, test, args["at"], args["variable"])
        note = f"{note} {answers.note}"
    if test in report.having(Status.FAILED):
        diagnosis = Diagnosis(Tracer(runner, report, patient=True), base)
        [test], findings = diagnosis.explain([test])
    if args["regression_test"] and inputs_of(test):
        with our_bugs_as_warnings(runner):
            pinned = regression_test(runner.project, test)
    elif args["regression_test"]:
        note = f"{note} There is no fuzz or invariant input to pin."
    explanation = replace(explanation, test=test, note=note, warnings=warnings_of(runner, report))
    return DiagnosedExplanation(
        **vars(explanation), findings=findings, regression_test=pinned, answers=answers
    )


def first_and_last(lines: Sequence[str], most: int) -> list[str]:
    if len(lines) <= most:
        return list(lines)
    return [
        *lines[: most // 2],
        f"… {len(lines) - most} more",
        *lines[len(lines) - (most + 1) // 2 :],
    ]


def answers_json(answers: Answers, allowance: Allowance) -> Json:
    return without_empty(
        lineValues=first_and_last(answers.line_values, allowance["answers"]),
        writes=first_and_last(answers.writes, allowance["answers"]),
    )


def diagnosed_explanation_json(
    explanation: DiagnosedExplanation, bytes_needed: int, allowance: Allowance
) -> Json:
    test, note, pinned = as_failure(explanation.test), explanation.note, explanation.regression_test
    if "[redacted:" in pinned:
        note, pinned = f"{note} There is no regression test: its input holds a secret.", ""
    elif pinned and not allowance["regression_tests"]:
        limit = f", and the most is {MAX_BYTES}" if bytes_needed > MAX_BYTES else ""
        note, pinned = f"{note} The regression test needs max_bytes {bytes_needed}{limit}.", ""
    plain = explanation_json(replace(explanation, note=note), allowance)
    head = {name: plain[name] for name in takewhile(lambda name: name != "reason", plain)}
    diagnosis = cause_json(test, allowance) | location_json(test, allowance)
    diagnosis |= history_json(test, allowance) | suspects_json(
        explanation.findings.suspects, allowance
    )
    code = code_json(explanation.findings.code, allowance)
    whole = without_empty(base=explanation.findings.base, regressionTest=pinned)
    answers = answers_json(explanation.answers, allowance)
    return head | clipped(answers | diagnosis, allowance) | plain | code | whole


def fit_diagnosed_explanation(explanation: DiagnosedExplanation, budget: int) -> Json:
    widest = with_diagnosis(
        allowance_for(MAX_BYTES, share=4, lines=FEWEST_TRACE_LINES, regression_tests=1),
        code_lines=0,
        story_lines=FEWEST_STORY_LINES,
        answers=FEWEST_ANSWERS,
    )
    needed = json_size(diagnosed_explanation_json(explanation, 0, widest)) + REPLAY_WARNING_BYTES
    allowance = with_diagnosis(
        explanation_allowance(explanation.test, budget),
        regression_tests=1,
        answers=budget // MIN_ENTRY_BYTES,
        story_lines=budget // MIN_ENTRY_BYTES,
        code_lines=min(2 * CODE_LINES, budget // MIN_ENTRY_BYTES),
    )
    render = partial(diagnosed_explanation_json, explanation, needed)
    return fit(render, allowance, EXPLANATION_CUTS, budget)


def show_suspects_and_test(result: Json) -> StyledLines:
    yield from show_list("on that line", result.get("lineValues", ()))
    yield from show_list("writes", result.get("writes", ()))
    yield from show_suspects(result)
    if text := result.get("regressionTest"):
        yield Style.PLAIN, text


REGRESSION_ARGUMENT = Argument(
    "regression_test", bool, "Return Solidity that pins the failing input", False
)
QUESTIONS = (
    Argument("at", str, "file:line; gives its values each time it ran", bounds=(1, 1000)),
    Argument("variable", str, "A state variable; gives each write to it"),
)
DIAGNOSING_EXPLAIN_FAILURE = Tool(
    EXPLAIN_FAILURE.name,
    EXPLAIN_FAILURE.command,
    "Run one test and explain it in depth. With at or variable it is a debugger, for a passing "
    "test too: use it instead of console.log.",
    (*EXPLAIN_FAILURE.arguments, *QUESTIONS, REGRESSION_ARGUMENT, BASE),
    explain_and_diagnose,
    fit_diagnosed_explanation,
    partial(show_explanation, diagnosis=show_diagnosis, more=show_suspects_and_test),
    EXPLAIN_FAILURE.annotations,
)
