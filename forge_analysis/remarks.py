"""The flag `--format`: what a pull request is told of a result of verify, review or mutate."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial

from forge_analysis.github import (
    Level,
    Remark,
    Summary,
    as_markdown,
    for_actions,
    from_the_top,
    project_folder,
)
from forge_test_mcp import Formatter, Job, Json, Status, paint, show_problem

LEVELS = {Status.FAILED: Level.ERROR, Status.REVIEW: Level.WARNING}


def lines(*texts: str | None) -> str:
    return "\n".join(filter(None, texts))


def labelled(entry: Json, **labels: str) -> list[str]:
    return [f"{label}: {entry[name]}" for name, label in labels.items() if entry.get(name)]


def each_of(entry: Json, name: str, level: Level, title: str) -> Iterator[Remark]:
    return (Remark(level, title, text) for text in entry.get(name, ()))


def cut_lists(entry: Json) -> Iterator[Remark]:
    counts = entry | (entry.get("truncated") or {})
    for name, count in counts.items():
        if name.endswith("Omitted") and count:
            text = f"{count} more of `{name.removesuffix('Omitted')}` didn't fit --max-bytes."
            yield Remark(Level.NOTICE, "not shown", text)


def compiler_remarks(diagnostics: Iterable[Json]) -> Iterator[Remark]:
    for each in diagnostics:
        at = ":".join(str(each[name]) for name in ("file", "line") if name in each)
        yield Remark(Level.ERROR, f"compiler {each['severity']}", each.get("message", ""), at)


def error_remarks(result: Json) -> Iterator[Remark]:
    error = result["error"]
    yield from compiler_remarks(error.get("compilerErrors", ()))
    the_rest = show_problem({"error": error | {"compilerErrors": ()}})
    yield Remark(Level.ERROR, error["code"], paint(the_rest, colour=False))
    yield from cut_lists(error)


def run_remarks(run: Json) -> Iterator[Remark]:
    for failure in run.get("failures", ()):
        text = lines(
            f"{failure['test']}: {failure['reason']}",
            failure.get("cause"),
            *labelled(failure.get("counterexample", {}), args="counterexample", seed="seed"),
            *labelled(failure.get("sameCause", {}), count="more tests with this cause"),
        )
        yield Remark(Level.ERROR, "test failed", text, failure.get("at", failure["file"]))
    cut = run.get("truncated") or {}
    if others := labelled(cut, notListed="not listed") + cut.get("namesOnly", []):
        yield Remark(Level.ERROR, "more tests failed", lines(*others))
    for suspect in run.get("suspects", ()):
        yield Remark(Level.NOTICE, "has a part in the failure", suspect["why"], suspect["at"])
    yield from each_of(run, "notRun", Level.WARNING, "not run")
    for warning in run.get("warnings", ()):
        yield Remark(Level.WARNING, warning["code"], warning["message"])


def review_remarks(review: Json) -> Iterator[Remark]:
    for each in review.get("findings", ()):
        title = f"{each['kind']} in {each['contract']}"
        yield Remark(Level.WARNING, title, lines(each["message"], each["remedy"]), each["at"])
    yield from each_of(review, "notChecked", Level.WARNING, "not checked")
    yield from each_of(review, "accepted", Level.NOTICE, "accepted by a comment")
    yield from each_of(review, "removed", Level.NOTICE, "removed, and so not compared")
    if note := review.get("note"):
        yield Remark(Level.NOTICE, "review", note)


def mutate_remarks(result: Json) -> Iterator[Remark]:
    for each in result["survivors"]:
        now, other = each["original"] or "(nothing)", each["mutant"] or "(nothing)"
        if each.get("undoes"):
            title, code = "an edit that no test notices", (f"was: {other}", f"now: {now}")
        else:
            title, code = "a bug that no test notices", (f"code: {now}", f"mutant: {other}")
        text = lines(each["why"], *code, *each.get("differs", ()))
        yield Remark(Level.WARNING, title, text, each["at"])
    yield from run_remarks(result)
    yield from each_of(result, "sourcesLeftOut", Level.WARNING, "not mutated")
    yield from each_of(result, "testsLeftOut", Level.NOTICE, "test left out")
    if note := result.get("note"):
        yield Remark(Level.NOTICE, "mutate", note)


def step_remarks(step: Json, level: Level) -> Iterator[Remark]:
    """Of a step that failed or needs review."""
    name, reason, findings = step["step"], step.get("reason", ""), step.get("findings", ())
    yield from compiler_remarks(step.get("errors", ()))
    yield from (Remark(level, name, reason, file) for file in step.get("files", ()))
    if name == "test":
        yield from run_remarks(step)
    elif name == "review":
        yield from review_remarks(step)
    elif name == "lint":
        yield from (Remark(level, name, f["rule"], f"{f['file']}:{f['line']}") for f in findings)
    elif name == "integrity":
        for each in findings:
            text = lines("A check may have got weaker.", *labelled(each, before="was", after="now"))
            yield Remark(level, each["kind"], text, each["at"])
    elif name == "snapshot":
        # One remark for all: GitHub shows only a few annotations, and gas must not crowd them.
        row = "{test}: {before} → {after} ({change})"
        changes = [row.format(**each) for each in step.get("changes", ())]
        yield Remark(level, name, lines(reason, *changes, *step.get("failures", ())))
        return
    if reason and "files" not in step:
        yield Remark(level, name, reason)


def verify_remarks(result: Json) -> Iterator[Remark]:
    for step in reversed(result["steps"]):  # what `review` found comes before a test's warnings
        if level := LEVELS.get(step["status"]):
            yield from step_remarks(step, level)
            yield from cut_lists(step)
        elif step["step"] == "review":
            yield from review_remarks(step)
            yield from cut_lists(step)


def facts_of(result: Json) -> Iterator[str]:
    if "base" in result:
        yield f"Compared with {result['base']}."
    if "steps" in result:
        yield ", ".join(f"{step['step']}: {step['status']}" for step in result["steps"])
    if "survivors" in result:
        counts = "{killed} killed, {survived} survived, {unreached} unreached, {notRun} not run"
        yield f"Mutants: {counts.format(**result['summary'])}."


REMARKS = {"verify": verify_remarks, "review": review_remarks, "mutate": mutate_remarks}


def formatted(render: Callable[[Summary], str], command: str, result: Json, job: Job) -> str:
    found = error_remarks(result) if "error" in result else REMARKS[command](result)
    folder = project_folder(job)
    remarks = [from_the_top(each, folder) for each in (*found, *cut_lists(result))]
    remarks.sort(key=lambda remark: list(Level).index(remark.level))
    verdict = f"{command}: {result.get('status', 'error')}"
    return render(Summary(verdict, list(facts_of(result)), remarks))


def formats_of(command: str) -> dict[str, Formatter]:
    renderers = {"github": for_actions, "markdown": as_markdown}
    return {name: partial(formatted, render, command) for name, render in renderers.items()}
