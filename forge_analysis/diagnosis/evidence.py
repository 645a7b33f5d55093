"""The lines that have something to do with one failure, each with the fact that says what."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from itertools import filterfalse, islice
from typing import NamedTuple

from forge_analysis.diagnosis.data_flow import THROUGH_A_BRANCH, Influence, Start
from forge_analysis.diagnosis.location import is_helper
from forge_analysis.diagnosis.storage import Change, Read, StorageHistory
from forge_analysis.diagnosis.symptoms import MissingEffect
from forge_analysis.replay.opcodes import ARITHMETIC, JUMPI, KECCAK256
from forge_analysis.replay.replay import Replay
from forge_analysis.replay.source_points import SourcePoint
from forge_analysis.replay.steps import NOT_CONTRACTS
from forge_analysis.replay.values import PAID, Activation, CallContext, Visit

INLINED_CALLS_FOLLOWED = 2
SUBJECTS = (
    "the checked value",
    "a branch on the way",
    "a branch or a key on the way",
)  # by detours


class Role(IntEnum):
    """The most telling first."""

    DECIDES = 0
    WRITES = 1
    CALCULATES = 2
    OMITS = 3
    CALLS = 4
    CHOOSES = 5
    PASSES = 6
    RAN_LAST = 7
    RAN = 8


class Evidence(NamedTuple):
    point: SourcePoint
    role: Role
    why: str
    time: float = math.inf  # the machine's
    detours: int = 0  # as in `Influence`
    later_calls: int = 0  # that the test made after this, and that could change something


def head_of(activation: Activation) -> SourcePoint:
    return activation.visits[0].point.moved_to(activation.member.span.start)


def own_functions(replay: Replay, began: float, ended: float) -> list[Activation]:
    """The project's, outside its tests, that ran in this time."""
    return [
        each
        for each in replay.machine.activations
        if began <= each.began <= ended
        and each.member.is_function
        and replay.artifacts.is_suspectable(each.visits[0].point.outline.file)
    ]


def on_the_way_to_the_revert(frames: Sequence[SourcePoint]) -> Iterator[Evidence]:
    if not (check := next(filterfalse(is_helper, frames), None)):
        return
    yield Evidence((check.guard if check.reverts else None) or check, Role.DECIDES, "fails here")
    for caller in frames[frames.index(check) + 1 :]:
        yield Evidence(caller, Role.CALLS, "calls what failed")
        if caller.guard:
            yield Evidence(caller.guard, Role.CHOOSES, "decided to call what failed")


def callers_of(visit: Visit, why: str, influence: Influence) -> Iterator[Evidence]:
    for caller in list(visit.and_callers())[1:]:
        yield Evidence(caller.point, Role.CALLS, why, influence.value.time, influence.detours)


def in_the_flow(influences: Iterable[Influence], history: StorageHistory) -> Iterator[Evidence]:
    changes: dict[int, list[Change]] = {}
    for change in history.changes:
        changes.setdefault(change.last.time, []).append(change)
    seen = set()
    for influence in influences:
        value, mask, _, detours = influence
        if not (visit := value.visit):
            continue
        subject = SUBJECTS[detours]
        point, statement = visit.point, visit.point.statement
        if written := [each for each in changes.get(value.time, ()) if each.variable.mask & mask]:
            point, role = written[0].point or point, Role.WRITES
            why = f"writes `{written[0].variable.name}`, for {subject}"
        elif value.kind == PAID:
            role, why = Role.WRITES, "moves ether that the failed check counted"
        elif value.kind == JUMPI:
            role, why = Role.CHOOSES, "chose the way to the checked value"
        elif statement and statement.calculates and value.kind in (*ARITHMETIC, KECCAK256):
            role, why = Role.CALCULATES, f"calculates for {subject}"
        else:
            role, why = Role.PASSES, f"passes on a part of {subject}"
        if (visit, why) not in seen and (statement or role is Role.WRITES or is_blurred(visit)):
            seen.add((visit, why))
            yield Evidence(point, role, why, value.time, detours)
            if role in (Role.WRITES, Role.CALCULATES):
                yield from callers_of(visit, f"calls what made a part of {subject}", influence)
                if point.guard:  # `via_ir` may map its branch elsewhere
                    why = f"decides whether line {point.line[1]} runs"
                    yield Evidence(
                        point.guard, Role.CHOOSES, why, value.time, max(detours, THROUGH_A_BRANCH)
                    )


def is_blurred(visit: Visit) -> bool:
    """`via_ir` maps all of a short function to its head."""
    return not visit.activation.has_statements


def guards_of(missing: MissingEffect, replay: Replay) -> Iterator[tuple[Activation, SourcePoint]]:
    """The statements that could have had the effect, or the `if` around each, where they ran."""
    for activation in own_functions(replay, missing.began, missing.ended):
        for point in activation.visits[0].point.neighbours:
            if point.statement and missing.is_done_by(point.statement):
                yield activation, point if point.is_check else point.guard or point


def conditions_of(missing: MissingEffect, replay: Replay) -> Iterator[Start]:
    for activation, guard in guards_of(missing, replay):
        yield from map(Start, activation.branches.get(guard.statement, ())[-3:])


def for_a_missing_effect(missing: MissingEffect, replay: Replay) -> Iterator[Evidence]:
    for _, guard in guards_of(missing, replay):
        does = "decides whether to" if guard.is_branch or guard.is_check else "is there to"
        yield Evidence(guard, Role.DECIDES, f"{does} {missing.effect}")
    for activation in own_functions(replay, missing.began, missing.ended):
        # Only a function that the test called, or one that already checks or changes something.
        has_checks = any(p.is_check or p.reverts for p in activation.visits[0].point.neighbours)
        is_of_that_kind = (
            has_checks if missing.effect.startswith("revert") else activation.has_effects
        )
        if is_of_that_kind or not is_called_by_own_code(activation, replay):
            why = f"ran, and the call didn't {missing.effect}"
            yield Evidence(head_of(activation), Role.OMITS, why)


def is_called_by_own_code(activation: Activation, replay: Replay) -> bool:
    artifacts = replay.artifacts
    files = (each.point.outline.file for each in list(activation.visits[0].and_callers())[1:])
    return any(
        artifacts.is_suspectable(each) and not artifacts.is_dependency(each) for each in files
    )


def actions(replay: Replay) -> list[CallContext]:
    """The calls that the test, its set-up or the fuzzer made, except for views."""
    suite = replay.trace.suite_address
    return [
        each
        for each in replay.machine.contexts
        if each.address != suite
        and (not each.parent or each.parent.address == suite)
        and not (each.call.is_static or each.call.address in NOT_CONTRACTS)
    ]


def changing_functions(action: CallContext, replay: Replay) -> Iterator[SourcePoint]:
    ran = own_functions(replay, action.began, action.ended or math.inf)
    return (head_of(each) for each in ran if each.member.may_change_state)


def in_the_tests_calls(history: StorageHistory) -> Iterator[Evidence]:
    replay = history.replay
    own = [each for each in actions(replay) if each.began >= replay.machine.began]
    times = [each.last.time for each in history.changes if not each.changes_nothing]
    for action in own:
        is_idle = not any(action.began < time < action.ended for time in times)
        heads = changing_functions(action, replay)
        if is_idle and action.call.ok and not action.call.creates:
            why = "ran in a call that changed no storage"
            yield from (Evidence(each, Role.OMITS, why, action.began) for each in islice(heads, 1))
        if action is own[-1]:
            yield from (
                Evidence(each, Role.RAN_LAST, "ran in the test's last call") for each in heads
            )


def beside_the_unwritten(read: Read, history: StorageHistory) -> Iterator[Evidence]:
    """The writes to its struct's other members, and to its mapping under other keys."""
    variable = read.variable
    for each in history.changes:
        is_sibling = len(variable.path) > 1 and each.variable.path[:-1] == variable.path[:-1]
        is_alike = each.variable.under_any_key == variable.under_any_key
        if each.point and each.account == read.account and (is_sibling or is_alike):
            why = f"`{each.variable.name}`, and nothing writes `{variable.name}`"
            found = Evidence(
                each.point, Role.OMITS, f"writes {why}", each.last.time, read.influence.detours
            )
            yield found
            for caller in list(each.last.visit.and_callers())[1:] if each.last.visit else ():
                yield found._replace(
                    point=caller.point, role=Role.CALLS, why=f"leads to a write of {why}"
                )


def for_a_missing_write(read: Read, history: StorageHistory) -> Iterator[Evidence]:
    """Since the variable's last write, the calls that had it or its struct in hand."""
    path, time = read.variable.path, read.influence.value.time
    if (
        read.influence.detours
        or read.influence.calculations > 1
        or history.replay.machine.forgotten
    ):
        return
    since = max((each.last.time for each in history.changes_before(read)), default=0)
    entry = next((path[: n + 1] for n, part in enumerate(path) if part[0] == "["), path[:1])
    why = f"ran in a call that used `{''.join(entry)}`, and left `{read.variable.name}` as it was"
    later = [a for a in actions(history.replay) if since < a.began < a.ended < time and a.call.ok]
    for last in later[-1:] if later[-1:] == actions(history.replay)[-1:] else ():
        unchanged = f"ran in the last call, which left `{read.variable.name}` as it was"
        for head in (
            changing_functions(last, history.replay)
            if last.began > history.replay.machine.began
            else ()
        ):
            yield Evidence(head, Role.OMITS, unchanged)
    for access in history.accesses:
        is_later = any(each.began < access.time < each.ended for each in later)
        if not (is_later and access.visit and access.detail.address == read.account):
            continue
        if any(each.path[: len(entry)] == entry for each in history.names.variables(access)):
            users = (each.activation for each in access.visit.and_callers())
            heads = (head_of(each) for each in users if each.member.may_change_state)
            yield from (Evidence(each, Role.OMITS, why, access.time) for each in heads)


def for_a_missing_payment(account: str, time: int, replay: Replay) -> Iterator[Evidence]:
    """The check read a balance that the last call left alone."""
    for action in [each for each in actions(replay) if 0 < each.ended < time][-1:]:
        made = [each for each in replay.machine.payments if action.began < each.time < action.ended]
        if any(account in payment.detail for payment in made):
            return
        for visit in (visit for each in made if each.visit for visit in each.visit.and_callers()):
            yield Evidence(
                visit.point, Role.WRITES, "leads to a payment, but not to the checked account"
            )
        why = "ran in a call that left the checked balance as it was"
        yield from (Evidence(each, Role.OMITS, why) for each in changing_functions(action, replay))


def in_what_ran(replay: Replay) -> Iterator[Evidence]:
    """This matters only for a function that has changed. The optimizer may hide one that ran."""
    activations = {each.member: each for each in replay.machine.activations}
    for activation in filter(lambda each: each.member.is_function, activations.values()):
        heads, program = [head_of(activation)], activation.context.program
        yield Evidence(heads[0], Role.RAN, "its function ran", activation.began)
        if not (program and replay.artifacts.optimized):
            continue
        for _ in range(INLINED_CALLS_FOLLOWED):
            points = (point for head in heads for point in (head, *head.neighbours))
            heads = list({c.member: c for p in points for c in program.callees(p)}.values())
            yield from (Evidence(each, Role.RAN, "a function that ran calls it") for each in heads)
