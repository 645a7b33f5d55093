"""Explains a script that reverts. forge records no steps for a script, so it runs as a test."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from forge_analysis.diagnosis.run import Diagnosis
from forge_analysis.failures import Failure, Findings
from forge_analysis.replay.stand_ins import StandIns
from forge_analysis.simulate.dry_run import DryRun
from forge_analysis.simulate.request import Request
from forge_test_mcp import (
    ADDRESS_SHAPE,
    RUN_LIMITS,
    Project,
    Runner,
    Status,
    TestId,
    TestKind,
    ToolError,
    Trace,
    Tracer,
    map_text,
    parse_report,
)


def without_the_stand_in(trace: Trace, contract: str) -> Trace:
    """The stand-in's test only passes the call on to the script's code."""
    if not trace.lines[1:]:
        return Trace()
    root, *inner = (replace(each, depth=each.depth - 1) for each in trace.lines[1:])
    call = root.text.partition("::")[2].replace(" [delegatecall]", "")
    lines = [replace(root, text=f"{contract}::{call}"), *inner]
    return replace(trace, lines=lines, length=trace.length - 1)


def explain(
    project: Project, request: Request, dry: DryRun, names: Mapping[str, str]
) -> tuple[Failure, Findings]:
    """If it fails in another way as a test, the failure has only forge's reason."""
    sig = request.sig if "(" in request.sig else f"{request.sig}()"
    script = TestId(request.file, request.contract, dry.failed_in or sig)
    plain = Failure(script, Status.FAILED, TestKind.SCRIPT, dry.failure, dry.logs, len(dry.logs))
    runner = Runner(project, {})
    folder, build = request.file.rpartition("/")[0] or ".", runner.build_copy
    build.cache["paths"]["tests"] = build.variables["FOUNDRY_TEST"] = folder
    project.config["test"] = folder
    build.variables |= {"FOUNDRY_SENDER": request.sender} if request.sender else {}
    project.config["sender"] = request.sender or project.config["sender"]
    stand_ins, calldata = StandIns(build), bytes.fromhex(dry.calldata[2:])
    stand_in = stand_ins.add(script) if dry.failed_in else stand_ins.add_script(script, calldata)
    if not stand_in:
        return plain, Findings()
    try:
        report = parse_report(
            runner.rerun([stand_in], 2, "--json", limits=RUN_LIMITS), project.root
        )
    except ToolError:
        project.job.check()
        return plain, Findings()
    failed = report.having(Status.FAILED)
    if not failed or failed[0].reason.partition("(")[0] not in dry.failure:
        return plain, Findings()
    if dry.failed_in:  # the diagnosis knows how to follow those of a test
        failed = [replace(failed[0], id=script, kind=TestKind.SETUP)]
    [failure], findings = Diagnosis(Tracer(runner, report, patient=True), None).explain(failed)

    def as_the_script(text: str) -> str:
        text = text.replace(stand_in.contract, script.contract)
        text = ADDRESS_SHAPE.sub(lambda found: names.get(found[0].lower(), found[0]), text)
        return text.replace(stand_in.signature, script.signature)

    if not dry.failed_in:
        failure = replace(failure, trace=without_the_stand_in(failure.trace, script.contract))
    return replace(map_text(failure, as_the_script), id=script, kind=TestKind.SCRIPT), findings
