"""Cheatcodes that don't do what their user expects."""

from __future__ import annotations

import re

from forge_analysis.diagnosis.analysis import Facts
from forge_analysis.diagnosis.symptoms import cheatcode_calls, next_call
from forge_analysis.diagnosis.traps.calls import unanswered_call
from forge_analysis.diagnosis.traps.case import Case, Trap, needs_steps, where
from forge_analysis.replay.cheats import EXPECTS_A_REVERT, cheatcode_of
from forge_analysis.replay.opcodes import CALLER, REVERT
from forge_analysis.replay.stand_ins import is_starved
from forge_analysis.replay.steps import VM_ADDRESS
from forge_analysis.replay.values import OPAQUE, CallContext
from forge_test_mcp import join_first_few, selectors

NO_CONTRACT = ("", "vm", "console", "console2", "abi")  # as the receiver of a call
SET_ENV = selectors("setEnv(string,string)")
SETS_A_VARIABLE = re.compile(r"""\bsetEnv\s*\(\s*["']([^"']+)["']""")


def assume_rejects(case: Case) -> Trap | None:
    """forge doesn't say which `vm.assume` rejected the inputs."""
    cause = "This `vm.assume` rejects too many inputs. Make valid ones with `bound` instead."
    return Trap(cause, True) if is_starved(case.test) else None


def expect_revert_of_an_internal_call(case: Case) -> Trap | None:
    """`vm.expectRevert` waits for an external call, and forge complains of call depth."""
    if "didn't revert at a lower depth" not in case.test.reason:
        return None
    waiting = cheatcode_calls(case.facts.replay, *EXPECTS_A_REVERT)[-1:] if case.facts else ()
    if any(each.parent and each.parent.call.steps[-1] & 0xFF != REVERT for each in waiting):
        return Trap("Nothing reverted after `vm.expectRevert`, and no external call follows it.")
    cause = (
        "`vm.expectRevert` only catches an external call, and this revert is internal. Call it "
        "through a wrapper contract, or set `allow_internal_expect_revert` for this test."
    )
    return Trap(cause, True, case.facts.replay.stack[:1] if case.facts else ())


@needs_steps
def selector_for_a_whole_error(facts: Facts) -> Trap | None:
    """`vm.expectRevert` compares all of the data, even when it is given only four bytes."""
    replay = facts.replay
    for expectation in cheatcode_calls(replay, "expectRevert")[-1:]:
        expected = cheatcode_of(expectation.call).bytes_argument()
        action = next_call(replay, expectation)
        actual = bytes.fromhex(action.call.output[2:]) if action and not action.call.ok else b""
        if len(expected) == 4 < len(actual) and actual.startswith(expected):
            return Trap(
                f"It reverted with {facts.names.error(actual, facts.names.exact)}. The test gave "
                "only that error's selector, and `vm.expectRevert` compares the arguments too. Use "
                "`vm.expectPartialRevert`, or `abi.encodeWithSelector`.",
                True,
            )
    return None


def is_a_preparation(context: CallContext, facts: Facts) -> bool:
    """Whether a call only gets a value: for another call of its statement, or for the next one."""
    point, call = context.made_at and context.made_at.point, context.call
    if not (point and point.statement and (call.is_static or call.creates)):
        return False
    entry = facts.names.function(call.address, bytes.fromhex(call.data[2:10])) or {}
    name = context.program.name if call.creates and context.program else entry.get("name")
    users = [each for each in point.statement.calls if each.receiver not in NO_CONTRACT]
    if any(t.text == name for each in users for argument in each.arguments for t in argument):
        return True
    later = point.next_statement and point.next_statement.statement
    if not later or call.creates or point.statement.assigns not in later.uses:
        return False
    return "assert" not in later.verb and any(c.receiver not in NO_CONTRACT for c in later.calls)


@needs_steps
def expectation_spent_early(facts: Facts) -> Trap | None:
    """In `vm.expectRevert(); a.f(b.g())`, it is `g` that should revert."""
    replay, reason = facts.replay, facts.replay.trace.result.reason
    wanted = EXPECTS_A_REVERT if "did not revert" in reason else ()
    for expectation in cheatcode_calls(replay, *wanted)[-1:]:
        if (spent := next_call(replay, expectation)) and is_a_preparation(spent, facts):
            call = facts.names.call_of(spent, facts.names.exact)
            return Trap(
                f"`vm.expectRevert` was spent on `{call}`, the next call after it. Get that value "
                "before the cheatcode.",
                True,
            )
    return None


@needs_steps
def expected_revert_returns_true(facts: Facts) -> Trap | None:
    """forge turns the revert that it expected into a success."""
    for value in facts.direct:
        callee = value.detail if value.kind == OPAQUE and not value.is_reported else None
        if callee and callee.is_expected_to_revert and value.number and not callee.call.ok:
            return Trap(
                f"The call{where(callee)} reverted, but after `vm.expectRevert` a low-level call "
                "that reverts as expected returns true. Drop either the cheatcode or the check.",
                True,
            )
    return None


def senders_checked(facts: Facts) -> list[CallContext]:
    """The calls whose `msg.sender` went into the failure: as a value, or as a key."""
    return [each.value.detail for each in facts.influences if each.value.kind == CALLER]


@needs_steps
def prank_spent_early(facts: Facts) -> Trap | None:
    """`vm.prank` applies to the next call, even if that only reads something."""
    replay, names, checked = facts.replay, facts.names, senders_checked(facts)
    for prank in reversed(cheatcode_calls(replay, "prank")):
        spent = meant = next_call(replay, prank)
        if not spent or not (spent.call.is_static or is_a_preparation(spent, facts)):
            continue
        while meant and (meant is spent or (meant.call.is_static and meant not in checked)):
            meant = next_call(replay, meant)
        if not meant or meant.prank or meant not in checked or meant.sender == spent.sender:
            continue
        inside = (each for each in replay.contexts if spent in each.and_callers())
        asks_who = any(step & 0xFF == CALLER for each in inside for step in each.call.steps)
        if is_a_preparation(spent, facts) or (meant.call in replay.path and not asks_who):
            return Trap(
                f"`vm.prank` was spent on `{names.call_of(spent, names.exact)}`{where(spent)}, so "
                f"the call{where(meant)} came from {names.account(meant.sender)}, and not from "
                f"{names.account(spent.sender)}. Get that value before the prank.",
                meant.call in replay.path and not asks_who,
            )
    return None


@needs_steps
def prank_out_of_reach(facts: Facts) -> Trap | None:
    """A prank reaches the test's own calls, but not those of a library or a helper contract."""
    artifacts, names = facts.replay.artifacts, facts.names
    for callee in senders_checked(facts):
        between = callee.parent
        if not (between and between.prank and between.program and callee.call in facts.replay.path):
            continue
        is_a_helper = artifacts.is_test(artifacts.contracts[between.program.path][0])
        if not callee.prank and (between.call.delegates or is_a_helper):
            return Trap(
                f"`vm.{between.prank.cheatcode}` applied to the call of `{between.program.name}`, "
                f"and not to the call{where(callee)} inside it. That one came from "
                f"{names.account(callee.sender)}, and not from {names.account(between.sender)}.",
                between.call.delegates or any(v.number == between.sender for v in facts.direct),
            )
    return None


@needs_steps
def deployed_by_a_broadcast(facts: Facts) -> Trap | None:
    """A script's `msg.sender` is its broadcaster, and not the test that runs the script."""
    senders, names = senders_checked(facts), facts.names
    failing = next((each for each in senders if each.call in facts.replay.path), None)
    broadcast = [
        c for c in facts.replay.machine.contexts if c.prank and "cast" in c.prank.cheatcode
    ]
    for earlier in senders:
        if failing and earlier.prank and earlier in broadcast and earlier.sender != failing.sender:
            acts = (each.call for each in broadcast if not (each.call.is_static or each is earlier))
            may_hand_over = any(each.address == earlier.address for each in acts)
            return Trap(
                f"`{names.call_of(earlier, names.exact)}`{where(earlier)} came from "
                f"{names.account(earlier.sender)}, because of `vm.{earlier.prank.cheatcode}`. The "
                f"call that failed came from {names.account(failing.sender)}.",
                not (failing.prank or may_hand_over),
            )
    return None


def relative_to_zero(case: Case) -> Trap | None:
    """A relative tolerance is a share of the right operand."""
    cause = "The right operand is 0, so no relative tolerance can hold. Use `assertApproxEqAbs`."
    return Trap(cause) if "real delta: undefined" in case.test.reason else None


def artifact_left_out_by_a_filter(case: Case) -> Trap | None:
    """Under a filter, forge compiles only the test files that match it, and their imports."""
    if "no matching artifact found" not in case.test.reason or not case.runner.filters:
        return None
    cause = (
        "No artifact of that name is built. Under a filter, forge doesn't compile a file in the "
        "test folder that nothing imports: import it, or call `build` first."
    )
    return Trap(cause, True)


def variable_set_by_another_test(case: Case) -> Trap | None:
    """`vm.setEnv` changes forge's own process, so it outlives its test."""
    calls = case.calls
    if facts := case.facts:  # it fails by itself too, so the variable must bear on that
        flow = {each.value for each in facts.influences}
        calls = [c.call for c in facts.replay.machine.contexts if c.output in flow]
        calls += [
            c for c in (*facts.replay.trace.earlier, *case.calls) if c.data.startswith(SET_ENV)
        ]
    cheatcodes = [each.data for each in calls if each.address == VM_ADDRESS.lower()]
    for source in case.runner.tree.sources_in_use if cheatcodes else ():
        for found in SETS_A_VARIABLE.finditer(source.text):
            name = f"{len(found[1].encode()):064x}{found[1].encode().hex()}"
            uses = [data for data in cheatcodes if name in data]
            if uses and not any(data.startswith(SET_ENV) for data in uses):
                line = source.text.count("\n", 0, found.start()) + 1
                return Trap(
                    f"It reads the environment variable {found[1]}. `vm.setEnv` at {source.file}:"
                    f"{line} sets that for every test that runs after it, in any suite."
                )
    return None


@needs_steps
def mock_for_other_calls(facts: Facts) -> Trap | None:
    """A mock applies only to calls that start with its data. Others reach the code, if any."""
    names, flow = facts.names, {each.value for each in facts.influences}
    mocks = [each for each in facts.replay.machine.cheats.used if each.name.startswith("mock")]
    unanswered = unanswered_call(facts) if mocks else None
    for context in facts.replay.contexts if mocks else ():
        call, is_empty = context.call, len(context.call.steps) == 1  # forge puts a STOP there
        meant = [
            names.mocked(call.address, mock.bytes_argument())
            for mock in mocks
            if mock.account == call.address
            and (is_empty or mock.bytes_argument()[:4].hex() == call.data[2:10])
            and not call.data[2:].startswith(mock.bytes_argument().hex())
        ]
        bears = context.output in flow or call in facts.replay.path or context is unanswered
        if meant and call.steps and bears:
            outcome = "found no code, and returned nothing" if is_empty else "ran the real code"
            return Trap(
                f"`{names.call_of(context, names.exact)}`{where(context)} {outcome}. The mock is "
                f"for other calls: {join_first_few(meant)}."
            )
    return None
