"""Records a test's steps, and puts the questions to them."""

from __future__ import annotations

from forge_analysis.diagnosis.storage import StorageHistory
from forge_analysis.failures import Answers
from forge_analysis.questions.lines import LineWatcher
from forge_analysis.questions.variables import check_declared, nothing_wrote, writes_to
from forge_analysis.replay.recording import Recorder
from forge_test_mcp import ONE_INPUT, Report, Runner, Status, TestKind, TestResult


def ask(
    runner: Runner, report: Report, test: TestResult, at: str | None, variable: str | None
) -> Answers:
    runner.project.job.stage = "following the test's steps"
    recorder = Recorder(runner, report)
    watcher = LineWatcher(at, runner.project, recorder.artifacts) if at else None
    if variable:
        check_declared(variable, test.id, recorder)
    recording = next(recorder.record([test], ONE_INPUT), None)
    if not (recording and recording.trace and recording.trace.calls):
        why = recording.problem if recording and recording.problem else "forge recorded no steps"
        return Answers(note=f"The question has no answer: {why}.")
    history = StorageHistory(recorder.names(recording.trace, watcher))
    runs = watcher.runs(history) if watcher else []
    writes = writes_to(variable, history) if variable else []
    notes = [
        *(watcher.notes(runs) if watcher else ()),
        nothing_wrote(variable, history) if variable and not writes else "",
        "" if history.replay.is_whole else "The steps of its set-up are missing.",
    ]
    if test.status is Status.PASSED and test.kind in (TestKind.FUZZ, TestKind.INVARIANT):
        notes.append("This is one of its runs.")
    return Answers(runs, writes, " ".join(filter(None, notes)))
