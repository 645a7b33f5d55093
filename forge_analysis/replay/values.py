"""What the machine records: each value with what it was made from, and where."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from forge_analysis.replay.artifacts import Program
from forge_analysis.replay.cheats import Prank
from forge_analysis.replay.source_points import SourcePoint, Stack
from forge_analysis.replay.steps import EvmCall, Log
from forge_analysis.solidity.outline import Member, Statement

# Kinds of value that no opcode has.
COPIED, READ, GUESSED, OPAQUE, PAID = 0x100, 0x101, 0x102, 0x103, 0x104
LARGEST_MEMORY = 1 << 22  # an offset beyond this is a wrong guess, or ran out of gas


@dataclass(eq=False, slots=True)
class Activation:
    """One run of one function, internal or external."""

    member: Member
    caller: Visit | None
    context: CallContext
    began: int
    visits: list[Visit] = field(default_factory=list)
    branches: dict[Statement | None, list[Value]] = field(default_factory=dict)
    has_statements: bool = False  # some instruction of it is mapped to a statement
    has_effects: bool = False  # it wrote storage or emitted an event itself


@dataclass(eq=False, slots=True)
class Visit:
    """One stretch of one activation, at one point."""

    point: SourcePoint
    activation: Activation
    branches: list[Value] = field(default_factory=list)

    def and_callers(self) -> Iterator[Visit]:
        visit: Visit | None = self
        while visit:
            yield visit
            visit = visit.activation.caller


@dataclass(eq=False, slots=True)
class Value:
    """A word, or a run of bytes, with what it was made from."""

    number: int
    kind: int  # the opcode that made it
    inputs: Sequence[Value]
    visit: Visit | None
    time: int  # later values have greater times
    # For READ a `Region`, for storage an `Access`, for PAID a `Payment`, for GUESSED the opcode,
    # and for a call's input, output or success that call's context.
    detail: Any = None
    is_between_statements: bool = False  # solc's own code made it, as when it encodes a result
    is_reported: bool = False  # forge gave its number, or a cheatcode set it


class Region(NamedTuple):
    """Some bytes of a buffer, as they were after its first `writes` writes."""

    buffer: Buffer
    writes: int
    offset: int
    size: int


class Access(NamedTuple):
    address: str
    slot: int
    is_transient: bool
    context: CallContext
    last: Value | None = None  # the read or write before this one, if its number still holds
    last_write: Value | None = None
    before: int = 0  # what the slot held

    @property
    def place(self) -> tuple[bool, str, int]:
        return self.is_transient, self.address, self.slot


class Payment(NamedTuple):
    payer: str
    payee: str


class Buffer:
    """Memory, calldata or return data: its bytes, and each value that was written to it."""

    def __init__(self) -> None:
        self.data = bytearray()
        self.writes: list[tuple[int, int, Value]] = []  # offset, size, value

    def write(self, offset: int, size: int, value: Value) -> None:
        if size and offset + size <= LARGEST_MEMORY:
            self.data += bytes(max(0, offset + size - len(self.data)))
            self.data[offset : offset + size] = (value.number % (1 << 8 * size)).to_bytes(size)
            self.writes.append((offset, size, value))

    def read(self, offset: int, size: int) -> bytes:
        return bytes(self.data[offset : offset + size]).ljust(size, b"\0")


class Emitted(NamedTuple):
    log: Log
    topics: Sequence[Value]
    data: Value
    context: CallContext


class CallContext:
    """The state of one call while it runs, and what remains of it afterwards."""

    def __init__(self, call: EvmCall, program: Program | None, parent: CallContext | None) -> None:
        self.call, self.program, self.parent = call, program, parent
        self.made_at: Visit | None = parent.visit if parent else None
        self.is_own_contract: bool = not (call.delegates and parent)
        # The account whose storage it uses.
        self.address: str = call.address if not parent or self.is_own_contract else parent.address
        self.prank: Prank | None = None
        self.is_expected_to_revert = False
        self.code = b""
        self.stack: list[Value] = []
        self.memory, self.calldata, self.returndata = Buffer(), Buffer(), Buffer()
        self.activations: list[Activation] = []
        self.last_activations: dict[Member, Activation] = {}
        self.points: Stack = ()
        self.visit: Visit | None = None
        self.is_assigning = False  # its statement sets a variable, which takes a SWAP
        self.began = self.ended = self.journal_length = 0
        self.sent: Value | None = None  # its ether
        self.input: Value | None = None
        self.output: Value | None = None
        self.last_branch: Value | None = None
        self.outgoing: OutgoingCall | None = None

    @property
    def sender(self) -> int:
        return self.prank.sender if self.prank else int(self.call.caller, 16)

    def and_callers(self) -> Iterator[CallContext]:
        context: CallContext | None = self
        while context:
            yield context
            context = context.parent


class OutgoingCall(NamedTuple):
    input: Value
    sent: Value | None
    target: Value | None = None
    output_offset: int = 0
    output_size: int = 0
