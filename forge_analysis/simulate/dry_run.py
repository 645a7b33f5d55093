"""Runs `forge script` without `--broadcast`, and reads what it left."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from forge_analysis.replay.cheats import Cheatcode
from forge_analysis.replay.steps import VM_ADDRESS
from forge_analysis.simulate.endpoints import refusal
from forge_analysis.simulate.request import Request, invalid
from forge_analysis.simulate.variables import FORGES_OWN
from forge_analysis.solidity.compile_errors import with_files
from forge_test_mcp import (
    Code,
    Json,
    ProcessLimits,
    ProcessOutput,
    Project,
    ToolError,
    expecting_a_report,
    forge_error,
    heal_cache,
    json_lines,
    read_json,
)

# We run the transactions ourselves, to see the state after them.
FLAGS = ("--json", "--skip-simulation", "--non-interactive", "--disable-code-size-limit")
MISSING_VARIABLE = re.compile(r'environment variable "([^"]+)" not found')
CONSTRUCTOR_REVERTED = re.compile(r"Failed to deploy script:\s+execution reverted: (.*) \(gas: ")
BAD_CALL = re.compile(
    "not implemented in your script|not found in the ABI|encode length|parser error"
    "|Multiple functions"
)


@dataclass(frozen=True)
class DryRun:
    transactions: Sequence[Json] = ()  # as in JSON-RPC
    failure: str = ""
    failed_in: str = ""  # `constructor()` or `setUp()`, if it never got to its function
    calldata: str = ""  # of the script's function
    labels: Mapping[str, str] = field(default_factory=dict)
    variables: Sequence[str] = ()  # that it read
    methods: Sequence[str] = ()  # that it gave to `vm.rpc`
    endpoints: Sequence[str] = ()
    logs: Sequence[str] = ()


def cheatcodes_in(report: Json) -> Iterator[Cheatcode]:
    for call in (node["trace"] for _, trace in report["traces"] for node in trace["arena"]):
        signature = ((call.get("decoded") or {}).get("call_data") or {}).get("signature")
        if call["address"].lower() == VM_ADDRESS.lower() and signature:
            name, _, types = signature[:-1].partition("(")
            yield Cheatcode(name, types.split(","), bytes.fromhex(call["data"][10:]))


def text_argument(cheatcode: Cheatcode, index: int) -> str:
    start = cheatcode.word(index) + 32
    return cheatcode.data[start:][: cheatcode.word(start // 32 - 1)].decode(errors="replace")


def error_of(output: ProcessOutput, project: Project, request: Request) -> ToolError:
    said = output.stderr.rpartition("Error: ")[2].strip()
    if BAD_CALL.search(said):
        hint = "Give sig with its types, as in run(address,bool), and one entry of args for each."
        return invalid(f"sig or args don't fit {request.contract}: {said}", hint)
    error = with_files(forge_error(output, project.root), project)
    if error.problem.code is not Code.COMPILE_FAILED:
        return error
    message, errors = "The script doesn't compile, so it didn't run.", error.problem.compiler_errors
    return ToolError(
        Code.COMPILE_FAILED, message if errors else said, error.problem.hint, compiler_errors=errors
    )


def check_variables(failure: str) -> None:
    if not (missing := MISSING_VARIABLE.search(failure)):
        return
    hint = "Set it in .env. A key's value doesn't matter here, since a stand-in replaces it."
    if FORGES_OWN.match(missing[1]):
        hint = "A dry run never gets that one, since forge itself uses it. Give it another name."
    raise ToolError(Code.CONFIG_ERROR, f"The script needs the variable {missing[1]}.", hint)


def saved_transactions(lines: Sequence[Json]) -> Iterator[Json]:
    """One of forge's lines names their file. With several chains, it has a list for each."""
    for path in (each["transactions"] for each in lines if "transactions" in each):
        saved = read_json(Path(path))
        for sequence in saved.get("deployments") or [saved]:
            for each in sequence.get("transactions", ()):
                created = None if each["transactionType"] == "CALL" else each["contractAddress"]
                yield each["transaction"] | {"contractAddress": created}


def dry_run(project: Project, request: Request, url: str) -> DryRun:
    heal_cache(project)
    words = [f"--rpc-url={url}", f"--target-contract={request.contract}", f"--sig={request.sig}"]
    words += [f"--sender={request.sender}"] if request.sender else []
    # After `--`, even `--broadcast` is only an argument of the script.
    output = project.forge(
        "script", *FLAGS, *words, "--", request.file, *request.args, limits=ProcessLimits()
    )
    with expecting_a_report(output, project.root):
        lines = json_lines(output.stdout, dict)
    if not (report := next((each for each in lines if "traces" in each), None)):
        if not (reverted := CONSTRUCTOR_REVERTED.search(output.stderr)):
            raise error_of(output, project, request)
        check_variables(reverted[1])
        return DryRun(failure=reverted[1], failed_in="constructor()")
    stage, trace = report["traces"][-1]
    call, failure = trace["arena"][0]["trace"], ""
    if not report["success"]:  # for `setUp`, only the trace has the reason
        said = output.stderr.rpartition("script failed: ")[2].strip()
        failure = (stage == "Setup" and call["decoded"]["return_data"]) or said
    check_variables(failure)
    if output.code and not failure:
        raise error_of(output, project, request)
    cheatcodes = list(cheatcodes_in(report))
    rpc_calls = [each for each in cheatcodes if each.name in ("rpc", "rpcJson")]
    dialled = [each for each in cheatcodes if each.name in ("createFork", "createSelectFork")]
    dialled += [each for each in rpc_calls if len(each.types) == 3]
    endpoints = list(dict.fromkeys(text_argument(each, 0) for each in dialled))
    if any("://" in each and not each.startswith(url) for each in endpoints):
        raise refusal(
            request.file, "Its requests were led to a private chain, and its result dropped."
        )
    return DryRun(
        list(saved_transactions(lines)),
        failure,
        failed_in="setUp()" if stage == "Setup" else "",
        calldata=call["data"],
        labels={address.lower(): name for address, name in report["labeled_addresses"].items()},
        variables=list(
            dict.fromkeys(text_argument(c, 0) for c in cheatcodes if c.name.startswith("env"))
        ),
        methods=list(dict.fromkeys(text_argument(c, len(c.types) - 2) for c in rpc_calls)),
        endpoints=endpoints,
        logs=report["logs"],
    )
