"""Runs a test's instructions again, to learn where each value came from.

forge lists each step's opcode, but not the stack. The machine takes no decisions: every jump goes
where forge says it went. Calldata, return data and storage come from forge too. What it can't
know, such as a balance or the gas that is left, it marks as guessed.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from forge_analysis.replay.artifacts import Program
from forge_analysis.replay.backtrace import Backtrace
from forge_analysis.replay.cheats import (
    REPLACES_STORAGE,
    ROLLBACKS,
    SNAPSHOTS,
    Cheats,
    cheatcode_of,
)
from forge_analysis.replay.opcodes import (
    ADDRESS,
    ARITHMETIC,
    ASK_ABOUT_SOMETHING,
    ASK_THE_ENVIRONMENT,
    BALANCE,
    CALLER,
    DUP1,
    EXTCODESIZE,
    JUMP,
    JUMPI,
    KECCAK256,
    LOG0,
    POP,
    PUSH0,
    PUSH32,
    RETURNDATACOPY,
    RETURNDATASIZE,
    REVERT,
    SELFBALANCE,
    SLOAD,
    SSTORE,
    SWAP1,
    TLOAD,
    TSTORE,
    WORD_MASK,
    signed,
)
from forge_analysis.replay.source_points import SourcePoint, Stack
from forge_analysis.replay.steps import NOT_CONTRACTS, VM_ADDRESS, EvmCall
from forge_analysis.replay.values import (
    COPIED,
    GUESSED,
    LARGEST_MEMORY,
    OPAQUE,
    PAID,
    READ,
    Access,
    Activation,
    Buffer,
    CallContext,
    Emitted,
    OutgoingCall,
    Payment,
    Region,
    Value,
    Visit,
)
from forge_analysis.replay.walk import Entered, Event, Executed
from forge_analysis.solidity.outline import Member
from forge_test_mcp import keccak

PAYMENTS_FOLLOWED = 4
BOUND = ("bound", "_bound")
LONGEST_HASHED = 4096  # hashing in Python is slow
AFTER_AN_EXPECTED_REVERT = bytes(8192)  # what forge returns in its place


def can_run(member: Member, entry: str | None) -> bool:
    """The optimizer maps code that functions share to one of them, which may be another entry."""
    is_external = member.tokens[0].text == "function" and "external" in member.attributes
    return not (is_external and entry and member.name != entry)


class Machine:
    """Consumes a walk, after `Backtrace`: the history of every value, and of storage."""

    def __init__(
        self,
        backtrace: Backtrace,
        deployed: Mapping[str, bytes],
        cheats: Cheats,
        set_up: Machine | None,
        isolates: bool,
    ) -> None:
        self.backtrace, self.deployed, self.cheats = backtrace, deployed, cheats
        self.isolates = isolates  # each call that the test makes is a transaction of its own
        self.forgotten: dict[object, Value] = {}  # writes that `isolate` or a snapshot took back
        self.contradictions: set[Value] = set()  # branches that went the other way than computed
        self.time: int = set_up.time if set_up else 0
        self.began = self.time
        self.storage: dict[object, Value] = dict(set_up.storage) if set_up else {}  # last access
        self.contexts: list[CallContext] = list(set_up.contexts) if set_up else []  # all so far
        self.activations: list[Activation] = list(set_up.activations) if set_up else []
        self.payments: list[Value] = list(set_up.payments) if set_up else []
        self.accesses: list[Value] = list(set_up.accesses) if set_up else []  # of storage
        self.preimages: dict[int, bytes] = dict(set_up.preimages) if set_up else {}  # by hash
        self.snapshots: dict[int, dict[object, Value]] = dict(set_up.snapshots) if set_up else {}
        self.created: dict[str, Region] = dict(set_up.created) if set_up else {}  # their code
        self.journal: list[tuple[object, Value | None]] = []  # to undo a call that reverts
        self.running: list[CallContext] = []
        self.last_root: EvmCall | None = None
        self.is_between_statements = False
        self.events: list[Emitted] = []
        # Each running `bound` and its arguments, by its return address.
        self.in_bound: dict[Value, tuple[Activation, list[Value]]] = {}
        self.returned: list[tuple[Activation, Value]] = []  # by each `bound`
        self.handlers: dict[int, Callable[[CallContext, Executed], None]] = {
            **dict.fromkeys(ARITHMETIC, self.calculate),
            **dict.fromkeys((*ASK_ABOUT_SOMETHING, *ASK_THE_ENVIRONMENT), self.guess),
            **dict.fromkeys(
                (ADDRESS, CALLER, 0x34, 0x36, 0x38, RETURNDATASIZE), self.describe_call
            ),
            **dict.fromkeys((0x35, 0x51), self.load_word),
            **dict.fromkeys((0x52, 0x53), self.store_word),
            **dict.fromkeys((0x37, 0x39, 0x3C, RETURNDATACOPY, 0x5E), self.copy_bytes),
            **dict.fromkeys((SLOAD, TLOAD), self.load_slot),
            **dict.fromkeys((SSTORE, TSTORE), self.store_slot),
            **dict.fromkeys(range(LOG0, LOG0 + 5), self.emit),
            **dict.fromkeys((0xF0, 0xF1, 0xF2, 0xF4, 0xF5, 0xFA), self.call_out),
            **dict.fromkeys((0xF3, REVERT), self.finish),
            KECCAK256: self.hash,
            JUMP: self.jump,
            JUMPI: self.branch,
        }

    def new(
        self, number: int, kind: int, inputs: Sequence[Value] = (), detail: object = None
    ) -> Value:
        self.time += 1
        return Value(
            number,
            kind,
            inputs,
            self.running[-1].visit,
            self.time,
            detail,
            self.is_between_statements,
        )

    def read(self, buffer: Buffer, offset: int, size: int) -> Value:
        size = size if offset + size <= LARGEST_MEMORY else 0
        region = Region(buffer, len(buffer.writes), offset, size)
        return self.new(int.from_bytes(buffer.read(offset, size)), READ, detail=region)

    def consume(self, event: Event) -> None:
        if isinstance(event, Executed):
            self.execute(event)
        elif isinstance(event, Entered):
            self.enter(*event)
        else:
            self.leave()

    def enter(self, call: EvmCall, program: Program | None) -> None:
        parent = self.running[-1] if self.running else None
        context = CallContext(call, program, parent)
        context.began, context.journal_length = self.time, len(self.journal)
        if not parent and self.last_root and not self.last_root.ok:
            self.cheats.block.clear()  # forge may have kept or dropped a `vm.warp` in it
        self.last_root = self.last_root if parent else call
        self.running.append(context)
        self.contexts.append(context)
        if not parent or self.is_isolated(context):
            self.end_transaction(by_isolation=bool(parent))
        is_deployed_by_forge = parent and parent.call.address == VM_ADDRESS.lower()
        context.prank = self.cheats.prank_of(
            call, parent.call.depth if parent and is_deployed_by_forge else call.depth
        )
        context.is_expected_to_revert = self.cheats.takes_the_expectation(call)
        outgoing = parent.outgoing if parent else None
        data = bytes.fromhex(call.data[2:])
        context.input = self.as_reported(data, outgoing.input if outgoing else None)
        context.sent = outgoing.sent if outgoing else None
        if call.value and call.ok and context.sent and context.is_own_contract:
            self.time += 1
            payment = Payment(f"0x{context.sender:040x}", call.address)
            made_of = [context.sent, *filter(None, [outgoing and outgoing.target])]
            self.payments.append(
                Value(call.value, PAID, made_of, context.made_at, self.time, payment)
            )
        if call.creates:
            context.code = data
        else:  # only the deployed code has the immutables
            context.code = self.deployed.get(call.address, b"")
            if program and len(context.code) != len(program.code):
                context.code = program.code
        context.calldata.write(0, len(data), context.input)

    def is_isolated(self, context: CallContext) -> bool:
        call = context.call
        is_plain = not (call.delegates or call.is_static or call.address in NOT_CONTRACTS)
        return self.isolates and is_plain and len(self.running) == 2

    def end_transaction(self, by_isolation: bool) -> None:
        transient = {k: v for k, v in self.storage.items() if v.kind in (TLOAD, TSTORE)}
        self.storage = {k: v for k, v in self.storage.items() if k not in transient}
        if by_isolation:
            self.forgotten |= {key: value for key, value in transient.items() if value.number}

    def as_reported(self, data: bytes, computed: Value | None) -> Value:
        """Bytes that forge reported, with the history of those that the machine computed."""
        is_aligned = computed and computed.kind == READ and computed.detail.size == len(data)
        kind = COPIED if is_aligned else OPAQUE
        inputs = [computed] if computed else []
        value = self.new(int.from_bytes(data), kind, inputs, detail=self.running[-1])
        value.is_reported = True
        return value

    def leave(self) -> None:
        context = self.running[-1]
        call, data = context.call, bytes.fromhex(context.call.output[2:])
        if call.address == VM_ADDRESS.lower():
            self.apply_cheatcode(context)
        if call.creates and call.ok and context.output:
            self.created[call.address] = context.output.detail
        # What a cheatcode or a precompile returns depends on all of its input.
        context.output = self.as_reported(data, context.output or context.input)
        while not call.ok and len(self.journal) > context.journal_length:
            key, earlier = self.journal.pop()
            self.storage.pop(key, None)
            self.storage |= {key: earlier} if earlier else {}
        if self.is_isolated(context):
            self.end_transaction(by_isolation=True)
        self.running.pop()
        context.ended = self.time
        if (parent := context.parent) and (outgoing := parent.outgoing):
            self.return_to(parent, outgoing, context, context.output)

    def return_to(
        self, parent: CallContext, outgoing: OutgoingCall, callee: CallContext, output: Value
    ) -> None:
        call, size = callee.call, len(callee.call.output) // 2 - 1
        result = (int(call.address, 16) if call.creates else 1) if call.ok else 0
        if callee.is_expected_to_revert and not call.ok and call not in self.backtrace.path:
            result, size, output = 1, len(AFTER_AN_EXPECTED_REVERT), self.new(0, PUSH0)
        parent.returndata, parent.outgoing = Buffer(), None
        if not (call.creates and call.ok):
            parent.returndata.write(0, size, output)
        size = min(outgoing.output_size, size)
        parent.memory.write(outgoing.output_offset, size, self.read(parent.returndata, 0, size))
        why = callee.sent if call.status == "OutOfFunds" else callee.last_branch
        parent.stack.append(self.new(result, OPAQUE, [why] if why and not result else [], callee))

    def apply_cheatcode(self, context: CallContext) -> None:
        call, cheatcode = context.call, cheatcode_of(context.call)
        self.cheats.apply(call)
        name = cheatcode.name if call.ok else ""
        if name in SNAPSHOTS:
            self.snapshots[int(call.output, 16)] = dict(self.storage)
        elif name in (*ROLLBACKS, *REPLACES_STORAGE):
            kept = self.snapshots.get(cheatcode.word(0), {}) if name in ROLLBACKS else {}
            self.forgotten |= {k: v for k, v in self.storage.items() if kept.get(k) is not v}
            self.storage = dict(kept)
        elif name in ("load", "store"):
            slot, word = (self.read(context.calldata, at, 32) for at in (36, 68))
            if name == "store":
                self.write_slot(SSTORE, cheatcode.account, slot, word).is_reported = True
            else:
                loaded = self.read_slot(SLOAD, cheatcode.account, slot, int(call.output, 16))
                context.memory.write(0, 32, loaded)
                context.output = self.read(context.memory, 0, 32)

    def execute(self, step: Executed) -> None:
        context = self.running[-1]
        if not context.code:
            return
        running = self.backtrace.running[-1]
        if running.loose_stack is not context.points:
            self.move_to(context, running.loose_stack)
        self.is_between_statements = bool(running.last_point and not running.last_point.statement)
        stack, opcode = context.stack, step.opcode
        try:
            if opcode == PUSH32:
                stack.append(self.push_word(context, step.pc + 1))
            elif PUSH0 <= opcode < PUSH32:
                data = context.code[step.pc + 1 : step.pc + 1 + opcode - PUSH0]
                stack.append(self.new(int.from_bytes(data), PUSH0))
            elif DUP1 <= opcode < SWAP1:  # this is how a statement reads a variable
                value = stack[DUP1 - opcode - 1]
                is_local = value.visit is context.visit
                stack.append(value if is_local else self.new(value.number, COPIED, (value,)))
            elif SWAP1 <= opcode < LOG0:
                other, value = SWAP1 - opcode - 2, stack[-1]
                if value.visit is not context.visit and context.is_assigning:
                    value = self.new(value.number, COPIED, (value,))
                stack[-1], stack[other] = stack[other], value
            elif opcode == POP:
                stack.pop()
            elif opcode in self.handlers:
                self.handlers[opcode](context, step)
        except IndexError:  # the EVM's stack underflowed too, and ended the call
            context.code = b""

    def push_word(self, context: CallContext, at: int) -> Value:
        """An immutable is read from the code that its constructor returned."""
        number, code = (
            int.from_bytes(context.code[at : at + 32]),
            self.created.get(context.call.address),
        )
        is_immutable = context.program and not any(context.program.code[at : at + 32])
        if not (code and is_immutable) or context.call.creates:
            return self.new(number, PUSH0)
        value = self.new(number, READ, detail=code._replace(offset=code.offset + at, size=32))
        value.is_reported = True
        return value

    def move_to(self, context: CallContext, points: Stack) -> None:
        """Keep one activation for each frame of the backtrace."""
        activations, entry = context.activations, self.backtrace.running[-1].entry
        context.points, points = points, tuple(p for p in points if can_run(p.member, entry))
        if context.points and not points:
            return
        context.visit = None
        context.is_assigning = bool(
            points and points[-1].statement and points[-1].statement.assigns
        )
        del activations[len(points) :]
        for depth, point in enumerate(points):
            if depth < len(activations) and activations[depth].member is not point.member:
                del activations[depth:]
            if depth == len(activations):
                activations.append(self.activate(context, point))
            activation = activations[depth]
            if not activation.visits or activation.visits[-1].point is not point:
                activation.visits.append(Visit(point, activation))
                activation.has_statements |= bool(point.statement)
            context.visit = activation.visits[-1]

    def activate(self, context: CallContext, point: SourcePoint) -> Activation:
        """A function that appears past its start, and further on than it was, has only gone on."""
        last = context.last_activations.get(point.member)
        if last and point.statement and last.visits[-1].point.span.start <= point.offset:
            return last
        activation = Activation(point.member, context.visit or context.made_at, context, self.time)
        context.last_activations[point.member] = activation
        self.activations.append(activation)
        if point.member.name in BOUND and len(context.stack) > 3:
            return_address, *arguments = context.stack[-4:]
            self.in_bound.setdefault(return_address, (activation, arguments))
        return activation

    def calculate(self, context: CallContext, step: Executed) -> None:
        count, operation = ARITHMETIC[step.opcode]
        inputs = [context.stack.pop() for _ in range(count)]
        number = operation(*[each.number for each in inputs]) & WORD_MASK
        context.stack.append(self.new(number, step.opcode, inputs))

    def guess(self, context: CallContext, step: Executed) -> None:
        inputs, account = [], context.address
        if step.opcode in ASK_ABOUT_SOMETHING:
            inputs.append(context.stack.pop())
            account = f"0x{inputs[0].number:040x}"
        if step.opcode in (BALANCE, SELFBALANCE):
            inputs += [each for each in self.payments if account in each.detail][
                -PAYMENTS_FOLLOWED:
            ]
        number = len(self.deployed.get(account, b"")) if step.opcode == EXTCODESIZE else 1
        block = self.cheats.block if self.cheats.knows_the_block else {}
        value = self.new(block.get(step.opcode, number), GUESSED, inputs, detail=step.opcode)
        value.is_reported = step.opcode in block
        context.stack.append(value)

    def describe_call(self, context: CallContext, step: Executed) -> None:
        outer = context
        while not outer.is_own_contract and outer.parent:  # a delegatecall keeps these
            outer = outer.parent
        number = {
            ADDRESS: int(context.address, 16),
            CALLER: outer.sender,
            0x34: outer.call.value,  # CALLVALUE
            0x36: 0 if context.call.creates else len(context.calldata.data),  # CALLDATASIZE
            0x38: len(context.code),  # CODESIZE
            RETURNDATASIZE: len(context.returndata.data),
        }[step.opcode]
        inputs = [outer.sent] if step.opcode == 0x34 and outer.sent else []
        context.stack.append(self.new(number, step.opcode, inputs, detail=outer))

    def load_word(self, context: CallContext, step: Executed) -> None:
        buffer = context.calldata if step.opcode == 0x35 else context.memory
        context.stack.append(self.read(buffer, context.stack.pop().number, 32))

    def store_word(self, context: CallContext, step: Executed) -> None:
        offset, value = context.stack.pop(), context.stack.pop()
        size = 32 if step.opcode == 0x52 else 1
        context.memory.write(offset.number, size, self.new(value.number, COPIED, (value,)))

    def copy_bytes(self, context: CallContext, step: Executed) -> None:
        source = {
            0x37: context.calldata,
            RETURNDATACOPY: context.returndata,
            0x5E: context.memory,
        }.get(step.opcode)
        code = context.code
        if step.opcode == 0x3C:  # EXTCODECOPY
            code = self.deployed.get(f"0x{context.stack.pop().number:040x}", b"")
        elif step.opcode == 0x39 and context.call.creates:  # a constructor's arguments
            source = context.calldata
        target, offset, size = (context.stack.pop().number for _ in range(3))
        if source:
            context.memory.write(target, size, self.read(source, offset, size))
        elif size <= LARGEST_MEMORY:
            data = code[offset : offset + size].ljust(size, b"\0")
            context.memory.write(target, size, self.new(int.from_bytes(data), PUSH0))

    def take_bytes(self, context: CallContext) -> Value:
        """The memory that the next two operands, an offset and a size, describe."""
        return self.read(context.memory, context.stack.pop().number, context.stack.pop().number)

    def hash(self, context: CallContext, _step: Executed) -> None:
        data = self.take_bytes(context)
        if (size := data.detail.size) > LONGEST_HASHED:
            context.stack.append(self.new(1, GUESSED, [data]))
        else:
            digest = int.from_bytes(keccak(hashed := data.number.to_bytes(size)))
            self.preimages[digest] = hashed
            context.stack.append(self.new(digest, KECCAK256, [data]))

    def access(self, kind: int, address: str, slot: int) -> Access:
        first = Access(address, slot, kind in (TLOAD, TSTORE), self.running[-1])
        if not (last := self.storage.get(first.place)):
            return first
        last_write = last if last.kind in (SSTORE, TSTORE) else last.detail.last_write
        return first._replace(last=last, last_write=last_write, before=last.number)

    def read_slot(self, kind: int, address: str, slot: Value, reported: int | None) -> Value:
        access = self.access(kind, address, slot.number)
        if reported not in (None, access.before):  # it was written where we saw no steps
            access = access._replace(last=None, last_write=None, before=reported or 0)
        value = self.storage[access.place] = self.new(access.before, kind, [slot], access)
        value.is_reported = reported is not None
        self.accesses.append(value)
        return value

    def write_slot(self, kind: int, address: str, slot: Value, word: Value) -> Value:
        access = self.access(kind, address, slot.number)
        self.journal.append((access.place, access.last))
        value = self.storage[access.place] = self.new(word.number, kind, [slot, word], access)
        self.accesses.append(value)
        return value

    def take_slot(self, context: CallContext, step: Executed) -> Value:
        """With the number that forge reported, which is right even where a key was guessed."""
        slot = context.stack.pop()
        if step.number in context.call.slots:
            slot = self.new(context.call.slots[step.number], COPIED, [slot])
            slot.is_reported = True
        if slot.number >> 64 and context.program and context.program.artifacts.optimized:
            # The optimizer hashes a constant key itself, but still writes it to memory.
            key = context.memory.read(0, 64)
            self.preimages[int.from_bytes(keccak(key))] = key
        return slot

    def load_slot(self, context: CallContext, step: Executed) -> None:
        reported, _ = context.call.storage.get(step.number, (None, None))
        slot = self.take_slot(context, step)
        context.stack.append(self.read_slot(step.opcode, context.address, slot, reported))

    def store_slot(self, context: CallContext, step: Executed) -> None:
        """forge reports every change of storage, so a write that it omits changed nothing."""
        slot, word = self.take_slot(context, step), context.stack.pop()
        write = self.write_slot(step.opcode, context.address, slot, word)
        if step.opcode == SSTORE:
            unchanged = (write.detail.before if write.detail.last else word.number), None
            write.number, before = context.call.storage.get(step.number, unchanged)
            write.detail = write.detail._replace(before=write.number if before is None else before)
            write.is_reported = step.number in context.call.storage
        if context.visit:
            context.visit.activation.has_effects = True

    def emit(self, context: CallContext, step: Executed) -> None:
        data = self.take_bytes(context)
        topics = [context.stack.pop() for _ in range(step.opcode - LOG0)]
        topics = [self.new(topic.number, COPIED, [topic]) for topic in topics]
        if log := context.call.logs.get(step.number):
            self.events.append(Emitted(log, topics, data, context))
        if context.visit:
            context.visit.activation.has_effects = True

    def call_out(self, context: CallContext, step: Executed) -> None:
        stack = context.stack
        if step.opcode in (0xF0, 0xF5):  # CREATE and CREATE2
            sent = stack.pop()
            context.outgoing = OutgoingCall(self.take_bytes(context), sent)
            if step.opcode == 0xF5:
                stack.pop()  # the salt
        else:
            _gas, target = stack.pop(), stack.pop()
            ether = stack.pop() if step.opcode in (0xF1, 0xF2) else None  # CALL and CALLCODE
            data = self.take_bytes(context)
            offset, size = stack.pop().number, stack.pop().number
            context.outgoing = OutgoingCall(data, ether, target, offset, size)
        if step.number not in context.call.calls:  # it never began
            context.outgoing = None
            stack.append(self.new(0, GUESSED))

    def finish(self, context: CallContext, _step: Executed) -> None:
        context.output = self.take_bytes(context)

    def jump(self, context: CallContext, _step: Executed) -> None:
        if (bound := self.in_bound.pop(context.stack.pop(), None)) and context.stack:
            (activation, arguments), result = bound, context.stack[-1]
            numbers = [each.number for each in arguments]
            # `via_ir` may have inlined it, and then this is the result of something else.
            if any(
                min(map(read, numbers)) <= read(result.number) <= max(map(read, numbers))
                for read in (int, signed)
            ) and (result.time > activation.began or result.number in numbers):
                self.returned.append((activation, result))

    def branch(self, context: CallContext, step: Executed) -> None:
        target, condition = context.stack.pop(), context.stack.pop()
        context.last_branch = self.new(condition.number, JUMPI, (condition,))
        went_to = [each >> 8 for each in context.call.steps[step.number + 1 : step.number + 2]]
        if went_to not in ([], [target.number if condition.number else step.pc + 1]):
            self.contradictions.add(context.last_branch)
        if visit := context.visit:
            visit.branches.append(context.last_branch)
            visit.activation.branches.setdefault(visit.point.statement, []).append(
                context.last_branch
            )
