"""A reply never exceeds max_bytes, and accounts for all that it leaves out."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

import forge_test_mcp as server
from forge_analysis.explain_failure import DiagnosedExplanation, fit_diagnosed_explanation
from forge_analysis.failures import (
    Answers,
    Excerpt,
    Failure,
    Findings,
    Listing,
    Location,
    StoryLine,
    Suspect,
)
from forge_analysis.mutate import answer as mutate
from forge_analysis.run_tests import DiagnosedRun, fit_diagnosed_run
from forge_analysis.simulate import answer as simulate
from forge_analysis.verify import VerifyStep, fit_steps

FORGE = server.Toolchain("1.9.0", "forge 1.9.0 is outside the tested range >=1.4,<1.9.")
FFI = server.Ffi.DISABLED_BY_SERVER


def repeated(elements, most):
    """Long lists and texts that cost little to generate."""
    return st.builds(lambda items, times: items * times, elements, st.integers(1, most))


def lists(elements, most=20):
    return repeated(st.lists(elements, max_size=3), most)


budgets = st.integers(2048, 4096) | st.integers(2048, 65536)
texts = st.text('a"\\\x01é日🙂', max_size=8) | repeated(st.text('a"\x01🙂', max_size=4), 2000)
inputs = st.builds(server.FuzzedCall, texts, texts, texts, *[st.none() | texts] * 5)
traces = lists(st.tuples(st.integers(0, 30), texts, st.integers(0, 3))).map(
    lambda rows: server.Trace(
        [server.TraceLine(depth, text, i, away) for i, (depth, text, away) in enumerate(rows)],
        len(rows),
    )
)
excerpts = st.builds(Excerpt, texts, st.lists(texts, max_size=7))
locations = st.builds(Location, excerpts, st.none() | excerpts, lists(texts), st.just(()))
suspects = st.lists(st.builds(Suspect, texts, texts, texts), max_size=5)
failures = st.builds(
    lambda logs, **fields: Failure(logs=logs, log_count=len(logs), **fields),
    logs=lists(texts),
    id=st.builds(server.TestId, texts, texts, texts),
    status=st.just(server.Status.FAILED),
    kind=st.sampled_from(server.TestKind),
    reason=texts,
    counterexample=st.none() | inputs,
    sequence=lists(inputs),
    failed_in=st.none() | texts,
    other_failures=lists(texts),
    trace=traces,
    location=st.none() | locations,
    same_cause=lists(texts),
    cause=texts,
    values=lists(st.tuples(texts, texts)),
    state=lists(texts),
    story=lists(st.builds(StoryLine, texts, st.booleans(), st.integers(1, 10**6))),
)
listings = st.builds(
    lambda at, lines, focus: Listing(at, lines, focus, range(0, len(lines), 2)),
    *(texts, lists(texts, 40), st.integers(0, 99)),
)
code = st.lists(listings, max_size=8)
warnings = st.dictionaries(st.sampled_from(server.Caveat), texts).map(lambda d: list(d.items()))
diagnostics = lists(
    st.builds(server.Diagnostic, texts, *[st.integers(1, 10**6)] * 2, *[texts] * 5), 100
)


def run_of(failures, not_run=(), warnings=(), writable=(), suspects=(), code=()):
    summary = {"suites": 10**4, "passed": 10**6, "failed": len(failures), "skipped": 10**4}
    runs = (10**6, 10**5)
    findings = Findings(suspects, code, echoes=len(failures) // 2)
    return DiagnosedRun(
        FORGE, FFI, summary, *runs, not_run, failures, warnings, writable, findings=findings
    )


def within(budget, result):
    text = server.encode(result)
    assert len(text.encode()) <= budget
    return json.loads(text)


@settings(max_examples=40)  # one with hundreds of failures takes seconds
@given(
    st.builds(run_of, lists(failures, 300), lists(texts), warnings, lists(texts), suspects, code),
    budgets,
)
def test_run_tests(run, budget):
    within(budget, server.fit_run(run, budget))
    result = within(budget, fit_diagnosed_run(run, budget))
    shown, cut = result["failures"], result["truncated"] or {"namesOnly": [], "notListed": 0}
    merged = sum(entry.get("sameCause", {"count": 0})["count"] for entry in shown)
    failed = sum(1 + len(test.same_cause) for test in run.failures)
    assert len(shown) + merged + len(cut["namesOnly"]) + cut["notListed"] == failed
    assert bool(shown) == bool(run.failures) == (result["status"] == "failed")
    assert len(result.get("warnings", ())) == len(run.warnings)
    if result["truncated"]:
        assert cut["shownInFull"] + cut["shownWithoutTraceOrLogs"] == len(shown)
    for entry, test in zip(shown, run.failures, strict=False):
        calls = entry.get("sequence", {"calls": []})
        assert len(calls["calls"]) + calls.get("earlierCallsOmitted", 0) == len(test.sequence)
        if not result["truncated"]:
            assert len(entry.get("logs", ())) + entry.get("logsOmitted", 0) == test.log_count


@given(
    st.builds(
        DiagnosedExplanation,
        st.just(FORGE),
        st.just(FFI),
        failures,
        lists(texts),
        texts,
        texts,
        warnings,
        st.builds(Findings, suspects, code),
        texts,
        st.builds(Answers, lists(texts), lists(texts)),
    ),
    budgets,
)
def test_explain_failure(explanation, budget):
    within(budget, server.fit_explanation(explanation, budget))
    result = within(budget, fit_diagnosed_explanation(explanation, budget))
    assert len(result.get("logs", ())) + result.get("logsOmitted", 0) == explanation.test.log_count
    assert result.get("reproduce", explanation.reproduce) == explanation.reproduce
    assert result.get("regressionTest", explanation.regression_test) == explanation.regression_test


@given(diagnostics, diagnostics, texts, budgets)
def test_build(errors, warnings, note, budget):
    build = server.Build(FORGE, server.Status.FAILED, True, errors, warnings, note)
    result = within(budget, server.fit_build(build, budget))
    for name, found in (("errors", errors), ("warnings", warnings)):
        assert len(result[name]) + (result["truncated"] or {}).get(f"{name}Omitted", 0) == len(
            found
        )
    assert bool(result["errors"]) == bool(errors)


partial_runs = st.builds(
    server.PartialRun, st.just({"passed": 10**6}), lists(failures, 100), lists(texts), lists(texts)
)


@given(partial_runs, texts, budgets)
def test_results_before_the_end(run, text, budget):
    problem = server.Problem(server.Code.TIMEOUT, text, text, partial=run)
    timed_out = within(budget, server.fit_problem(problem, budget))["error"]["partial"]
    running = within(budget, server.fit_running(server.StillRunning(text, 10**5, run), budget))
    for result in (timed_out, running):
        assert len(result.get("failures", ())) + result.get("failuresOmitted", 0) == len(
            run.failures
        )


@given(st.sampled_from(server.Code), texts, texts, texts, diagnostics, budgets)
def test_errors(code, message, hint, stderr, errors, budget):
    problem = server.Problem(code, message, hint, 255, "SIGSEGV", stderr, errors)
    error = within(budget, server.fit_problem(problem, budget))["error"]
    assert error["code"] == code
    assert len(error.get("compilerErrors", ())) + error.get("compilerErrorsOmitted", 0) == len(
        errors
    )


runs = st.builds(run_of, lists(failures), lists(texts), warnings, lists(texts), suspects, code)
rows = lists(st.fixed_dictionaries(dict.fromkeys(["kind", "at", "before", "after"], texts)), 100)


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.sampled_from(server.Status), texts, rows), min_size=5, max_size=5),
    runs,
    budgets,
)
def test_verify(others, run, budget):
    steps = [
        VerifyStep("integrity", status, why, {"findings": items}) for status, why, items in others
    ]
    steps.append(
        VerifyStep("test", server.Status.FAILED if run.failures else server.Status.PASSED, run=run)
    )
    result = within(budget, fit_steps(steps, budget))
    for entry, step in zip(result["steps"], steps, strict=True):
        assert entry["status"] == step.status
        listed = len(entry.get("findings", ())) + entry.get("findingsOmitted", 0)
        assert listed == len(step.lists.get("findings", ()))


@given(runs, lists(st.tuples(texts, lists(texts)), 100), texts, budgets)
def test_coverage(run, files, note, budget):
    counts = dict.fromkeys(server.LCOV_COUNTS, (10**5, 10**6))
    totals = {name: {"covered": 10**5, "total": 10**6} for name in counts}
    gaps = [server.FileCoverage(name, counts, items, range(99), items) for name, items in files]
    result = within(budget, server.fit_coverage(server.Coverage(run, totals, gaps, note), budget))
    assert len(result["files"]) + (result["truncated"] or {}).get("filesOmitted", 0) == len(files)


def test_traces_and_logs_go_before_whole_failures():
    def failure(number):
        test = server.TestId("test/A.t.sol", "A", f"test_{number}()")
        return server.TestResult(
            test, server.Status.FAILED, server.TestKind.UNIT, "x", ["a" * 200], 1
        )

    few = server.fit_run(run_of([failure(number) for number in range(12)]), 2048)
    assert len(few["failures"]) == 12
    assert 0 < few["truncated"]["shownInFull"] < 12
    many = server.fit_run(run_of([failure(number) for number in range(500)]), 2048)
    assert many["truncated"]["shownInFull"] == 0
    assert many["truncated"]["namesOnly"] and many["truncated"]["notListed"]


survivors = st.builds(mutate.Survivor, *[texts] * 4, st.booleans(), st.booleans(), lists(texts))


@settings(max_examples=30)
@given(lists(st.lists(survivors, min_size=1, max_size=3)), lists(texts), texts, budgets)
def test_mutate(lines, not_run, note, budget):
    summary = dict.fromkeys(("mutants", "killed", "survived", "unreached", "notRun"), 10**4)
    answer = mutate.Answer(
        FORGE, FFI, summary, lines, not_run, not_run, not_run, note, base="f" * 40
    )
    result = within(budget, mutate.fit_answer(answer, budget))
    omitted = (result["truncated"] or {}).get("survivorsOmitted", 0)
    assert len(result["survivors"]) + omitted == sum(map(len, lines))
    assert bool(result["survivors"]) == bool(lines)


amounts = st.integers(0, 2**256)
names = repeated(st.text('a"\x01🙂', max_size=4), 30)
steps = st.builds(simulate.Step, names, names, texts, amounts, amounts, lists(names), names)
roles = lists(st.tuples(names, lists(names, 3)), 3)
owners = st.lists(st.tuples(st.sampled_from(["owner", "admin"]), names), max_size=2)


@settings(max_examples=40)
@given(
    st.builds(
        simulate.Answer,
        *(st.just(FORGE), texts, st.just({"id": 1}), lists(steps)),
        lists(st.builds(simulate.Deployed, names, names, st.booleans(), owners, roles)),
        lists(st.builds(simulate.Finding, names, st.lists(names, min_size=1), texts, names)),
        st.none() | failures,
        variables=lists(texts),
        notes=st.lists(texts, max_size=6),
        command=texts,
    ),
    budgets,
)
def test_simulate(answer, budget):
    result = within(budget, simulate.fit_answer(answer, budget))
    cut = result["truncated"] or {}
    shown = {
        name: sum(e.get("count", 1) for e in result[name])
        for name in ("transactions", "contracts", "findings")
    }
    assert shown["transactions"] == len(answer.steps)
    assert shown["contracts"] + cut.get("contractsOmitted", 0) == len(answer.contracts)
    assert shown["findings"] + cut.get("findingsOmitted", 0) == len(answer.findings)
    assert result.get("command", answer.command) == answer.command
