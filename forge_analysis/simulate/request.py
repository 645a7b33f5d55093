"""What was asked for, checked against the project; and the command that would really send it."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from forge_test_mcp import (
    ADDRESS_SHAPE,
    Code,
    Contract,
    Json,
    Project,
    ToolError,
    from_root,
    lineage,
)

PUBLIC_FUNCTION = re.compile(r"function\s+([\w$]+)\s*\([^{;]*\b(?:public|external)\b")
SIGNATURE = re.compile(r"[\w$]+(\(.*\))?")


@dataclass(frozen=True)
class Request:
    file: str
    contract: str
    sig: str
    args: Sequence[str]
    sender: str | None
    fork: str | None

    @property
    def function(self) -> str:
        return self.sig.partition("(")[0]


def invalid(message: str, hint: str) -> ToolError:
    return ToolError(Code.INVALID_ARGUMENTS, message, hint)


def one_of(names: Iterable[str], wanted: str, what: str) -> str:
    nearest = get_close_matches(wanted, sorted(set(names)), n=5, cutoff=0)
    return f"Give one of: {', '.join(nearest)}." if nearest else f"Write {what} first."


def functions_of(contract: Contract, project: Project) -> set[str]:
    bases = lineage(contract, project.tree.contracts_by_name(contract.file))
    return {name for base in bases for name in PUBLIC_FUNCTION.findall(base.body)}


def find_script(project: Project, path: str) -> str:
    tree, file = project.tree, project.tree.relative(from_root(path, project.root))
    if file not in tree.own or not file.endswith(".sol"):
        scripts = (each for each in tree.own if each.endswith(".s.sol"))
        message = f"script: {path} is no Solidity file in the project's script, src or test folder."
        raise invalid(message, one_of(scripts, file, "a script"))
    return file


def find_contract(project: Project, file: str, name: str | None, function: str) -> Contract:
    """Without a name, the one contract that has the function."""
    contracts = [each for each in project.tree.files[file].contracts if each.kind == "contract"]
    named = [each for each in contracts if name in (None, each.name)]
    if not named:
        hint = one_of((each.name for each in contracts), name or "", "a contract")
        raise invalid(f"contract: {file} has no contract {name or 'that can be deployed'}.", hint)
    found = [each for each in named if function in functions_of(each, project)]
    if not found:
        names = (other for each in named for other in functions_of(each, project))
        message = f"sig: {name or file} has no public function `{function}`."
        raise invalid(message, one_of(names, function, "that function"))
    if found[1:]:
        hint = one_of((each.name for each in found), "", "")
        raise invalid(f"contract: several contracts in {file} have `{function}`.", hint)
    return found[0]


def read_request(project: Project, args: Json) -> Request:
    path, name = args["script"], ""
    if ".sol:" in path:
        path, _, name = path.rpartition(":")
    file, sig = find_script(project, path), args["sig"] or "run"
    if not SIGNATURE.fullmatch(sig):
        raise invalid("sig is not a function.", "Write it as run, or as run(address,uint256).")
    if args["sender"] and not ADDRESS_SHAPE.fullmatch(args["sender"]):
        raise invalid("sender is not an address.", "Give 0x and 40 hex digits, and never a key.")
    if any(project.job.secrets.redact(each) != each for each in args["args"]):
        raise invalid("args holds a secret.", "Let the script read it from a variable instead.")
    contract = find_contract(project, file, args["contract"] or name or None, sig.partition("(")[0])
    return Request(file, contract.name, sig, args["args"], args["sender"], args["fork"])


def command_to_send(request: Request, profile: str, senders: Sequence[str | None]) -> str:
    """With an account of the person's keystore for each sender. None is an unknown address."""
    words = ["forge", "script", shlex.quote(f"{request.file}:{request.contract}")]
    words += ["--sig", shlex.quote(request.sig)] if request.sig != "run" else []
    words += ["--rpc-url", shlex.quote(request.fork) if request.fork else '"$RPC_URL"']
    for number in range(1, len(senders) + 1):
        words += ["--account", f'"$ACCOUNT{number if senders[1:] else ""}"']
    known = request.sender or (None if senders[1:] else senders[0])
    words += ["--sender", known or '"$SENDER"', "--broadcast"]
    words += ["--", *map(shlex.quote, request.args)] if request.args else []
    prefix = [] if profile == "default" else [f"FOUNDRY_PROFILE={shlex.quote(profile)}"]
    return " ".join([*prefix, *words])
