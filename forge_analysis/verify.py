"""The tool `verify`: format, lint, build, tests, gas, integrity and review, in one call."""

from __future__ import annotations

import json
import re
import textwrap
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

from forge_analysis.build import build_with_places
from forge_analysis.changes import Base, find_base
from forge_analysis.filters import short_filters
from forge_analysis.gas_snapshot import StoredGas, in_percent, parse_snapshot, why_unreadable
from forge_analysis.git import git
from forge_analysis.lint_levels import DENIED_LEVELS
from forge_analysis.long_runs.partial_results import WatchedRunner
from forge_analysis.remarks import formats_of
from forge_analysis.run_tests import (
    DIAGNOSED_CUTS,
    DiagnosedRun,
    diagnosed_allowance,
    diagnosed_run_json,
    diagnosed_verdict,
    show_diagnosed_run,
    without_echoes,
)
from forge_test_mcp import (
    COMMON_ARGUMENTS,
    DEFAULT_BYTES,
    MALFORMED,
    MIN_ENTRY_BYTES,
    PROGRAM,
    RUNS_PROJECT_CODE,
    SHORTEN_EVERYTHING,
    STYLES,
    Allowance,
    Argument,
    Build,
    Caveat,
    Code,
    Cut,
    Job,
    Json,
    ProcessOutput,
    Project,
    Report,
    Status,
    StyledLines,
    TestKind,
    TestResult,
    Tool,
    ToolError,
    apply_cuts,
    build_folders,
    clipped,
    diagnostics_json,
    filter_flags,
    filters_for,
    fit,
    folders_up_to_git,
    from_root,
    grouped,
    join_first_few,
    parse_report,
    read_text,
    show_diagnostics,
    show_list,
    without_empty,
)


@dataclass(frozen=True)
class VerifyStep:
    """One step of `verify`."""

    step: str
    status: Status
    reason: str = ""
    lists: Mapping[str, Sequence[object]] = field(default_factory=dict)  # best first
    run: DiagnosedRun | None = None
    base: str = ""  # the commit that it compared with


def is_in_git(project: Project) -> bool:
    return any((folder / ".git").exists() for folder in folders_up_to_git(project.root))


def why_no_comparison(project: Project) -> tuple[Status, str] | None:
    if (head := git(project, "rev-parse", "--verify", "--quiet", "HEAD")).code == 0:
        return None
    if head.stderr and "not a git repository" not in head.stderr and is_in_git(project):
        return Status.REVIEW, f"git can't compare: {head.stderr}"
    return Status.SKIPPED, "git has no commit of this project"


def check_integrity(
    project: Project, commit: str, profile: str | None = None, report: Report | None = None
) -> VerifyStep:
    from forge_analysis.integrity.check import Integrity

    project.job.stage = "comparing the tests with git"
    integrity = Integrity(project, commit, profile and project.profile)
    rows = [vars(finding) for finding in integrity.findings(report)]
    status = Status.REVIEW if rows else Status.PASSED
    return VerifyStep("integrity", status, lists={"findings": rows}, base=commit)


def check_review(project: Project, commit: str, earlier: Sequence[VerifyStep]) -> VerifyStep:
    """It needs only code that compiles, so a red test or a change of gas never hides it."""
    if broken := [s.step for s in earlier if s.step in ("fmt", "build") and stops_the_rest(s)]:
        return VerifyStep("review", Status.SKIPPED, f"{broken[0]} failed")
    from forge_analysis.review.run import review_change

    try:
        review = review_change(project, commit)
    except ToolError as error:
        return VerifyStep("review", Status.REVIEW, reason_for(error))
    lists: dict[str, Sequence[object]] = {
        "findings": review.rows,
        "notChecked": review.not_checked,
        "accepted": review.accepted,
    }
    return VerifyStep("review", review.status, lists=lists, base=commit)


def parse_lint(output: ProcessOutput, root: Path) -> list[Json]:
    """Read `forge lint --json`, warnings first. Before 1.8 it prints on stderr."""
    findings = []
    for line in f"{output.stdout}\n{output.stderr}".split("\n"):
        with suppress(*MALFORMED):
            said = json.loads(line)
            span = said["spans"][0]
            file = from_root(span["file_name"], root)
            rule = said["code"]["code"]
            findings.append(
                {"file": file, "line": span["line_start"], "rule": rule, "level": said["level"]}
            )
    return sorted(findings, key=lambda each: (each["level"] == "note", each["file"], each["line"]))


FAIL_A_STEP = (Code.NO_TESTS_RAN, Code.COMPILE_FAILED, Code.FORGE_FAILED)  # others end the call
NEED_REVIEW = (Caveat.FILTERED, Caveat.VACUOUS, Caveat.SOURCE_CHANGED)


def reason_for(error: ToolError) -> str:
    """Raises an error that ends the whole call."""
    if (problem := error.problem).code not in FAIL_A_STEP:
        raise error
    return f"{problem.code}: {problem.message} {problem.stderr}".strip()


def stops_the_rest(step: VerifyStep) -> bool:
    """Code that is only badly formatted is still worth testing."""
    return step.status is Status.FAILED and not step.lists.get("files")


def verify(
    job: Job, args: Json, base_for: Callable[[Project, str | None], Base] = find_base
) -> list[VerifyStep]:
    project = Project(job, args["profile"])
    if args["base"] in (None, "HEAD") and (why := why_no_comparison(project)):
        steps = Verification(project, None).steps(args["keep_going"])
        return [*steps, VerifyStep("integrity", *why), VerifyStep("review", *why)]
    base = base_for(project, args["base"])  # a bad one should cost no run
    verification = Verification(project, base)
    steps = verification.steps(args["keep_going"])
    integrity = check_integrity(project, base.commit, args["profile"], verification.report)
    return [*steps, integrity, check_review(project, base.commit, steps)]


class Verification:
    """The steps of `verify` that run forge, around one build and one run of the tests."""

    def __init__(self, project: Project, base: Base | None) -> None:
        self.project, self.base = project, base
        self.runner = WatchedRunner(project, {})
        self.report: Report | None = None

    def steps(self, keep_going: bool) -> list[VerifyStep]:
        steps: list[VerifyStep] = []
        for check in (self.fmt, self.lint, self.build, self.test, self.snapshot):
            name = check.__name__
            if not keep_going and (failed := next(filter(stops_the_rest, steps), None)):
                steps.append(VerifyStep(name, Status.SKIPPED, f"{failed.step} failed"))
                continue
            try:
                steps.append(check())
            except ToolError as error:
                steps.append(VerifyStep(name, Status.FAILED, reason_for(error)))
        return steps

    @cached_property
    def built(self) -> Build:
        return build_with_places(self.project, force=False)

    def fmt(self) -> VerifyStep:
        self.project.job.stage = "checking the format"
        output = self.project.forge("fmt", "--check")
        files = re.findall(r"(?m)^Diff in (.+):\r?$", output.stdout)
        files = sorted(from_root(file, self.project.root) for file in files)
        if output.code == 0:
            return VerifyStep("fmt", Status.PASSED)
        reason = "run `forge fmt`" if files else output.stderr
        if broken := re.search(r"(?m)^error: (.*)\n *(?:-->|╭▸) (.+?:\d+):\d+", output.stderr):
            reason = f"{from_root(broken[2], self.project.root)} doesn't parse: {broken[1]}"
            files = []
        return VerifyStep("fmt", Status.FAILED, reason, {"files": files})

    def lint(self) -> VerifyStep:
        if self.built.errors:
            return VerifyStep("lint", Status.SKIPPED, "the project doesn't compile")
        self.project.job.stage = "linting"
        # Lint compiles ABIs alone, and would put them in the place of the project's artifacts.
        apart = build_folders(self.project.path("cache_path") / PROGRAM / "lint")
        output = self.project.forge("lint", "--json", variables=apart)
        findings = parse_lint(output, self.project.root)
        levels = DENIED_LEVELS[self.project.deny]
        if denied := [each for each in findings if each["level"] in levels]:
            return VerifyStep(
                "lint", Status.FAILED, "the config denies these", {"findings": denied}
            )
        if output.code:
            return VerifyStep(
                "lint",
                Status.SKIPPED,
                f"forge can't lint this: {output.stderr.rpartition('Error: ')[2].strip()}",
            )
        return VerifyStep("lint", Status.PASSED, lists={"findings": findings})

    def build(self) -> VerifyStep:
        built = self.built
        shown = built.errors or (built.warnings if built.status is Status.FAILED else ())
        return VerifyStep("build", built.status, built.note, {"errors": diagnostics_json(shown)})

    def test(self) -> VerifyStep:
        if self.built.status is Status.FAILED:
            return VerifyStep("test", Status.SKIPPED, "build failed")
        self.report = self.runner.run()
        run = diagnosed_verdict(self.runner, self.report, whole=True, base=self.base)
        doubted = run.not_run or any(code in NEED_REVIEW for code, _ in run.warnings)
        status = Status.FAILED if run.failures else Status.REVIEW if doubted else Status.PASSED
        return VerifyStep("test", status, run=replace(run, base=""))  # the result says it once

    def snapshot(self) -> VerifyStep:
        if not (self.project.root / ".gas-snapshot").is_file():
            return VerifyStep("snapshot", Status.SKIPPED, "there is no .gas-snapshot")
        if not self.report or not (tests := self.report.having(Status.PASSED)):
            return VerifyStep("snapshot", Status.SKIPPED, "no test passed")
        text = read_text(self.project.root / ".gas-snapshot")
        stored, namesakes = parse_snapshot(text), Counter(str(test.id) for test in tests)

        def entries(test: TestResult) -> list[StoredGas]:
            """Of two lines for one test, forge reads the last."""
            return stored[str(test.id)][-namesakes[str(test.id)] :]

        def differs(test: TestResult) -> bool:
            return all(test.gas != entry.gas for entry in entries(test))

        # Only a test that may depend on the seed needs the fixed one of `forge snapshot`.
        known = [test for test in tests if str(test.id) in stored]
        again = [test for test in known if test.kind is TestKind.FUZZ or differs(test)]
        rerun = [
            result
            for group in grouped(again, lambda test: self.runs_behind(test, entries(test)[0]))
            for result in self.with_the_fixed_seed(group, entries(group[0])[0])
        ]
        if failed := [f"{t.id}: {t.reason}" for t in rerun if t.status is Status.FAILED]:
            return VerifyStep(
                "snapshot", Status.FAILED, "tests fail on its fixed seed", {"failures": failed}
            )
        changes = [(str(t.id), entries(t)[0].gas, t.gas) for t in rerun if differs(t)]
        changes.sort(key=lambda change: -abs(change[2] - change[1]))
        missing = [str(test.id) for test in tests if str(test.id) not in stored]
        if not changes and (fault := why_unreadable(text)):
            return VerifyStep("snapshot", Status.FAILED, f"{fault}: run `forge snapshot`")
        ran = {str(each) for test in self.report.tests for each in test.ids}
        if not changes and missing and (gone := [name for name in stored if name not in ran]):
            reason = f"{join_first_few(gone)} no longer ran, so a renamed test's gas went unchecked"
            reason += ": run `forge snapshot`"
            return VerifyStep("snapshot", Status.REVIEW, reason, {"missing": missing})
        if not changes:
            reason = "to add the new tests, run `forge snapshot`" if missing else ""
            return VerifyStep("snapshot", Status.PASSED, reason, {"missing": missing})
        rows = [
            {"test": test, "before": str(was), "after": str(now), "change": in_percent(was, now)}
            for test, was, now in changes
        ]
        reason = "if these are intended, run `forge snapshot`"
        return VerifyStep("snapshot", Status.FAILED, reason, {"changes": rows, "missing": missing})

    def runs_behind(self, test: TestResult, entry: StoredGas) -> int:
        """The fuzz runs that gave an entry, which may be another profile's.

        A stored failure that passes now counts as one more run.
        """
        is_this_profile = entry.runs in (0, self.runner.runs + 1) or test.kind is not TestKind.FUZZ
        return self.runner.runs if is_this_profile else entry.runs

    def with_the_fixed_seed(
        self, tests: Sequence[TestResult], entry: StoredGas
    ) -> list[TestResult]:
        self.project.job.stage = "measuring gas"
        wanted = [test.id for test in tests]
        output = self.runner.forge_test(
            2,
            "--json",
            f"--snap={self.project.scratch / 'gas'}",
            *filter_flags(short_filters(filters_for(wanted))),
            command="snapshot",
            variables={"FOUNDRY_FUZZ_RUNS": str(self.runs_behind(tests[0], entry))},
        )
        return [test for test in parse_report(output, self.project.root).tests if test.id in wanted]


GREEN_BYTES = 800


def overall_status(steps: Sequence[VerifyStep]) -> Status:
    statuses = {step.status for step in steps}
    return next(
        (each for each in (Status.FAILED, Status.REVIEW) if each in statuses), Status.PASSED
    )


VERIFY_CUTS = (
    Cut("entries", 5),  # in each list of a step other than review
    Cut("review_entries", 5),
    *DIAGNOSED_CUTS,
    Cut("entries", 1),
    Cut("review_entries", 1),
    *SHORTEN_EVERYTHING,
    Cut("detailed_runs", 0),  # there is one; without details, the test step has only its counts
    Cut("entries", 0),
    Cut("review_entries", 0),
)


def step_json(step: VerifyStep, budget: int, allowance: Allowance) -> Json:
    entry: Json = {"step": step.step, "status": step.status, **without_empty(reason=step.reason)}
    for name, items in step.lists.items():
        shown = items[: allowance["review_entries" if step.step == "review" else "entries"]]
        entry |= without_empty(**{name: shown, f"{name}Omitted": len(items) - len(shown)})
    if step.run and allowance["detailed_runs"]:
        details = without_empty(**diagnosed_run_json(step.run, budget, allowance))
        return entry | details | {"status": step.status}
    return clipped(entry | without_empty(summary=step.run and step.run.summary), allowance)


def steps_json(steps: Sequence[VerifyStep], budget: int, allowance: Allowance) -> Json:
    entries = [step_json(step, budget, allowance) for step in steps]
    base = next((step.base for step in steps if step.base), "")
    return {"status": overall_status(steps), **without_empty(base=base), "steps": entries}


def fit_steps(steps: Sequence[VerifyStep], budget: int) -> Json:
    render = partial(steps_json, steps, budget)
    run = next((step.run for step in steps if step.run), None)
    longest = max((len(items) for step in steps for items in step.lists.values()), default=0)
    entries = min(longest, budget // MIN_ENTRY_BYTES)
    allowance = diagnosed_allowance(run, budget).but(
        entries=entries, review_entries=entries, detailed_runs=1
    )
    if overall_status(steps) is Status.PASSED and budget <= DEFAULT_BYTES:  # lint's advice can wait
        allowance = apply_cuts(render, allowance, [Cut("entries", 0)], GREEN_BYTES - 1)
    return fit(render, without_echoes(render, run, allowance, budget), VERIFY_CUTS, budget)


def show_steps(result: Json) -> StyledLines:
    rows = {
        "lint": "{file}:{line}: {level}: {rule}",
        "snapshot": "{test}: {before} → {after} ({change})",
        "integrity": "{at}: {kind}\n      - {before}\n      + {after}",
        "review": "{at}: {kind} in {contract}\n      {message}\n      {remedy}",
    }
    for step in result["steps"]:
        yield (
            STYLES[step["status"]],
            f"{step['status']:8}{step['step']:10}{step.get('reason', '')}".rstrip(),
        )
        if "forge" in step:
            empty: Json = {"failures": [], "notRun": [], "truncated": None}
            yield from (
                (style, textwrap.indent(text, "  "))
                for style, text in show_diagnosed_run(empty | step)
            )
        elif "errors" in step:
            yield from show_diagnostics(step["errors"])
        if step["step"] == "test":
            continue
        for name in (
            "files",
            "findings",
            "notChecked",
            "accepted",
            "changes",
            "missing",
            "failures",
        ):
            items = [
                re.sub(r"\n +[-+] (?=\n|$)", "", rows[step["step"]].format(**e))  # no empty side
                if isinstance(e, dict)
                else e
                for e in step.get(name, ())
            ]
            yield from show_list(name, items, step.get(f"{name}Omitted", 0))
    since = f" (compared with {result['base'][:10]})" if "base" in result else ""
    yield STYLES[result["status"]], result["status"].upper() + since


VERIFY = Tool(
    "verify",
    "verify",
    "The whole check, before you call work done: fmt, lint, build, tests, gas snapshot, "
    "whether any test got weaker since base, and review. Show status `review` to the user.",
    (
        Argument("base", str, "Git ref; the default branch if absent"),
        Argument("keep_going", bool, "Go on after a failed step", False),
        *COMMON_ARGUMENTS,
    ),
    verify,
    fit_steps,
    show_steps,
    RUNS_PROJECT_CODE,
    formats_of("verify"),
)
