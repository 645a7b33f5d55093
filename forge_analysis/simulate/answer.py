"""A simulation's result, as JSON that fits its budget and as text for a terminal."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from typing import TypeVar

from forge_analysis.failures import (
    FEWEST_STORY_LINES,
    Failure,
    Findings,
    code_json,
    diagnosed_failure_json,
    show_diagnosis,
    show_suspects,
    suspects_json,
    with_diagnosis,
)
from forge_test_mcp import (
    Allowance,
    Cut,
    Json,
    Status,
    Style,
    StyledLines,
    Toolchain,
    allowance_for,
    clipped,
    counted,
    fit,
    forge_json,
    grouped,
    json_size,
    shortened_list,
    show_failure,
    show_list,
    show_verdict,
    without_empty,
)

T = TypeVar("T")
NOT_FACTS = ("name", "count", "address", "existing", "roles")
NUMBERED = re.compile(r"#\d+")


@dataclass(frozen=True)
class Step:
    """A transaction, or several that are folded into one entry."""

    sender: str
    target: str
    call: str
    value: int
    gas: int
    creates: Sequence[str] = ()
    failure: str = ""
    count: int = 1

    @property
    def shape(self) -> object:
        return self.sender, self.call.partition("(")[0], self.failure


@dataclass(frozen=True)
class Deployed:
    name: str
    address: str
    is_new: bool
    facts: Sequence[tuple[str, str]]  # what it points to and who controls it, such as its owner
    roles: Sequence[tuple[str, Sequence[str]]]  # pairs, since the redactor leaves keys alone
    count: int = 1

    @property
    def shape(self) -> object:
        return NUMBERED.sub("", str((self.name, self.is_new, self.facts, self.roles)))


@dataclass(frozen=True)
class Finding:
    kind: str
    contracts: Sequence[str]
    message: str
    remedy: str


@dataclass(frozen=True)
class Answer:
    forge: Toolchain
    script: str
    chain: Mapping[str, object]
    steps: Sequence[Step] = ()
    contracts: Sequence[Deployed] = ()
    findings: Sequence[Finding] = ()
    failure: Failure | None = None
    diagnosis: Findings = field(default_factory=Findings)
    not_checked: Sequence[str] = ()
    variables: Sequence[str] = ()
    files: Sequence[str] = ()
    notes: Sequence[str] = ()
    command: str = ""


def ether(wei: int) -> str:
    whole, fraction = divmod(wei, 10**18)
    return f"{whole}.{fraction:018}".rstrip("0").rstrip(".") + " ether"


def merged(steps: Sequence[Step]) -> Step:
    """What they share stays, and `…` stands for what differs."""

    def shared(texts: set[str]) -> str:
        return texts.pop() if len(texts) == 1 else "…"

    call = shared({each.call for each in steps})
    function = shared({each.call.partition("(")[0] for each in steps})
    return Step(
        shared({each.sender for each in steps}),
        shared({each.target for each in steps}),
        f"{function}(…)" if call == "…" and function != "…" else call,
        sum(each.value for each in steps),
        sum(each.gas for each in steps),
        count=sum(each.count for each in steps),
    )


def with_a_folded_middle(
    items: Sequence[T], most: int, fold: Callable[[Sequence[T]], T]
) -> list[T]:
    if len(items) <= most + 1:
        return list(items)
    start, end = (most + 1) // 2, len(items) - most // 2
    return [*items[:start], fold(items[start:end]), *items[end:]]


def folded_steps(steps: Sequence[Step], allowance: Allowance) -> list[Step]:
    """First each run of like calls, and then the middle of what is left."""
    runs = (list(run) for _, run in groupby(steps, lambda step: step.shape))
    kept = [step for run in runs for step in with_a_folded_middle(run, allowance["alike"], merged)]
    return with_a_folded_middle(kept, allowance["transactions"], merged)


def folded_contracts(contracts: Sequence[Deployed], allowance: Allowance) -> Iterator[Deployed]:
    """Only those are folded that have the same code, owners and roles."""
    for alike in grouped(contracts, lambda each: each.shape):
        shown = min(len(alike), max(1, allowance["alike"]))
        yield from alike[: shown - 1]
        yield replace(alike[shown - 1], count=len(alike) - shown + 1)


def step_json(step: Step) -> Json:
    return without_empty(
        count=step.count if step.count > 1 else 0,
        **{"from": step.sender},
        to=step.target,
        call=step.call,
        value=str(step.value or ""),
        gas=step.gas,
        creates=list(step.creates[:8]),
        failed=step.failure,
    )


def contract_json(contract: Deployed) -> Json:
    return without_empty(
        name=contract.name,
        count=contract.count if contract.count > 1 else 0,
        address=contract.address if contract.address not in contract.name else "",
        existing=not contract.is_new,
        **dict(contract.facts),
        roles=dict(contract.roles),
    )


def finding_json(finding: Finding, allowance: Allowance) -> Json:
    first, *others = finding.contracts
    alike = {"count": len(others), "contracts": others[: allowance["alike"]]} if others else None
    entry = {"kind": finding.kind, "contract": first, "message": finding.message}
    return entry | without_empty(
        remedy=finding.remedy if allowance["remedies"] else "", sameFinding=alike
    )


def answer_json(answer: Answer, allowance: Allowance) -> Json:
    status = Status.REVIEW if answer.findings else Status.PASSED
    contracts = list(folded_contracts(answer.contracts, allowance))
    steps, shown = folded_steps(answer.steps, allowance), contracts[: allowance["contracts"]]
    findings = answer.findings[: allowance["findings"]]
    failures = [answer.failure] if answer.failure else []
    in_full = bool(allowance["evidence"])
    summary = {
        "transactions": len(answer.steps),
        "deployed": sum(each.is_new for each in answer.contracts),
        "gas": sum(each.gas for each in answer.steps),
        "value": str(sum(each.value for each in answer.steps)),
    }
    result = {
        "status": Status.FAILED if failures else status,
        **forge_json(answer.forge),
        "script": answer.script,
        "chain": answer.chain,
        "summary": summary,
        "transactions": list(map(step_json, steps)),
        "contracts": list(map(contract_json, shown)),
        "findings": [finding_json(each, allowance) for each in findings],
        **without_empty(
            failures=[diagnosed_failure_json(each, allowance, in_full) for each in failures],
            **suspects_json(answer.diagnosis.suspects, allowance),
            **code_json(answer.diagnosis.code, allowance),
            notChecked=shortened_list(answer.not_checked, allowance),
            variables=shortened_list(answer.variables, allowance),
            files=shortened_list(answer.files, allowance),
            notes=list(answer.notes),
        ),
    }
    cut = without_empty(
        folded=len(steps) < len(answer.steps) or len(contracts) < len(answer.contracts),
        contractsOmitted=sum(each.count for each in contracts[len(shown) :]),
        findingsOmitted=len(answer.findings) - len(findings),
    )
    # Half a command is worse than none.
    command = answer.command if json_size(answer.command) <= allowance.width else ""
    truncated = cut | {"hint": "Raise max_bytes for more."} if cut else None
    return clipped(result, allowance) | without_empty(command=command) | {"truncated": truncated}


CUTS = (
    Cut("whole_listings", 0),
    Cut("listings", 1),
    Cut("alike", 2),
    Cut("story_lines", FEWEST_STORY_LINES),
    Cut("transactions", 6),
    Cut("contracts", 6),
    Cut("remedies", 0),
    Cut("code_lines", 0),
    Cut("transactions", 0),
    Cut("contracts", 0),
    Cut("story_lines", 0),
    Cut("length", 3),
    Cut("evidence", 0),
    Cut("suspects", 0),
    Cut("width", 200),
    Cut("findings", 1),
)


def fit_answer(answer: Answer, budget: int) -> Json:
    most = max(len(answer.steps), len(answer.contracts))
    parts = {"alike": most, "transactions": most, "contracts": most, "remedies": 1, "evidence": 1}
    allowance = allowance_for(budget, share=4, findings=len(answer.findings), **parts)
    return fit(partial(answer_json, answer), with_diagnosis(allowance), CUTS, budget)


def show_transactions(transactions: Sequence[Json]) -> StyledLines:
    number = 1
    for each in transactions:
        last = number + each.get("count", 1) - 1
        call, target = each.get("call", ""), each.get("to", "")
        what = (" = " if call.startswith("new ") else ".").join(filter(None, (target, call)))
        label, number = f"{number}-{last}" if last > number else str(number), last + 1
        yield Style.PLAIN, f"  {label:>3}. {each['from']}: {what}"
        value = f"sends {ether(int(each['value']))}, " if "value" in each else ""
        creates = f", creates {', '.join(each['creates'])}" if "creates" in each else ""
        if "failed" in each:
            yield Style.RED, f"       {value}FAILS: {each['failed']}"
        else:
            yield Style.DIM, f"       {value}{each.get('gas', 0):,} gas{creates}"


def show_contracts(contracts: Sequence[Json]) -> StyledLines:
    for each in contracts:
        more = f" and {each['count'] - 1} more like it" if "count" in each else ""
        age = " (exists already)" if each.get("existing") else ""
        yield Style.PLAIN, f"  {each['name']}{more}{age}  {each.get('address', '')}".rstrip()
        facts = {key: value for key, value in each.items() if key not in NOT_FACTS}
        facts |= {role: ", ".join(holders) for role, holders in each.get("roles", {}).items()}
        yield from ((Style.BLUE, f"      {name}: {text}") for name, text in facts.items())


def show_answer(result: Json) -> StyledLines:
    chain, summary = result["chain"], result["summary"]
    where = "an empty chain"
    if "fork" in chain:
        where = "a fork of {fork} at block {block}".format(**chain)
    yield Style.BOLD, f"{result['script']} on {where}, with id {chain['id']}"
    yield from show_transactions(result["transactions"])
    if result["contracts"]:
        yield Style.BOLD, "At the end:"
        yield from show_contracts(result["contracts"])
    for failure in result.get("failures", ()):
        yield from show_failure(failure, failure.get("traceLinesOmitted", 0), show_diagnosis)
    yield from show_suspects(result)
    for each in result["findings"]:
        alike = each.get("sameFinding", {"count": 0, "contracts": []})
        names = ", ".join([each["contract"], *alike["contracts"]])
        if unnamed := alike["count"] - len(alike["contracts"]):
            names += f" and {unnamed} more"
        yield Style.YELLOW, f"{each['kind']} in {names}: {each['message']}"
        yield from [(Style.DIM, f"  {each['remedy']}")] if "remedy" in each else ()
    yield from show_list("not checked", result.get("notChecked", ()))
    yield from show_list("variables read", result.get("variables", ()))
    yield from show_list("files it would write", result.get("files", ()))
    yield from ((Style.DIM, note) for note in result.get("notes", ()))
    if result["truncated"]:
        yield Style.DIM, "Cut to fit; --max-bytes shows more."
    if command := result.get("command"):
        yield Style.BOLD, "Nothing was sent. To send it, with an account from `cast wallet import`:"
        yield Style.PLAIN, f"  {command}"
    totals = [
        counted(summary["transactions"], "transaction"),
        counted(summary["deployed"], "contract"),
        f"{summary['gas']:,} gas",
        ether(int(summary["value"])),
    ]
    yield from show_verdict(result, ", ".join(totals))
