"""`simulate` as a tool of the server. The rest of the package loads when it is first called."""

import os
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from forge_test_mcp import (
    COMMON_ARGUMENTS,
    DOCTOR,
    Argument,
    Code,
    DoctorCheck,
    Job,
    Json,
    StyledLines,
    Tool,
    ToolError,
    doctor,
    run_process,
)

MOST_ARGUMENTS, LONGEST_ARGUMENT = 64, 20_000


@dataclass(frozen=True)
class ListArgument(Argument):
    """Of strings. A whole number or a bool stands for its text."""

    def schema(self) -> Json:
        return {"type": "array", "items": {"type": "string"}, "description": self.description}

    def validate(self, value: object) -> object:
        items = [] if value is None else value
        if isinstance(items, list) and len(items) <= MOST_ARGUMENTS:
            texts = [str(each).lower() if isinstance(each, int) else each for each in items]
            if all(
                isinstance(t, str) and len(t) <= LONGEST_ARGUMENT and "\0" not in t for t in texts
            ):
                return texts
        message = (
            f'{self.name} must be a list of up to {MOST_ARGUMENTS} strings, such as ["5", "0xAb…"].'
        )
        raise ToolError(Code.INVALID_ARGUMENTS, message)


def find_anvil(job: Job) -> str:
    forge = shutil.which(os.path.expanduser(job.settings.forge or "forge"))
    places = [
        *([str(Path(forge).with_name("anvil"))] if forge else []),
        "anvil",
        "~/.foundry/bin/anvil",
    ]
    named = os.environ.get("ANVIL_BIN")
    for place in [named] if named else places:
        if found := shutil.which(os.path.expanduser(place)):
            return os.path.abspath(found)
    if named:
        raise ToolError(Code.ANVIL_NOT_FOUND, f"ANVIL_BIN names {named}, which is not a program.")
    raise ToolError(Code.ANVIL_NOT_FOUND, "No anvil beside forge, on PATH or in ~/.foundry/bin.")


def doctor_with_anvil(job: Job, args: Json) -> list[DoctorCheck]:
    """Only `simulate` needs Anvil, so its absence fails nothing."""
    try:
        binary = find_anvil(job)
        said = run_process(job, [binary, "--version"], None, {}).stdout.partition("\n")[0]
        found = f"{said.rpartition(' ')[2]} at {binary}"
    except ToolError as error:
        found = f"{error.problem.message} Only simulate needs it. {error.problem.hint}"
    first, *others = doctor(job, args)
    return [first, DoctorCheck("anvil", found), *others]


def run(job: Job, args: Json) -> Any:
    from forge_analysis.simulate.run import simulate

    return simulate(job, args, find_anvil(job))


def fit(answer: Any, budget: int) -> Json:
    from forge_analysis.simulate.answer import fit_answer

    return fit_answer(answer, budget)


def show(result: Json) -> StyledLines:
    from forge_analysis.simulate.answer import show_answer

    return show_answer(result)


DOCTOR_WITH_ANVIL = replace(DOCTOR, run=doctor_with_anvil)
SIMULATE = Tool(
    "simulate",
    "simulate",
    "Dry-run a deploy script on a private Anvil, with no real key. Returns its transactions, "
    "owners, findings, and the command for a person to send it. Sends nothing.",
    (
        Argument("script", str, "Its path", bounds=(1, 1000), required=True),
        Argument("contract", str, "If the file has several", obvious=True),
        Argument("sig", str, "Function; run() if absent", bounds=(1, 2000)),
        ListArgument("args", list, "Its arguments"),
        Argument("sender", str, "Address for a bare startBroadcast()"),
        Argument("fork", str, "Alias in rpc_endpoints"),
        *COMMON_ARGUMENTS,
    ),
    run,
    fit,
    show,
    {"readOnlyHint": True, "openWorldHint": True},
)
