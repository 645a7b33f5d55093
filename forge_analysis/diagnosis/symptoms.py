"""What failed: the values that a check compared, and where to start following them."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import filterfalse
from typing import NamedTuple

from forge_analysis.diagnosis.data_flow import Start, bytes_mask, is_guessed
from forge_analysis.diagnosis.location import is_helper
from forge_analysis.diagnosis.operands import compared_values, overflow
from forge_analysis.replay.cheats import EXPECTS_A_REVERT, Cheatcode, cheatcode_of
from forge_analysis.replay.decoding import declaration_of, head_size, is_dynamic
from forge_analysis.replay.machine import BOUND
from forge_analysis.replay.names import Names
from forge_analysis.replay.opcodes import PANIC, signed
from forge_analysis.replay.replay import Replay
from forge_analysis.replay.source_points import SourcePoint
from forge_analysis.replay.steps import NOT_CONTRACTS, VM_ADDRESS, Log
from forge_analysis.replay.values import CallContext, Emitted, Value
from forge_analysis.solidity.outline import Statement
from forge_test_mcp import Json, join_first_few


class MissingEffect(NamedTuple):
    """Something that a call should have done."""

    began: int  # the time in which it should have
    ended: float
    effect: str  # such as "emit Paid"
    word: str  # of a statement that would do it; empty for any revert

    def is_done_by(self, statement: Statement) -> bool:
        if self.word:
            return self.word in statement.words
        return statement.words[0] == "require" or statement.verb.startswith("revert")


@dataclass(frozen=True)
class Symptom:
    starts: Sequence[Start] = ()
    values: Mapping[str, str] = field(default_factory=dict)
    cause: str = ""
    missing: MissingEffect | None = None


def cheatcode_calls(replay: Replay, *wanted: str) -> list[CallContext]:
    return [each for each in replay.contexts if cheatcode_of(each.call).name in wanted]


def next_call(replay: Replay, after: CallContext) -> CallContext | None:
    """The call to which an expectation or a prank applies."""
    later = replay.contexts[replay.contexts.index(after) + 1 :]
    siblings = (each for each in later if each.parent is after.parent)
    return next((each for each in siblings if each.call.address not in NOT_CONTRACTS), None)


UNMET_EVENT = re.compile(r"\blog\b|param mismatch|emit|^(?!Error)\w+ != expected \w+$")


def events_of(event: Emitted) -> Mapping[int, Json]:
    return event.context.program.events if event.context.program else {}


def unmet_event(names: Names) -> Symptom | None:
    """`vm.expectEmit`: compare the expected event with the most similar one that was emitted."""
    replay = names.replay
    if not UNMET_EVENT.search(replay.trace.result.reason):
        return None
    for cheatcode in cheatcode_calls(replay, "expectEmit"):
        own = (e for e in replay.machine.events if e.context is cheatcode.parent)
        wanted = next((each for each in own if each.data.time > cheatcode.ended), None)
        action = next_call(replay, cheatcode)
        while action and action.call.is_static:
            action = next_call(replay, action)
        if not wanted:
            continue
        if not action:
            return Symptom(cause="No call that could emit the event follows `vm.expectEmit`.")
        ended = action.ended or math.inf
        emitted = [each for each in replay.machine.events if action.began < each.data.time <= ended]
        alike = [each for each in emitted if each.log.topics[:1] == wanted.log.topics[:1]]
        if any(satisfies(each, wanted.log, cheatcode_of(cheatcode.call)) for each in alike):
            continue
        if alike:
            return differing_event(wanted, alike, names)
        expected, *others = (names.exact.event(e.log, events_of(e)) for e in (wanted, *emitted))
        cause = f"Expected {expected}, but the call emitted {join_first_few(others) or 'nothing'}."
        name = expected.partition("(")[0]
        return Symptom(
            cause=cause, missing=MissingEffect(action.began, ended, f"emit {name}", name)
        )
    return None


def satisfies(event: Emitted, expected: Log, cheatcode: Cheatcode) -> bool:
    """Whether it is the expected event, in the parts that this `expectEmit` checks."""
    words = list(map(cheatcode.word, range(len(cheatcode.types))))
    checks = words[:4] if len(words) >= 4 else [1, 1, 1, 1]  # three topics, and the data
    if "address" in cheatcode.types and words[-1] != int(event.context.address, 16):
        return False
    pairs = zip(checks, event.log.topics[1:], expected.topics[1:], strict=False)
    return (
        len(event.log.topics) == len(expected.topics)
        and all(actual == wanted for is_checked, actual, wanted in pairs if is_checked)
        and (not checks[3] or event.log.data == expected.data)
    )


def sources_of_fields(event: Emitted) -> Iterator[Start]:
    topics, offset, size = iter(event.topics[1:]), 0, len(event.log.data)
    for parameter in declaration_of(event.log, events_of(event))["inputs"]:
        if parameter["indexed"]:
            yield Start(next(topics))
        else:
            length = size if is_dynamic(parameter) else head_size(parameter)
            yield Start(event.data, bytes_mask(size, offset, length))
            offset += head_size(parameter)


def differing_event(wanted: Emitted, alike: Sequence[Emitted], names: Names) -> Symptom:
    _, expected = names.exact.event_fields(wanted.log, events_of(wanted))

    def differences(event: Emitted) -> list[tuple[str, str, str, Start]]:
        _, fields = names.exact.event_fields(event.log, events_of(event))
        rows = zip(
            fields, expected.values(), fields.values(), sources_of_fields(event), strict=False
        )
        return [row for row in rows if row[1] != row[2]]

    event = min(alike, key=lambda each: len(differences(each)))
    visit = event.data.visit
    emitter = "{}:{}".format(*visit.point.line) if visit else names.account(event.context.address)
    one, other = (names.exact.event(each.log, events_of(each)) for each in (wanted, event))
    both = f"Expected {one}, and {emitter} emitted {other}."
    if len(event.log.topics) != len(wanted.log.topics):
        return Symptom(cause=f"{both} The two declarations differ in which fields are `indexed`.")
    if not (rows := differences(event)):
        return Symptom(cause=f"{both} It came from another address, or in another order.")
    values: dict[str, str] = {}
    for name, wanted_text, text, _ in rows:
        values |= {f"{name} (expected)": wanted_text, f"{name} (emitted)": text}
    cause = f"{both} They differ in {', '.join(row[0] for row in rows)}."
    return Symptom([row[3] for row in rows], values, cause)


def unmet_call(names: Names) -> Symptom | None:
    """`vm.expectCall`: compare the expected call with those of its function that were made."""
    replay = names.replay
    if not (awaited := re.search(r"call to (0x\w+) with data 0x(\w*)", replay.trace.result.reason)):
        return None
    account, data = awaited[1].lower(), bytes.fromhex(awaited[2])
    made = [
        c
        for c in replay.contexts
        if (c.call.address, c.call.data[2:10]) == (account, data[:4].hex())
    ]
    texts = join_first_few([names.call_of(each, names.exact) for each in made])
    cause = (
        f"Expected {names.mocked(account, data)}, and the test led to {texts or 'no such call'}."
    )
    if not made:
        name = (names.function(account, data) or {}).get("name", "call")
        missing = MissingEffect(replay.machine.began, math.inf, f"call `{name}`", name)
        return Symptom(cause=cause, missing=missing)
    starts = [
        Start(each.input, bytes_mask(len(actual), at, 32))
        for each in made
        for actual in [bytes.fromhex(each.call.data[2:])]
        for at in range(4, min(len(data), len(actual)), 32)
        if each.input and actual[at : at + 32] != data[at : at + 32]
    ]
    return Symptom(starts, cause=cause)


def unmet_revert(names: Names) -> Symptom | None:
    """`vm.expectRevert`: the call succeeded, or reverted with something else."""
    replay = names.replay
    reason, cheatcodes = replay.trace.result.reason, cheatcode_calls(replay, *EXPECTS_A_REVERT)
    if not cheatcodes or not re.search(r"did not revert|!= expected|as expected, but", reason):
        return None
    word = expected_error(cheatcode_of(cheatcodes[-1].call).bytes_argument(), names)
    action = next_call(replay, cheatcodes[-1])
    effect = f"revert with {word}" if word else "revert"
    missing = MissingEffect(
        cheatcodes[-1].ended, action.ended if action else math.inf, effect, word
    )
    if "did not revert" in reason:
        return Symptom(missing=missing)
    actual = failed_check(names) or Symptom()
    is_that_error = action and word == expected_error(bytes.fromhex(action.call.output[2:]), names)
    return actual if is_that_error else replace(actual, missing=missing)


def expected_error(data: bytes, names: Names) -> str:
    """How the source would spell an error: its name, or its string."""
    if not (entry := names.artifacts.errors.get(data[:4])):
        return f'"{data.decode()}"' if re.fullmatch(rb"[ -~]+", data) else ""
    is_a_string = entry["name"] == "Error"
    return names.exact.decode(entry["inputs"], data[4:])[0] if is_a_string else entry["name"]


def operand_names(replay: Replay) -> list[str]:
    """The arguments of the failed assertion, as the test wrote them."""
    for point in replay.frames():
        for call in point.statement.calls if point.statement else ():
            if point.statement and call.name.startswith("assert"):
                return [point.statement.source_of(argument) for argument in call.arguments]
    return []


def may_assert(point: SourcePoint) -> bool:
    """By itself, or in a helper or a library that it calls."""
    return any(
        call.name.startswith(("assert", "assume")) or not call.receiver[:1].islower()
        for call in (point.statement.calls if point.statement else ())
    )


def assertion_symptom(replay: Replay, starts: Sequence[Start], texts: Sequence[str]) -> Symptom:
    names = operand_names(replay)
    literals = [name for name in names[: len(texts)] if re.fullmatch(r"-?(0|[1-9]\d*)", name)]
    if all(re.fullmatch(r"-?\d+", text) for text in texts) and texts and set(literals) - set(texts):
        names, replay.in_doubt = [], True  # the optimizer merged this assertion with another
    if replay.artifacts.optimized and not all(map(may_assert, replay.frames()[:1])):
        replay.in_doubt = True  # the rest of its function runs another function's code
    pairs = zip(names or ("left", "right"), texts, strict=False)
    return Symptom(starts, dict(pairs))


def failed_cheatcode_assertion(names: Names) -> Symptom | None:
    """forge-std's assertions call the VM, so their operands are that call's arguments."""
    replay, failed = names.replay, names.replay.failed_call
    if not (failed and failed.input and failed.call.address == VM_ADDRESS.lower()):
        return None
    data = bytes.fromhex(failed.call.data[2:])
    entry = replay.artifacts.function(failed.call.data[:10])
    if not (entry and entry["name"].startswith("assert")):
        return Symptom([Start(failed.input)])
    count = 1 if entry["name"] in ("assertTrue", "assertFalse") else 2
    operands = entry["inputs"][:count]
    size = len(data) if any(map(is_dynamic, operands)) else 32 * count
    start = Start(failed.input, bytes_mask(len(data), 4, size))
    return assertion_symptom(replay, [start], names.exact.decode(operands, data[4:]))


def deciding_branches(context: CallContext) -> list[Value]:
    """The branches of the last statement that chose or checked something in a call."""
    branches = (
        (visit.branches[-1].time, visit)
        for activation in context.activations
        for visit in activation.visits
        if visit.branches and (visit.point.is_branch or visit.point.is_check)
    )
    _, visit = max(branches, key=lambda each: each[0], default=(0, None))
    return visit.branches[-3:] if visit else []


def failed_soft_assertion(names: Names) -> Symptom | None:
    """ds-test's assertions compare in Solidity, and then log their operands."""
    replay = names.replay
    failed = next(
        (each for each in reversed(replay.contexts) if each.call.soft_failure_step is not None),
        None,
    )
    if not failed or failed.call not in replay.path:
        return None
    logged = dict(
        re.findall(r"(Left|Right|Actual|Expected|Value \w): ([^,)]+)", replay.trace.result.reason)
    )
    texts = [
        logged[name]
        for name in ("Left", "Actual", "Value a", "Right", "Expected", "Value b")
        if name in logged
    ]
    return assertion_symptom(replay, [Start(each) for each in deciding_branches(failed)], texts)


def failed_check(names: Names) -> Symptom | None:
    """A revert: the last branch before it has the condition."""
    replay = names.replay
    if (failed := replay.failed_call) and failed.call.status == "OutOfFunds" and failed.sent:
        return Symptom([Start(failed.sent)])
    if not failed or not (branch := failed.last_branch):
        return None
    frames = replay.frames()
    check = next(filterfalse(is_helper, frames), None)
    if check and check.reverts:
        check = check.guard or check
    branches = [branch]
    if check and (check.is_branch or check.is_check):  # the last may be in the revert's own code
        visits = (visit for each in failed.activations for visit in reversed(each.visits))
        own = next((s for s in visits if s.branches and s.point.statement is check.statement), None)
        branches = own.branches[-3:] if own else branches
    starts = [Start(each) for each in {*branches, branch}]
    if not (check and check.statement) or not replay.machine.contradictions.isdisjoint(branches):
        return Symptom(starts)  # what the machine computed is not what the EVM did
    if not failed.call.output.startswith(PANIC) or failed.call.output.endswith("01"):  # `assert`
        return Symptom(starts, compared_values(branches[-1], check.statement, names))
    if failed.call.output.endswith("11") and (found := overflow(branch, check.statement)):
        operation, cause, values = found
        return Symptom([Start(each) for each in operation.inputs], values, cause)
    return Symptom([Start(branch)])


SYMPTOMS = (
    unmet_event,
    unmet_call,
    unmet_revert,
    failed_cheatcode_assertion,
    failed_soft_assertion,
    failed_check,
)


def bounded_inputs(replay: Replay) -> dict[str, str]:
    """What each `x = bound(…)` in the test gave."""
    found = {}
    for activation, result in replay.machine.returned:
        calls = [activation.member]
        visit = activation.caller
        while visit and visit.point.member.name in BOUND:
            calls.append(visit.point.member)
            visit = visit.activation.caller
        # The signed `bound` calls the unsigned one, on shifted numbers.
        types = [member.parameters[0][0].canonical for member in calls if member.parameters]
        if visit and (statement := visit.point.statement) and types and types[0] == types[-1]:
            arguments = [call for call in statement.calls if call.name in BOUND]
            if len(arguments) == 1 and arguments[0].arguments and not is_guessed(result):
                name = f"bound({statement.source_of(arguments[0].arguments[0])})"
                is_plain = (
                    statement.assigns
                    and statement.words[-1] == ")"
                    and not statement.calculates_outside_calls
                )
                number = signed(result.number) if types[0].startswith("int") else result.number
                found[statement.assigns if is_plain else name] = str(number)
    return found
