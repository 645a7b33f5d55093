"""Follows a value back to all that went into it."""

from __future__ import annotations

import bisect
import heapq
import math
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from forge_analysis.replay.opcodes import (
    AND,
    ARITHMETIC,
    DIV,
    MUL,
    OR,
    PUSH0,
    SAR,
    SHL,
    SHR,
    SIGNEXTEND,
    SLOAD,
    SSTORE,
    TLOAD,
    TSTORE,
    WORD_MASK,
    XOR,
)
from forge_analysis.replay.source_points import SourcePoint
from forge_analysis.replay.values import COPIED, GUESSED, PAID, READ, Region, Value, Visit
from forge_analysis.solidity.outline import Statement, end_of_body
from forge_analysis.solidity.tokens import ASSIGNING, index_at

EVERY_BIT = -1
THROUGH_A_BRANCH, THROUGH_A_KEY, MOST_DETOURS = 1, 2, 2
VALUES_FOLLOWED = 60_000
STEPS_TO_PACK_A_SLOT = 400
CHOOSING_WORDS = {"?", "&&", "||"}
LASTING_WORDS = {*ASSIGNING, "++", "--", "delete", "return", "break", "continue", "else"}


class Start(NamedTuple):
    """A value to follow back, and which of its bits."""

    value: Value
    mask: int = EVERY_BIT


class Influence(NamedTuple):
    """A value that went into the wrong one."""

    value: Value
    mask: int
    calculations: int  # how many statements calculated with it on the way
    detours: int  # 0 if the way led only through operands; more for each branch and storage key


def bytes_mask(total: int, offset: int, size: int) -> int:
    """The bits of `size` bytes at `offset`, in a number of `total` bytes."""
    return shifted((1 << 8 * size) - 1, 8 * (total - offset - size))


def shifted(mask: int, bits: int) -> int:
    return mask << bits if bits >= 0 else mask >> -bits


def is_constant(value: Value, depth: int = 6) -> bool:
    if value.kind == PUSH0:
        return True
    is_derived = value.kind in ARITHMETIC or value.kind == COPIED
    return is_derived and depth > 0 and all(is_constant(each, depth - 1) for each in value.inputs)


def unless_constant(value: Value) -> list[Start]:
    return [] if is_constant(value) else [Start(value)]


def operands_of(value: Value, mask: int) -> Iterable[Start]:
    """What the bits in `mask` were made from. Masks and shifts keep packed fields apart."""
    kind, inputs = value.kind, value.inputs
    if kind in (COPIED, PAID):
        return [Start(inputs[0], mask)]
    if kind == READ:
        return writers_of(value.detail, mask)
    if kind in (SLOAD, TLOAD):
        write = last_write_of_bits(value.detail.last_write, mask)
        return [Start(write, mask)] if write else []
    if kind in (SSTORE, TSTORE):
        return [Start(inputs[1], mask)]
    mask &= WORD_MASK
    if kind in (OR, XOR):
        return [Start(each, mask) for each in inputs]
    if kind == SIGNEXTEND:
        return [Start(inputs[1], (1 << 8 * min(inputs[0].number + 1, 32)) - 1)]
    if kind in (SHL, SHR, SAR):
        bits = min(inputs[0].number, 256)
        return [
            Start(inputs[1], shifted(mask, -bits if kind == SHL else bits)),
            *unless_constant(inputs[0]),
        ]
    orders = (inputs, inputs[::-1]) if kind in (AND, MUL, DIV) else ()
    for variable, other in sorted(orders, key=lambda order: not is_constant(order[1])):
        # An element of a packed array is picked out of its slot by a mask that is no constant.
        if not (is_constant(other) or without_copies(variable).kind in (SLOAD, TLOAD)):
            continue
        if kind == AND:
            return [Start(variable, mask & other.number), *unless_constant(other)]
        if other.number.bit_count() == 1 and (kind == MUL or other is inputs[1]):
            bits = other.number.bit_length() - 1
            return [
                Start(variable, shifted(mask, -bits if kind == MUL else bits)),
                *unless_constant(other),
            ]
    return map(Start, inputs)


def writers_of(region: Region, mask: int) -> Iterator[Start]:
    """The values that were last written to some bytes of a region."""
    buffer, writes, offset, size = region
    mask &= (1 << 8 * size) - 1
    while mask and writes:
        writes -= 1
        start, length, value = buffer.writes[writes]
        overlaps = start < offset + size and offset < start + length
        if overlaps and (covered := mask & bytes_mask(size, start - offset, length)):
            mask ^= covered
            yield Start(value, shifted(covered, 8 * (start + length - offset - size)))


def keeps_bits(write: Value, mask: int) -> bool:
    """Whether a store put these bits back as it read them, as it does for a packed neighbour."""
    if (write.number ^ write.detail.before) & mask:
        return False
    pending = [Start(write.inputs[1], mask & WORD_MASK)]
    for value, bits in islice(pending, STEPS_TO_PACK_A_SLOT):
        if bits and value.kind in (SLOAD, TLOAD) and value.detail.place == write.detail.place:
            return True
        if bits and value.kind in (COPIED, AND, OR):
            pending += operands_of(value, bits)
    return False


def last_write_of_bits(write: Value | None, mask: int) -> Value | None:
    while write and keeps_bits(write, mask):
        write = write.detail.last_write
    return write


@lru_cache(maxsize=4096)
def is_a_choice(point: SourcePoint) -> bool:
    """Whether a statement chooses between ways to go on, rather than between that and a revert."""
    if not point.statement or point.is_check:
        return False
    if not point.is_branch:
        return not CHOOSING_WORDS.isdisjoint(point.statement.words)
    return not (point.next_statement and point.next_statement.reverts)


@lru_cache(maxsize=4096)
def reach_of(choice: SourcePoint) -> float:
    """The offset up to which it matters. After `if (a) check();` all goes on in the same way."""
    tokens = choice.member.tokens
    body = index_at(tokens, choice.span.end)
    end = end_of_body(tokens, body) if choice.is_branch else choice.span.end
    words = {token.text for token in tokens[body : index_at(tokens, end) + 1]}
    return end if choice.verb == "if" and words.isdisjoint(LASTING_WORDS) else math.inf


def choices_before(value: Value) -> Iterator[Value]:
    """The last branches of each `if`, loop or `?:` that its function passed on the way to it."""
    if not value.visit:
        return
    for branches in value.visit.activation.branches.values():
        count = bisect.bisect(branches, value.time, key=lambda branch: branch.time)
        choice = branches[0].visit.point if count and branches[0].visit else None
        if choice and is_a_choice(choice) and value.visit.point.offset < reach_of(choice):
            yield from branches[max(0, count - 2) : count]


def trace_back(starts: Iterable[Start]) -> Iterator[Influence]:
    """All that went into some values, latest first, each by its most direct way."""
    pending: dict[int, Influence] = {}  # by time
    times: list[int] = []  # negated, as a heap
    seen_visits: set[Visit | None] = set()

    def add(start: Start, calculations: int, detours: int) -> None:
        value, mask = start
        if not mask or detours > MOST_DETOURS:
            return
        if known := pending.get(value.time):
            if detours != known.detours:  # a detour doesn't widen the bits of a direct way
                mask = mask if detours < known.detours else known.mask
            else:
                mask |= known.mask
            detours, calculations = min(
                (detours, calculations), (known.detours, known.calculations)
            )
        else:
            heapq.heappush(times, -value.time)
        pending[value.time] = Influence(value, mask, calculations, detours)

    for start in starts:
        add(start, 0, 0)
    for _ in range(VALUES_FOLLOWED):
        if not times:
            return
        value, mask, calculations, detours = influence = pending.pop(-heapq.heappop(times))
        yield influence
        statement = statement_of(value)
        for operand in operands_of(value, mask):
            leaves = (
                statement and statement.calculates and statement_of(operand.value) is not statement
            )
            add(operand, calculations + 1 if leaves else calculations, detours)
        if value.kind in (SLOAD, TLOAD, SSTORE, TSTORE):
            # Where nothing was found, the key may be wrong. `a[key] += 1` expects to find nothing.
            is_found = (
                value.number
                or value.detail.last_write
                or (statement and statement.target[1:] and not statement.declares)
            )
            add(Start(value.inputs[0]), calculations, detours + THROUGH_A_KEY * bool(is_found))
        if value.visit not in seen_visits:
            seen_visits.add(value.visit)
            for branch in choices_before(value):
                add(Start(branch), calculations, detours + THROUGH_A_BRANCH)


def statement_of(value: Value) -> Statement | None:
    return value.visit.point.statement if value.visit else None


def without_copies(value: Value) -> Value:
    """The value before it was copied, or cleaned up to the width of its type."""
    while value.kind in (COPIED, AND, SIGNEXTEND):
        same = [each for each in value.inputs if each.number == value.number]
        if not same:
            break
        value = same[-1]
    return value


def is_guessed(value: Value, mask: int = EVERY_BIT) -> bool:
    """Whether its number rests on a guess. What forge reported is sure, whatever it was made of."""
    pending, seen = [Start(value, mask)], set()
    while pending:
        value, mask = start = pending.pop()
        if start in seen or not mask or value.is_reported:
            continue
        seen.add(start)
        is_unseen = value.kind == SLOAD and not value.detail.last
        if value.kind == GUESSED or is_unseen or len(seen) > VALUES_FOLLOWED:
            return True
        if value.kind in (SLOAD, SSTORE, TLOAD, TSTORE):
            pending.append(Start(value.inputs[0]))
        if value.kind in (SLOAD, SSTORE) and value.detail.last:  # unreported, and so unchanged
            pending.append(Start(value.detail.last, mask))
        else:
            pending += operands_of(value, mask)
    return False
