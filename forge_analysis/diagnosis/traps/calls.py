"""Calls that fail with a bare revert, or whose own reason doesn't reach the test."""

from __future__ import annotations

import json
import re
from itertools import islice

from forge_analysis.diagnosis.analysis import Facts
from forge_analysis.diagnosis.data_flow import Start, trace_back
from forge_analysis.diagnosis.traps.case import Case, Trap, needs_steps
from forge_analysis.replay.opcodes import EXTCODESIZE, RETURNDATASIZE
from forge_analysis.replay.steps import NOT_CONTRACTS
from forge_analysis.replay.values import GUESSED, CallContext
from forge_analysis.solidity.outline import end_of_body
from forge_test_mcp import BARE_REVERT, NO_REASON, TestKind

STEPS_TO_DECODE = 120  # from the end of a call to solc's check of its reply
# By forge's word for how a call ended.
HALTS = {
    "OutOfFunds": "its sender has less ether than that",
    "PrecompileError": "that address is a precompile, and no ordinary account",
    "CreateCollision": "that address is taken: the same salt and code give the same address",
    "CreateContractSizeLimit": "its code is over the limit",
    "StateChangeDuringStaticCall": "it changes state, and was called through a `view` function",
    "CallTooDeep": "calls may go only 1,024 deep",
    "OutOfGas": "it ran out of the gas that it was given; `transfer` and `send` give 2,300",
    "ReentrancySentryOOG": "it writes storage, and `transfer` and `send` give only 2,300 gas",
    "NotActivated": 'it ran an opcode that `evm_version = "{}"` lacks. Set a later version',
}
RAN_OUT = re.compile(r"(?m)^EvmError: (OutOfGas|\w+OOG)")
CHOOSES_TARGETS = re.compile(r"\b(target|exclude)(Contract|Selector|Artifact|Interface)")


def out_of_gas(case: Case) -> Trap | None:
    """The caller of a call that used up the gas reports only a bare revert."""
    if not (found := RAN_OUT.search(f"{case.test.reason}\n{case.test.trace.reason}")):
        return None
    if found[1] == "ReentrancySentryOOG" and (halt := halt_in_the_last_call(case)):
        return halt
    function = case.test.trace.failed_call or case.test.id.name
    if found[1] in ("InvalidOperandOOG", "MemoryLimitOOG"):
        return Trap(f"`{function}` used an offset or a length in memory that is far too large.")
    return Trap(f"`{function}` ran out of gas{' as its memory grew' * ('Memory' in found[1])}.")


def bare_revert(facts: Facts) -> CallContext | None:
    """The call that failed the test by reverting without data."""
    failed, reason = facts.replay.failed_call, facts.replay.trace.result.reason
    is_bare = failed and not failed.call.ok and failed.call.output == "0x"
    return failed if is_bare and BARE_REVERT.search(reason) else None


def enum_out_of_range(case: Case) -> Trap | None:
    """The fuzzer sees an enum as a uint8, and the test's own decoder reverts without data."""
    failed = case.facts and bare_revert(case.facts)
    if not (failed and failed.program) or failed.parent:
        return None
    has_begun = any(visit.point.statement for each in failed.activations for visit in each.visits)
    entries = [each for each in failed.program.abi if each.get("name") == case.test.id.name]
    if has_begun or '"enum ' not in json.dumps(entries):
        return None
    cause = (
        "The fuzzer gave an enum a value outside its range, so the test never began. Take a uint8, "
        "`bound` it, and convert it to the enum."
    )
    return Trap(cause, True, failed.program.functions.get(case.test.id.name, [])[:1])


def last_callee(context: CallContext, facts: Facts) -> CallContext | None:
    later = reversed(facts.replay.contexts)
    return next(
        (c for c in later if c.parent is context and c.call.address not in NOT_CONTRACTS), None
    )


def root_of_the_revert(facts: Facts) -> CallContext | None:
    """The innermost call that failed, of those whose failure led to the test's."""
    failed = facts.replay.failed_call
    if failed and failed.call.address in NOT_CONTRACTS:  # as in `assertTrue(ok)`
        ended = (each.detail for each in facts.direct if isinstance(each.detail, CallContext))
        failed = next((c for c in ended if not c.call.ok and c is not failed), None)
    while failed and (callee := last_callee(failed, facts)) and not callee.call.ok:
        if callee.is_expected_to_revert or not fails_because_of(callee, failed, facts):
            break
        failed = callee
    return failed


def fails_because_of(callee: CallContext, caller: CallContext, facts: Facts) -> bool:
    """It checked that call, reverted in a branch that the call chose, or passed its data on."""
    stack = caller.visit.and_callers() if caller.visit else ()
    visits = [each for each in stack if each.activation.context is caller]
    points = [each.point for each in visits]
    branches = (Start(b[-1]) for each in visits for b in each.activation.branches.values())
    is_tested = any(each.value.detail is callee for each in trace_back(branches))
    blocks = [
        token.text
        for each in points
        for n, token in enumerate(each.member.tokens)
        if token.text in ("if", "else", "catch")
        and token.start < each.offset < end_of_body(each.member.tokens, n)
    ]
    own_guards = sum(each.reverts for each in points[:1])
    is_checked = callee.call not in facts.replay.path and callee in (v.detail for v in facts.direct)
    if is_checked or "catch" in blocks or (is_tested and len(blocks) > own_guards):
        return True
    is_written_out = any(each.is_check or each.reverts for each in points[:1])
    is_the_same = caller.call.output == callee.call.output and is_soon_after(callee, caller)
    return is_the_same and not (is_written_out and caller.call.output == "0x")


def is_soon_after(callee: CallContext, caller: CallContext) -> bool:
    step = next(step for step, call in caller.call.calls.items() if call is callee.call)
    return len(caller.call.steps) - step < STEPS_TO_DECODE


def halt_in_the_last_call(case: Case) -> Trap | None:
    """The EVM ended a call, and its caller says only that it failed."""
    if not (case.facts and (failed := root_of_the_revert(case.facts))):
        return None
    if (status := failed.call.status) not in HALTS:
        return None
    is_too_new, why = status == "NotActivated", HALTS[status]
    why = why.format(case.runner.project.compiler_settings["evm_version"]) if is_too_new else why
    call = case.facts.names.call_of(failed, case.facts.names.exact)
    return Trap(f"`{call}` ended with {status}: {why}.", is_too_new)


def unanswered_call(facts: Facts) -> CallContext | None:
    """The call that succeeded just before a bare revert, if solc was checking its reply."""
    if not ((failed := bare_revert(facts)) and failed.last_branch):
        return None
    if not (callee := last_callee(failed, facts)) or not callee.call.ok:
        return None
    influences = islice(trace_back([Start(failed.last_branch)]), 40)
    checks_the_size = any(each.value.kind == RETURNDATASIZE for each in influences)
    is_written_out = any(each.is_check or each.reverts for each in facts.replay.frames()[:1])
    is_about_it = (all if is_written_out else any)((checks_the_size, callee.call.output == "0x"))
    return callee if is_about_it and is_soon_after(callee, failed) else None


@needs_steps
def reply_too_short(facts: Facts) -> Trap | None:
    """A call that returns less than its interface declares succeeds, and its caller reverts."""
    if not (callee := unanswered_call(facts)):
        return None
    call, names = callee.call, facts.names
    mocks = (each for each in facts.replay.machine.cheats.used if each.name == "mockCall")
    is_mocked = not call.steps and any(each.account == call.address for each in mocks)
    entry = names.function(call.address, bytes.fromhex(call.data[2:]))
    if not (entry and (call.steps or is_mocked)):
        return None
    owner = next((p.name for p in names.programs_on(call.address)), names.account(call.address))
    remedy = "Correct the interface; for a token, use a safe transfer."
    return Trap(
        f"`{owner}::{entry['name']}` succeeded and returned {len(call.output) // 2 - 1} bytes, "
        "fewer than the caller's interface declares. "
        + ("`vm.mockCall` gave them." if is_mocked else remedy),
        is_mocked,
    )


@needs_steps
def call_to_no_code(facts: Facts) -> Trap | None:
    """solc reverts without data before, or after, a call to an address that has no code."""
    if not (failed := bare_revert(facts)) or not failed.last_branch:
        return None
    values = (each.value for each in islice(trace_back([Start(failed.last_branch)]), 8))
    sizes = [each for each in values if each.kind == GUESSED and each.detail == EXTCODESIZE]
    addresses = [f"0x{each.inputs[0].number:040x}" for each in sizes if not each.number]
    if (callee := unanswered_call(facts)) and not callee.call.steps and callee.call.output == "0x":
        addresses.append(callee.call.address)
    if not addresses:
        return None
    name = facts.names.account(addresses[0])
    return Trap(f"It calls {name}, which has no code. Deploy it, or pass the right address.")


@needs_steps
def no_such_function(facts: Facts) -> Trap | None:
    """A callback or a payment reaches a contract, often the test, that can't take it."""
    failed = root_of_the_revert(facts)
    if not (failed and failed.program) or failed.call.creates or failed.call.output != "0x":
        return None
    kinds = {each["type"] for each in failed.program.abi}
    is_a_payment = failed.call.data == "0x"
    takes_it = failed.program.entry(failed.call) or "fallback" in kinds
    if failed.call.ok or takes_it or (is_a_payment and "receive" in kinds):
        return None
    entry = facts.names.function(failed.call.address, bytes.fromhex(failed.call.data[2:]))
    wanted = "receive" if is_a_payment else entry["name"] if entry else failed.call.data[:10]
    is_the_test = failed.address == facts.replay.trace.suite_address
    target = "the test contract" if is_the_test else f"`{failed.program.name}`"
    return Trap(f"It calls {target}, which has no function `{wanted}`.", is_the_test)


def fuzzer_goes_round_the_handler(case: Case) -> Trap | None:
    """Without targets, forge calls every contract that setUp deployed."""
    if case.test.kind is not TestKind.INVARIANT or not (facts := case.facts):
        return None
    tree, artifacts = case.runner.tree, facts.replay.artifacts
    files = (each for each in tree.sources_in_use if each.file in tree.reach(case.test.id.file))
    if any(CHOOSES_TARGETS.search(each.code) for each in files):
        return None
    contexts = [each for each in facts.replay.contexts if each.program and not each.parent]
    programs = (p for read in facts.reads for p in facts.names.programs_on(read.account))
    handlers = [p.name for p in programs if artifacts.is_test(artifacts.contracts[p.path][0])]
    handlers = [name for name in handlers if name != case.test.id.contract]
    for each in contexts if handlers else ():
        if each.program and artifacts.is_suspectable(artifacts.contracts[each.program.path][0]):
            return Trap(
                f"The fuzzer called `{each.program.name}` itself, and not through `{handlers[0]}`, "
                "whose variables the invariant reads. No target is set: see `targetContract`."
            )
    return None


def failure_before_the_test(case: Case) -> Trap | None:
    """forge gives no reason when a call from `beforeTestSetup` reverts."""
    trace = case.test.trace
    if case.test.reason != NO_REASON or trace.root in ("", case.test.id.name):
        return None
    return Trap(f"`{trace.root}`, which `beforeTestSetup` runs first, failed: {trace.reason}.")


def reason_only_in_the_trace(case: Case) -> Trap | None:
    """forge explains some bare reverts only in its trace."""
    reason, failed = case.test.trace.reason, case.facts and case.facts.replay.failed_call
    was_caught = failed and not all(each.ok for each in failed.call.calls.values())
    if case.test.reason != "EvmError: Revert" or reason in ("", case.test.reason) or was_caught:
        return None
    return Trap(f"`{case.test.trace.failed_call or case.test.id.name}` failed: {reason}")
