"""Each write to storage as a change of a named variable, and the variables that a check read."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from forge_analysis.diagnosis.data_flow import (
    THROUGH_A_KEY,
    Influence,
    is_guessed,
    keeps_bits,
    statement_of,
)
from forge_analysis.replay.decoding import Spelling
from forge_analysis.replay.names import Names
from forge_analysis.replay.opcodes import SLOAD, SSTORE, TLOAD, TSTORE
from forge_analysis.replay.source_points import SourcePoint
from forge_analysis.replay.values import CallContext, Value
from forge_analysis.replay.variables import Variable, first_slot_of_content
from forge_test_mcp import grouped

VARIABLES_SHOWN, WRITES_SHOWN = 3, 3
LONGEST_TEXT = 512


@dataclass(frozen=True, eq=False)
class Change:
    """What one run of one statement did to one variable. That may take several writes."""

    variable: Variable
    first: Value
    last: Value
    point: SourcePoint | None

    @property
    def account(self) -> str:
        return str(self.first.detail.address)

    @property
    def context(self) -> CallContext:
        context: CallContext = self.first.detail.context
        return context

    @property
    def changes_nothing(self) -> bool:
        differing = self.first.detail.before ^ self.last.number
        return self.first is self.last and not differing & self.variable.mask

    @property
    def place(self) -> str:
        point = self.point
        return "at {}:{} ({})".format(*point.line, point.member.name) if point else ""


class Read(NamedTuple):
    """A variable that went into the failed check."""

    account: str
    variable: Variable
    influence: Influence


def writing_point(write: Value, variable: Variable, is_optimized: bool) -> SourcePoint | None:
    """The optimizer stores a slot's members all at once. Take the statement that names this one."""
    if not write.visit or not is_optimized:
        return write.visit.point if write.visit else None
    point = write.visit.point
    name = next(part for part in reversed(variable.path) if part[0] != "[").lstrip(".")
    writers = [
        each
        for each in point.neighbours
        if each.statement and name in (token.text for token in each.statement.target)
    ]
    if any(each.statement is point.statement for each in writers) or not writers:
        return point
    return writers[0] if len(writers) == 1 else point.moved_to(point.member.span.start)


def sets_bits(write: Value, mask: int) -> bool:
    """A guessed index into a packed array makes it seem to set a neighbour."""
    differs = (write.number ^ write.detail.before) & mask
    return bool(differs) or not (keeps_bits(write, mask) or is_guessed(write.inputs[1], mask))


def was_reverted(context: CallContext, time: float) -> bool:
    return any(not each.call.ok and 0 < each.ended < time for each in context.and_callers())


class StorageHistory:
    def __init__(self, names: Names) -> None:
        self.names, self.replay = names, names.replay
        self.accesses = self.replay.machine.accesses

    @cached_property
    def all_changes(self) -> list[Change]:
        """In their order. A write is left out if its slot or its value rests on a guess."""
        changes: list[Change] = []
        # Of each string that is being written: where its change stands, and the slots so far.
        open_texts: dict[object, tuple[int, set[int]]] = {}
        for write in self.accesses:
            if write.kind not in (SSTORE, TSTORE) or is_guessed(write):
                continue
            for variable in self.names.variables(write):
                if not sets_bits(write, variable.mask):
                    continue
                key = write.detail.context, statement_of(write), variable.name
                index, slots = open_texts.get(key, (0, set()))
                if variable.is_text and slots and write.detail.slot not in slots:
                    changes[index] = replace(changes[index], last=write)
                    slots.add(write.detail.slot)
                    continue
                open_texts[key] = len(changes), {write.detail.slot}
                point = writing_point(write, variable, bool(self.replay.artifacts.optimized))
                changes.append(Change(variable, write, write, point))
        return changes

    def is_reverted(self, context: CallContext) -> bool:
        """What the call that failed the test did still stood when it failed."""
        calls = (each.call for each in context.and_callers())
        return any(not call.ok and call not in self.replay.path for call in calls)

    @cached_property
    def changes(self) -> list[Change]:
        return [each for each in self.all_changes if not self.is_reverted(each.context)]

    def word_at(self, account: str, slot: int, time: float) -> int | None:
        of_slot = [each for each in self.accesses if each.detail.place == (False, account, slot)]
        for each in reversed(of_slot):
            if each.time <= time and not was_reverted(each.detail.context, time):
                return each.number
        return next((each.detail.before for each in of_slot if each.time > time), None)

    def text_at(self, variable: Variable, access: Value, time: float, spelling: Spelling) -> str:
        """A `string` or a `bytes`. A long one is in several slots, and is shown whole or not."""
        account, head = access.detail.address, variable.head
        if head is None or (word := self.word_at(account, head, time)) is None:
            return "?"
        if word & 1 and (length := word >> 1) <= LONGEST_TEXT:
            slots = (first_slot_of_content(head) + n for n in range((length + 31) // 32))
            words = [self.word_at(account, slot, time) for slot in slots]
            content = b"".join(each.to_bytes(32) for each in words if each is not None)
            if None not in words:
                return spelling.text(variable.type["label"], content[:length])
        return variable.text_in(word, spelling)

    def value_of(self, variable: Variable, access: Value, spelling: Spelling) -> str:
        """Just after that read or write."""
        if variable.is_text:
            return self.text_at(variable, access, access.time, spelling)
        return variable.text_in(access.number, spelling)

    def value_before(self, change: Change, spelling: Spelling) -> str:
        variable, write = change.variable, change.first
        if variable.is_text:
            return self.text_at(variable, write, write.time - 1, spelling)
        is_forges = write.kind == SSTORE and change.context.program is not None
        earlier = write.detail.last
        is_known = is_forges or (not is_guessed(earlier) if earlier else write.kind == TSTORE)
        return variable.text_in(write.detail.before, spelling) if is_known else "?"

    def name_of(self, account: str, variable: Variable, home: str | None) -> str:
        """With its contract's name, unless that contract is `home`."""
        return (
            f"{self.names.account(account)}.{variable.name}" if account != home else variable.name
        )

    def text_of(self, change: Change, spelling: Spelling, home: str | None) -> str:
        before = self.value_before(change, spelling)
        after = self.value_of(change.variable, change.last, spelling)
        return f"{self.name_of(change.account, change.variable, home)}: {before} → {after}"

    def reads_among(self, influences: Iterable[Influence]) -> list[Read]:
        """Each variable once, the nearest to the check first, but none that only gave a key."""
        near = (each for each in influences if each.detours < THROUGH_A_KEY)
        loads = [each for each in near if each.value.kind in (SLOAD, TLOAD)]
        loads.sort(key=lambda each: (each.detours, each.calculations))
        reads = (
            Read(each.value.detail.address, variable, each)
            for each in loads
            if not is_guessed(each.value, each.mask)
            for variable in self.names.variables(each.value, each.mask)
            if not self.names.is_the_name_of_its_value(variable, each.value.number)
        )
        return [each[0] for each in grouped(reads, lambda read: (read.account, read.variable.name))]

    def changes_before(self, read: Read) -> list[Change]:
        return [
            each for each in self.changes_of(read) if each.last.time < read.influence.value.time
        ]

    def changes_of(self, read: Read) -> list[Change]:
        """After an upgrade, those bits may have been written under another name."""
        load, variable = read.influence.value, read.variable
        return [
            each
            for each in self.changes
            if each.account == read.account
            and (
                each.variable.name == variable.name
                if variable.is_text
                else each.last.detail.place == load.detail.place
                and each.variable.mask & variable.mask
            )
        ]

    def is_never_written(self, read: Read) -> bool:
        load, machine = read.influence.value, self.replay.machine
        if not self.replay.is_whole or machine.forgotten or read.variable.bits_of(load.number):
            return False
        of_slot = (each for each in self.accesses if each.detail.place == load.detail.place)
        writes = (each for each in of_slot if each.kind in (SSTORE, TSTORE))
        return all(keeps_bits(each, read.variable.mask) for each in writes)

    def state(self, reads: Sequence[Read]) -> Iterator[str]:
        """The last writes of what the check read itself, and what went into it unwritten."""
        direct = [each for each in reads if not each.influence.detours]
        near = [each for each in direct if each.influence.calculations <= 1][:VARIABLES_SHOWN]
        unwritten = [each for each in direct if self.is_never_written(each)][:VARIABLES_SHOWN]
        accounts = {each.account for each in (*near, *unwritten)}
        home, spelling = accounts.pop() if len(accounts) == 1 else None, self.names.exact
        changes = [change for read in near for change in self.changes_before(read)]
        last = sorted(changes, key=lambda each: each.last.time)[-WRITES_SHOWN:]
        yield from dict.fromkeys(
            f"{self.text_of(c, spelling, home)} {c.place}".strip() for c in last
        )
        for read in (*(each for each in near if each not in unwritten), *unwritten):
            name = self.name_of(read.account, read.variable, home)
            value = self.value_of(read.variable, read.influence.value, spelling)
            if read in unwritten:
                yield f"{name}: {value}, never written"
            elif not self.changes_of(read):
                yield f"{name}: {value}"
