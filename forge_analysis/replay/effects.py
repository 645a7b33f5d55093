"""What a test left behind, from forge's own report of it: storage, events and payments."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from forge_analysis.replay.backtrace import Backtrace
from forge_analysis.replay.cheats import REPLACES_STORAGE, ROLLBACKS, Cheats, cheatcode_of
from forge_analysis.replay.machine import Machine
from forge_analysis.replay.steps import NOT_CONTRACTS, EvmCall, ExecutionTrace, Log
from forge_analysis.replay.variables import first_slot_of_content
from forge_analysis.replay.walk import walk


class Slot(NamedTuple):
    account: str
    number: int


class Emission(NamedTuple):
    code: str  # the address of the code that emitted it: behind a proxy, the implementation
    log: Log


class Frame(NamedTuple):
    call: EvmCall
    account: str  # whose storage it uses
    is_kept: bool  # neither it nor a caller reverted


def in_order(root: EvmCall) -> Iterator[tuple[Frame, int | None]]:
    """Each call as it begins, with None, and then each of its steps that has a report."""

    def steps_of(frame: Frame) -> Iterator[tuple[Frame, int | None]]:
        call = frame.call
        yield frame, None
        yield from ((frame, step) for step in sorted({*call.storage, *call.logs, *call.calls}))

    running = [steps_of(Frame(root, root.address, root.ok))]  # no recursion: calls go 1,024 deep
    while running:
        for frame, step in running[-1]:
            yield frame, step
            if step is not None and (callee := frame.call.calls.get(step)):
                account = frame.account if callee.delegates else callee.address
                running.append(steps_of(Frame(callee, account, frame.is_kept and callee.ok)))
                break
        else:
            running.pop()


class Effects:
    """Of traces that ran one after another. The test contract's own are left out."""

    def __init__(self, traces: Sequence[ExecutionTrace]) -> None:
        self.traces = traces
        self.at_first: dict[Slot, int] = {}  # for each slot that was read or written
        self.written: dict[Slot, int] = {}
        self.events: list[Emission] = []
        self.received: Counter[str] = Counter()  # wei, by account
        self.code_of: dict[str, dict[str, None]] = {}  # by account, what ran on its storage
        self.is_reliable = True
        self.roots = [call for trace in traces for call in trace.calls if not call.depth]
        for root in self.roots:
            for frame, step in in_order(root):
                if step is None:
                    self.enter(frame)
                elif frame.account != root.address:
                    self.record(frame, step)

    def enter(self, frame: Frame) -> None:
        call = frame.call
        self.code_of.setdefault(frame.account, {})[call.address] = None
        if frame.is_kept and call.value and not call.delegates:
            self.received[call.address] += call.value
        cheatcode = cheatcode_of(call)
        self.is_reliable &= cheatcode.name not in (*ROLLBACKS, *REPLACES_STORAGE)
        if frame.is_kept and cheatcode.name == "store":
            self.written[Slot(cheatcode.account, cheatcode.word(1))] = cheatcode.word(2)

    def record(self, frame: Frame, step: int) -> None:
        call = frame.call
        if step in call.storage:
            slot, (value, before) = Slot(frame.account, call.slots[step]), call.storage[step]
            if slot not in self.written:
                self.at_first.setdefault(slot, value if before is None else before)
            if frame.is_kept and before is not None:
                self.written[slot] = value
        if frame.is_kept and step in call.logs:
            self.events.append(Emission(call.address, call.logs[step]))

    def at_the_end(self, slot: Slot, other: Effects) -> int | None:
        """`other` began in the same state, and may know a slot that these traces never touched."""
        for known in (self.written, self.at_first, other.at_first):
            if slot in known:
                return known[slot]
        return None

    @property
    def calls_of_the_test(self) -> list[EvmCall]:
        calls = (call for root in self.roots for call in root.calls.values())
        return [call for call in calls if call.address not in NOT_CONTRACTS and not call.creates]

    def preimages(self) -> dict[int, bytes]:
        """By their hashes. The optimizer works out that of an array's own slot beforehand."""
        found = {first_slot_of_content(slot): slot.to_bytes(32) for _, slot in self.at_first}
        for trace in self.traces:
            backtrace = Backtrace({}, "")
            machine = Machine(backtrace, trace.deployed, Cheats({}, 0, ()), None, isolates=False)
            for root in (call for call in trace.calls if not call.depth):
                for event in walk(root, lambda _: None):
                    backtrace.consume(event)
                    machine.consume(event)
            found |= machine.preimages
        return found
