"""The story of a test: each call that it made, and what that changed which bears on the failure.

ann: pool.requestExit(Senior, 2e18) ⇒ queued: 0 → 2e18 (_queue, Pool.sol:148) [incl. _checkOpen]
"""

from __future__ import annotations

import math
import posixpath
from collections.abc import Iterator, Sequence
from itertools import groupby

from forge_analysis.diagnosis.data_flow import Influence, statement_of
from forge_analysis.diagnosis.evidence import own_functions
from forge_analysis.diagnosis.storage import Change, Read, StorageHistory
from forge_analysis.failures import StoryLine
from forge_analysis.replay.cheats import FORKS, ROLLBACKS, SETS_THE_BLOCK, SNAPSHOTS, cheatcode_of
from forge_analysis.replay.opcodes import BALANCE, SELFBALANCE
from forge_analysis.replay.replay import Replay
from forge_analysis.replay.source_points import SourcePoint
from forge_analysis.replay.stand_ins import StandIns
from forge_analysis.replay.steps import NOT_CONTRACTS
from forge_analysis.replay.values import GUESSED, Activation, CallContext, Value
from forge_test_mcp import grouped

CHANGES_AN_ACCOUNT = ("deal", "etch", "store", "mockCall", "mockCallRevert")
CHANGES_THE_CHAIN = (*SETS_THE_BLOCK, *SNAPSHOTS, *ROLLBACKS, *FORKS, "clearMockedCalls", "fee")
UNITS = {"days": 86_400, "hours": 3_600, "seconds": 1}
CHANGES_IN_A_LINE, FUNCTIONS_IN_A_LINE, LONGEST_RESULT = 8, 8, 90
MEMBERS_OF_A_FILLED_STRUCT = 3
LONGEST_CYCLE, CYCLES_WORTH_FOLDING = 6, 4


def place_of(point: SourcePoint | None) -> str:
    if not point:
        return ""
    return f" ({point.member.name}, {posixpath.basename(point.line[0])}:{point.line[1]})"


def has_work(activation: Activation) -> bool:
    """A pure function without parameters is only a constant, such as a namespace's slot."""
    return bool(activation.member.parameters) or "pure" not in activation.member.attributes


def duration(seconds: int) -> str:
    unit, size = next(each for each in UNITS.items() if seconds % each[1] == 0)
    return f"{seconds // size:+} {unit}"


def is_the_suite(context: CallContext, replay: Replay) -> bool:
    """Or a library that runs as the suite, or `vm.deployCode`."""
    *inner, root = context.and_callers()
    return root.address == replay.trace.suite_address and all(
        each.call.delegates or (each.call.address in NOT_CONTRACTS and each.call.calls)
        for each in inner
    )


def action_of(context: CallContext, replay: Replay) -> CallContext | None:
    """The call of the test, or of the fuzzer, that this one is a part of."""
    inside = [each for each in context.and_callers() if not is_the_suite(each, replay)]
    return inside[-1] if inside else None


class Story:
    def __init__(
        self, history: StorageHistory, influences: Sequence[Influence], reads: Sequence[Read]
    ) -> None:
        self.history, self.names, self.replay = history, history.names, history.replay
        self.spelling, self.flow = self.names.brief, {each.value for each in influences}
        self.asked = {each.detail for each in self.flow if each.kind == GUESSED}  # opcodes
        self.called = {each.call.address for each in self.replay.contexts}
        self.last_runs = {each.member: each for each in self.own_functions(0, math.inf)}
        namesakes = grouped(self.last_runs, lambda member: member.name)
        self.shared_names = {each[0].name for each in namesakes if each[1:]}
        self.calculated = {
            value.visit.activation
            for value, _, _, detours in influences
            if not detours and value.visit and (each := statement_of(value)) and each.calculates
        }
        self.time: int | None = None
        # A write under another key may be what went wrong.
        keyed = (r for r in reads if not r.influence.detours or history.is_never_written(r))
        direct = {(each.account, each.variable.under_any_key) for each in keyed}
        exact = {change for read in reads for change in history.changes_before(read)}
        self.changes = [
            each
            for each in history.changes
            if (each in exact or (each.account, each.variable.under_any_key) in direct)
            and (each.last in self.flow or not each.changes_nothing)
        ]

    def own_functions(self, began: float, ended: float) -> list[Activation]:
        ran = own_functions(self.replay, began, ended)
        is_dependency = self.replay.artifacts.is_dependency
        return [each for each in ran if not is_dependency(each.visits[0].point.outline.file)]

    def lines(self) -> list[StoryLine]:
        by_action: dict[CallContext | None, list[Change]] = {}
        for change in self.changes:
            by_action.setdefault(action_of(change.context, self.replay), []).append(change)
        told: list[tuple[int, object, StoryLine]] = []  # the time, what it is like, the line
        for change in by_action.get(None, ()):
            text = f"test ⇒ {self.changes_text([change], change.account)}"
            told.append((change.last.time, change.point, StoryLine(text)))
        for context in self.replay.machine.contexts:
            call = context.call
            if call.address in NOT_CONTRACTS:
                line = self.cheatcode_line(context, by_action.get(context, []))
            elif action_of(context, self.replay) is context:
                line = self.call_line(context, by_action.get(context, []))
            else:
                continue
            told += [(context.began, (call.address, call.data[:10]), line)] if line else []
        told.sort(key=lambda each: each[0])
        lines = [self.with_phase(time, line) for time, _, line in told]
        return list(without_repeats(lines, [shape for _, shape, _ in told]))

    def is_set_up(self, time: int) -> bool:
        return time < self.replay.machine.began

    def with_phase(self, time: int, line: StoryLine) -> StoryLine:
        return StoryLine(f"(set-up) {line.text}", line.bears) if self.is_set_up(time) else line

    def cheatcode_line(self, context: CallContext, changes: Sequence[Change]) -> StoryLine | None:
        cheatcode = cheatcode_of(context.call)
        name, word = cheatcode.name, cheatcode.word(0)
        types = [{"type": each} for each in cheatcode.types]
        arguments = self.spelling.decode(types, cheatcode.data)
        bears = name in ROLLBACKS or SETS_THE_BLOCK.get(name) in self.asked
        if name == "store" and cheatcode.account in NOT_CONTRACTS:  # how ds-test marks a failure
            return None
        if name == "etch" and word == StandIns.RUNTIME_CODE_AT:  # our own, and not the test's
            return None
        if name == "store":
            bears = bool(changes)
        elif name == "deal":
            bears = not self.asked.isdisjoint((BALANCE, SELFBALANCE))
        elif name in CHANGES_AN_ACCOUNT:
            bears = cheatcode.account in self.called
        elif name not in CHANGES_THE_CHAIN:
            return None
        if name.startswith("mock"):
            arguments[:-1] = [self.names.mocked(cheatcode.account, cheatcode.bytes_argument())]
        text = f"vm.{name}({', '.join(arguments)})"
        if name == "warp":
            text += f" {duration(word - self.time)}" if self.time not in (None, word) else ""
            self.time = word
        elif name in (*ROLLBACKS, *FORKS):
            self.time = None
        if context.parent and (action := action_of(context.parent, self.replay)):
            text += f" during {self.names.call_of(action, self.spelling)}"
        text += f" ⇒ {self.changes_text(changes, cheatcode.account)}" if changes else ""
        return StoryLine(text, bears) if bears or not self.is_set_up(context.began) else None

    def call_line(self, action: CallContext, changes: Sequence[Change]) -> StoryLine | None:
        call, ended = action.call, action.ended or self.replay.machine.time
        payments = [
            self.payment_text(each)
            for each in self.replay.machine.payments
            if action.began < each.time <= ended
            and not self.asked.isdisjoint((BALANCE, SELFBALANCE))
            and not (each.visit and self.history.is_reverted(each.visit.activation.context))
        ]
        effects = "; ".join(filter(None, [self.changes_text(changes, call.address), *payments]))
        gives_a_value = action.output in self.flow and not call.creates
        bears = bool(effects) or gives_a_value or call in self.replay.path or not call.ok
        if self.is_set_up(action.began) and not effects:
            return None
        text = self.names.call_of(action, self.spelling)
        if action.prank or not (call.is_static and call.ok):
            text = f"{self.names.account(action.sender)}: {text}"
        result = self.names.result_of(action, self.spelling) if call.ok else ""
        text += f" = {result}" if 0 < len(result) <= LONGEST_RESULT else ""
        text += f" ⇒ {effects}" if effects else ""
        if not call.ok:
            error = self.names.error(bytes.fromhex(call.output[2:]), self.spelling)
            text += f"{'; then' if effects else ''} reverts with {error}"
        is_an_act = not (call.is_static or call.creates)
        if bears or is_an_act:
            text += self.other_functions(action, changes)
        return StoryLine(text, bears or (is_an_act and action.began > self.last_change))

    @property
    def last_change(self) -> int:
        """A later call that changes nothing of this may be the one that should have."""
        return self.changes[-1].last.time if self.changes else 0

    def payment_text(self, payment: Value) -> str:
        payer, payee = map(self.names.account, payment.detail)
        amount = self.spelling.number(payment.number)
        place = payment.visit.point if payment.visit else None
        return f"{payer} pays {payee} {amount} wei{place_of(place)}"

    def changes_text(self, changes: Sequence[Change], home: str) -> str:
        texts = list(self.folded(changes, home))
        if len(texts) > CHANGES_IN_A_LINE:
            half = CHANGES_IN_A_LINE // 2
            texts[half:-half] = [f"… {len(texts) - 2 * half} more"]
        return "; ".join(texts)

    def folded(self, changes: Sequence[Change], home: str) -> Iterator[str]:
        """A struct that is filled is one entry, and so are the changes of one line."""

        def struct_of(change: Change) -> object:
            path, is_new = (
                change.variable.path,
                not change.variable.bits_of(change.first.detail.before),
            )
            member = change.point and change.point.member
            return (change.account, path[:-1], member) if is_new and path[-1][0] == "." else change

        for _, run in groupby(changes, struct_of):
            if len(members := list(run)) >= MEMBERS_OF_A_FILLED_STRUCT:
                yield self.filling_text(members, home)
                continue
            for alike in grouped(members, lambda each: place_of(each.point)):
                texts = (self.history.text_of(each, self.spelling, home) for each in alike)
                yield ", ".join(texts) + place_of(alike[0].point)

    def filling_text(self, members: Sequence[Change], home: str) -> str:
        first = members[0]
        struct = first.variable._replace(path=first.variable.path[:-1])
        values = ", ".join(
            f"{each.variable.path[-1][1:]}: "
            + self.history.value_of(each.variable, each.last, self.spelling)
            for each in members
        )
        lines = sorted({each.point.line[1] for each in members if each.point})
        place = place_of(first.point)
        if len(lines) > 1:
            place = f"{place.rpartition(':')[0]}:{lines[0]}-{lines[-1]})"
        return f"{self.history.name_of(first.account, struct, home)} gets {{{values}, …}}{place}"

    def other_functions(self, action: CallContext, changes: Sequence[Change]) -> str:
        """Those of the project that ran in it: for the last time, or on the way to the value."""
        ran = self.own_functions(action.began, action.ended or math.inf)
        own = [each for each in ran if each in self.calculated]
        own += [each for each in ran if self.last_runs[each.member] is each and has_work(each)]
        entry = self.names.function(action.call.address, bytes.fromhex(action.call.data[2:10]))
        named = {each.point.member.name for each in changes if each.point}
        named |= {entry["name"] if entry else "constructor", "fallback"}
        members = dict.fromkeys(each.member for each in own if each.member.name not in named)
        names = list(
            dict.fromkeys(str(m) if m.name in self.shared_names else m.name for m in members)
        )
        if not names:
            return ""
        more = f" and {len(names) - FUNCTIONS_IN_A_LINE} more" * (len(names) > FUNCTIONS_IN_A_LINE)
        return f" [incl. {', '.join(names[:FUNCTIONS_IN_A_LINE])}{more}]"


def without_repeats(lines: Sequence[StoryLine], shapes: Sequence[object]) -> Iterator[StoryLine]:
    """Of a loop, keep the first turn and the last."""
    start = 0
    while start < len(lines):
        for period in range(1, LONGEST_CYCLE + 1):
            cycle, turns = shapes[start : start + period], 1
            while shapes[start + turns * period : start + (turns + 1) * period] == cycle:
                turns += 1
            if turns >= CYCLES_WORTH_FOLDING:
                yield from lines[start : start + period]
                yield StoryLine("", bears=False, stands_for=(turns - 2) * period)
                start += (turns - 1) * period
                break
        else:
            yield lines[start]
            start += 1
