"""The lines that have something to do with one failure, each with the fact that says what."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from itertools import filterfalse
from typing import NamedTuple

from forge_analysis.diagnosis.data_flow import THROUGH_A_BRANCH, Influence, Start, without_copies
from forge_analysis.diagnosis.location import is_helper
from forge_analysis.diagnosis.storage import Read, StorageHistory
from forge_analysis.diagnosis.symptoms import MissingEffect
from forge_analysis.replay.opcodes import ARITHMETIC, JUMPI, KECCAK256
from forge_analysis.replay.replay import Replay
from forge_analysis.replay.source_points import SourcePoint
from forge_analysis.replay.steps import NOT_CONTRACTS
from forge_analysis.replay.values import PAID, Activation, CallContext, Value, Visit
from forge_test_mcp import grouped

INLINED_CALLS_FOLLOWED = 2
# By the detours of an influence.
SUBJECTS = ("the checked value", "a branch on the way", "a branch or a key on the way")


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

    def at_callers_of(self, visit: Visit | None, why: str) -> Iterator[Evidence]:
        for caller in list(visit.and_callers())[1:] if visit else ():
            yield self._replace(point=caller.point, role=Role.CALLS, why=why)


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


def in_all_of(action: CallContext, role: Role, why: str, replay: Replay) -> list[Evidence]:
    """At the head of each function that ran in it and may change state."""
    ran = own_functions(replay, action.began, action.ended or math.inf)
    return [Evidence(head_of(f), role, why, action.began) for f in ran if f.member.may_change_state]


# ── What happened


def on_the_way_to_the_revert(frames: Sequence[SourcePoint]) -> Iterator[Evidence]:
    if not (check := next(filterfalse(is_helper, frames), None)):
        return
    guard, why = check.guard if check.reverts else None, "fails here"
    if (guard or check).line != frames[0].line:
        why = "decides to revert" if guard else "calls the helper that fails"
    yield Evidence(guard or check, Role.DECIDES, why)
    for caller in frames[frames.index(check) + 1 :]:
        yield Evidence(caller, Role.CALLS, "calls what failed")
        if caller.guard:
            yield Evidence(caller.guard, Role.CHOOSES, "decided to call what failed")


def is_between_statements(value: Value, visit: Visit, is_optimized: bool) -> bool:
    """The optimizer maps some of a statement's own code there, and `via_ir` a whole function."""
    if is_optimized:
        return not visit.point.statement and visit.activation.has_statements
    return value.is_between_statements or not visit.point.statement


def is_a_calculation(value: Value) -> bool:
    """solc's clean-up of a short type is none."""
    return value.kind in (*ARITHMETIC, KECCAK256) and without_copies(value) is value


def in_the_flow(influences: Iterable[Influence], history: StorageHistory) -> Iterator[Evidence]:
    changes = {each[0].last: each for each in grouped(history.changes, lambda each: each.last)}
    seen, is_optimized = set(), bool(history.replay.artifacts.optimized)
    for value, mask, _, detours in influences:
        if not (visit := value.visit):
            continue
        point, statement, subject = visit.point, visit.point.statement, SUBJECTS[detours]
        if written := [each for each in changes.get(value, ()) if each.variable.mask & mask]:
            point, role = written[0].point or point, Role.WRITES
            same = " without changing it" if written[0].changes_nothing else ""
            why = f"writes `{written[0].variable.name}`{same}, for {subject}"
        elif value.kind == PAID:
            role, why = Role.WRITES, "moves ether that the failed check counted"
        elif is_between_statements(value, visit, is_optimized):
            continue
        elif value.kind == JUMPI:
            role, why = Role.CHOOSES, "chose the way to the checked value"
        elif statement and statement.calculates and is_a_calculation(value):
            role, why = Role.CALCULATES, f"calculates for {subject}"
        else:
            role, why = Role.PASSES, f"passes on a part of {subject}"
        if (visit, why) in seen:
            continue
        seen.add((visit, why))
        yield (found := Evidence(point, role, why, value.time, detours))
        if role in (Role.WRITES, Role.CALCULATES):
            yield from found.at_callers_of(visit, f"calls what made a part of {subject}")
            if point.chooser:  # `via_ir` may map its branch elsewhere
                why, detours = (
                    f"decides whether line {point.line[1]} runs",
                    detours or THROUGH_A_BRANCH,
                )
                yield Evidence(point.chooser, Role.CHOOSES, why, value.time, detours)


def in_what_ran(replay: Replay) -> Iterator[Evidence]:
    """The optimizer may inline a function without a trace, so those that are named count too."""
    why = "ran in the last call, views apart, to a contract that the test uses"
    used = {each.address for each in replay.machine.contexts if each.began >= replay.machine.began}
    for last in [each for each in actions(replay) if each.address in used][-1:]:
        yield from in_all_of(last, Role.RAN_LAST, why, replay)
    activations = {each.member: each for each in replay.machine.activations}
    failing = replay.frames()[:1]
    for activation in filter(lambda each: each.member.is_function, activations.values()):
        heads, program = [head_of(activation)], activation.context.program
        yield Evidence(heads[0], Role.RAN, "its function ran", activation.began)
        if not program:
            continue
        for point in (each for each in failing if each.member is activation.member):
            for callee in program.callees(point):
                why = "the failing statement names it"
                yield Evidence(callee, Role.CALLS, why, detours=THROUGH_A_BRANCH)
        for _ in range(INLINED_CALLS_FOLLOWED if replay.artifacts.optimized else 0):
            points = (point for head in heads for point in (head, *head.neighbours))
            heads = list({c.member: c for p in points for c in program.callees(p)}.values())
            yield from (Evidence(each, Role.RAN, "a function that ran names it") for each in heads)


# ── What didn't happen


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
    """Those guards, the function that was called, and the others that check or change something."""
    for _, guard in guards_of(missing, replay):
        does = "decides whether to" if guard.is_branch or guard.is_check else "is there to"
        yield Evidence(guard, Role.DECIDES, f"{does} {missing.effect}")
    for each in own_functions(replay, missing.began, missing.ended):
        has_checks = any(p.is_check or p.reverts for p in each.visits[0].point.neighbours)
        is_of_that_kind = has_checks if missing.effect.startswith("revert") else each.has_effects
        if is_of_that_kind or not each.caller or each.caller.activation.context is not each.context:
            yield Evidence(head_of(each), Role.OMITS, f"ran, and the call didn't {missing.effect}")


def in_idle_calls(history: StorageHistory) -> Iterator[Evidence]:
    replay = history.replay
    times = [each.last.time for each in history.changes if not each.changes_nothing]
    for action in actions(replay):
        is_own = action.began >= replay.machine.began and action.call.ok and not action.call.creates
        if is_own and not any(action.began < time < action.ended for time in times):
            yield from in_all_of(
                action, Role.OMITS, "ran in a call that changed no storage", replay
            )[:1]


def beside_the_unwritten(read: Read, history: StorageHistory) -> Iterator[Evidence]:
    """The writes to its struct's other members, and to its mapping under other keys."""
    variable, detours = read.variable, read.influence.detours
    for each in history.changes:
        is_sibling = len(variable.path) > 1 and each.variable.path[:-1] == variable.path[:-1]
        is_alike = each.variable.under_any_key == variable.under_any_key
        if each.point and each.account == read.account and (is_sibling or is_alike):
            what = f"`{each.variable.name}`, and nothing writes `{variable.name}`"
            yield (
                found := Evidence(each.point, Role.OMITS, f"writes {what}", each.last.time, detours)
            )
            yield from found.at_callers_of(each.last.visit, f"leads to a write of {what}")


def for_a_missing_write(read: Read, history: StorageHistory) -> Iterator[Evidence]:
    """Since its last write: the test's last call, and the functions that had its struct in hand."""
    replay, path, name = history.replay, read.variable.path, read.variable.name
    load, _, calculations, detours = read.influence
    if detours or calculations > 1 or replay.machine.forgotten:
        return
    since = max((each.last.time for each in history.changes_before(read)), default=0)
    own = [each for each in actions(replay) if each.began >= replay.machine.began]
    later = [each for each in own if since < each.began < each.ended < load.time and each.call.ok]
    if later and later[-1] is own[-1]:
        why = f"ran in the last call that isn't a view, which left `{name}` as it was"
        yield from in_all_of(later[-1], Role.OMITS, why, replay)
    entry = next((path[: n + 1] for n, part in enumerate(path) if part[0] == "["), path[:1])
    why = f"ran in a call that used `{''.join(entry)}`, and left `{name}` as it was"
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
            yield Evidence(visit.point, Role.WRITES, "leads to a payment to another account")
        yield from in_all_of(
            action, Role.OMITS, "ran in a call that left that balance alone", replay
        )
