"""`at`: the values on a line, each time that it ran.

Without the optimizer, solc maps each instruction to the expression that it computes. So the top of
the stack after an expression's last instruction is mostly its value; `value_after` has the rest.
Optimized code has no such map. There the answer has only what doesn't depend on one: the call's
arguments, the storage that the line used, and the calls that it made.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from forge_analysis.diagnosis.data_flow import is_guessed
from forge_analysis.diagnosis.storage import StorageHistory
from forge_analysis.replay.artifacts import Artifacts
from forge_analysis.replay.machine import Machine
from forge_analysis.replay.names import Names
from forge_analysis.replay.opcodes import (
    EQ,
    GT,
    ISZERO,
    LT,
    POP,
    SGT,
    SLOAD,
    SLT,
    SUB,
    SWAP1,
    TLOAD,
    does_work,
)
from forge_analysis.replay.values import Activation, CallContext, Value
from forge_analysis.replay.walk import Event, Executed
from forge_analysis.solidity.syntax import Node, syntax_trees
from forge_analysis.solidity.tokens import Span
from forge_test_mcp import Code, Project, ToolError, from_root

EXPRESSIONS = ("Identifier", "MemberAccess", "IndexAccess", "FunctionCall", "BinaryOperation")
VALUE_TYPE = re.compile(r"(u?int|bytes)\d+|bool|address( payable)?|(enum|contract) [\w.$]+")
RUNS_KEPT = 2000
ORDERS = (LT, GT, SLT, SGT)
# Before a jump, solc shortens a comparison. By operator: the last opcodes after which a word other
# than zero means true, and those after which it means false.
COMPARISONS: dict[str, tuple[Sequence[int], Sequence[int]]] = {
    "<": (ORDERS, ()),
    ">": (ORDERS, ()),
    "<=": ((ISZERO,), ORDERS),
    ">=": ((ISZERO,), ORDERS),
    "==": ((EQ,), (SUB,)),
    "!=": ((ISZERO, SUB), (EQ,)),
}


@dataclass
class Run:
    context: CallContext
    activation: Activation
    began: int
    last: Span | None = None  # of the source that its last instruction is mapped to
    pcs: set[int] = field(default_factory=set)
    times: list[range] = field(default_factory=list)  # of the values that its instructions made
    results: dict[Node, Value | None] = field(default_factory=dict)


def bad_place(at: str, why: str) -> ToolError:
    hint = (
        "Give a file from the project's root and a line with a statement, as in src/Vault.sol:18."
    )
    return ToolError(Code.INVALID_ARGUMENTS, f"at: {at} {why}.", hint)


def names_of(node: Node) -> list[str]:
    """Its own text, and the local variable that gets its value."""
    parent = node.parent
    names = [] if node.kind == "Assignment" else [" ".join(node.text.split())]
    if node.kind == "Assignment":
        names.append(f"{node['leftHandSide'].text} afterwards")
    elif parent and parent.holds("initialValue", node) and len(parent.all("declarations")) == 1:
        names.append(parent["declarations"].name)
    return [name.encode("latin-1").decode(errors="replace") for name in names]


def is_worth_a_value(node: Node) -> bool:
    """The target of an assignment leaves its place on the stack, and not its value."""
    is_a_target = node.data.get("lValueRequested") or (
        node.parent and (node.parent.holds("leftHandSide", node) or is_stepped(node.parent))
    )
    is_a_literal = node.kind == "FunctionCall" and node.data.get("isPure")  # `address(0)`
    is_unused = is_stepped(node) and node.parent and node.parent.kind == "ExpressionStatement"
    kinds = (*EXPRESSIONS, "Assignment", "Conditional", "UnaryOperation")
    has_a_value = node.kind in kinds and VALUE_TYPE.fullmatch(node.type)
    return bool(has_a_value) and not (is_a_target or is_a_literal or is_unused)


def is_stepped(node: Node) -> bool:
    return node.data.get("operator") in ("++", "--", "delete")


def value_after(opcode: int, node: Node, stack: Sequence[Value]) -> Value | None:
    """That of the expression, if this is its last instruction."""
    if node.kind == "Assignment" and SWAP1 <= opcode < SWAP1 + 16:  # it has set a local variable
        return stack[SWAP1 - opcode - 2]
    if node.kind == "BinaryOperation" and (ends := COMPARISONS.get(node.data["operator"])):
        if opcode not in (*ends[0], *ends[1]):
            return None
        return replace(stack[-1], number=int((opcode in ends[0]) == bool(stack[-1].number)))
    return stack[-1]


def as_it_was_called(context: CallContext) -> CallContext:
    """Behind a proxy, the call of the proxy."""
    while (
        context.call.delegates and context.parent and context.parent.call.data == context.call.data
    ):
        context = context.parent
    return context


class LineWatcher:
    """Sees each step just after the machine."""

    def __init__(self, at: str, project: Project, artifacts: Artifacts) -> None:
        if not (place := re.fullmatch(r"(.+\.sol):(\d{1,7})(?::\d+)?", at.strip())):
            raise bad_place(at, "is not a file and a line")
        self.file, self.line = from_root(place[1], project.root), int(place[2])
        if self.file not in project.tree.files:
            raise bad_place(at, "is not in a source file of the project")
        outline = artifacts.outline(self.file)
        statements = [each for member in outline.members for each in outline.statements(member)]
        self.statements = {
            each
            for each in statements
            if outline.line_of(each.start) <= self.line <= outline.line_of(each.end)
        }
        if not self.statements:
            raise bad_place(at, "has no statement")
        self.is_exact = not artifacts.optimized
        self.expressions: dict[Span, Node] = {}
        if self.is_exact:
            tree = syntax_trees(project, project.tree, [self.file])[self.file]
            self.expressions = {
                node.span: node
                for node in tree.walk()
                if any(each.start <= node.span.start < each.end for each in self.statements)
                and is_worth_a_value(node)
            }
        self.all_runs: list[Run] = []
        self.open_runs: dict[Activation, Run] = {}
        self.time = 0  # the machine's, before the step

    def __call__(self, machine: Machine, event: Event) -> None:
        context = machine.running[-1] if machine.running else None
        if isinstance(event, Executed) and context and context.program:
            point = context.visit.point if context.visit else None
            if point and point.statement in self.statements:
                self.take(machine, context, event)
        self.time = machine.time

    def take(self, machine: Machine, context: CallContext, step: Executed) -> None:
        assert context.program and context.visit
        own, activation = context.program.point(step.pc), context.visit.activation
        is_own = bool(own and own.statement in self.statements)
        run = self.open_runs.get(activation)
        is_reliable = is_own and (self.is_exact or does_work(step.opcode))
        if not run or (is_reliable and step.pc in run.pcs):
            run = self.open_runs[activation] = Run(context, activation, self.time)
            self.all_runs += [run] if len(self.all_runs) < RUNS_KEPT else []
        run.times.append(range(self.time + 1, machine.time + 1))
        if not (own and is_own):
            return
        run.pcs.add(step.pc)
        length = context.program.source_ranges[step.pc][1]
        run.last = Span(own.offset, own.offset + length)
        node = self.expressions.get(run.last)
        # A POP drops the value of a statement, or what a local variable held before.
        is_dropped = (
            node
            and step.opcode == POP
            and (node.kind == "Assignment" or (node.parent and node.parent.span == node.span))
        )
        if node and context.stack and not context.outgoing and not is_dropped:
            run.results[node] = value_after(step.opcode, node, context.stack)

    def reverted(self, run: Run) -> bool:
        """Whether its call ended in the midst of it."""
        last_visits = run.context.visit.and_callers() if run.context.visit else ()
        is_last = not run.context.call.ok and self.open_runs[run.activation] is run
        return is_last and any(
            each.activation is run.activation and each.point.statement in self.statements
            for each in last_visits
        )

    def runs(self, history: StorageHistory) -> list[str]:
        lines, spelling = [], replace(history.names.exact, names_arguments=True)
        for run in self.all_runs:
            facts = dict.fromkeys([*self.results(run, history.names), *self.storage(run, history)])
            facts |= {"it reverts here": None} if self.reverted(run) else {}
            phase = "(set-up) " if run.began < history.replay.machine.began else ""
            call = history.names.call_of(as_it_was_called(run.context), spelling)
            lines.append(f"{phase}in {call}{': ' if facts else ''}{'; '.join(facts)}")
        return lines

    def results(self, run: Run, names: Names) -> Iterator[str]:
        stop = run.last if self.reverted(run) else None
        for node, value in run.results.items():
            is_unfinished = stop and node.span.start <= stop.start and stop.end <= node.span.end
            if value and not is_guessed(value) and not is_unfinished:
                text = names.exact.word(node.type.removesuffix(" payable"), value.number)
                yield from (f"{name} = {text}" for name in names_of(node))

    def storage(self, run: Run, history: StorageHistory) -> Iterator[str]:
        names, home = history.names, run.context.address
        times = {time for each in run.times for time in each}
        changes = [each for each in history.all_changes if each.last.time in times]
        for read in history.accesses if not self.is_exact else ():
            if read.time in times and read.kind in (SLOAD, TLOAD) and not is_guessed(read):
                words = {word for each in self.statements for word in each.words}
                in_the_slot = names.variables(read)
                for each in in_the_slot:
                    is_named = not words.isdisjoint(part.lstrip(".") for part in each.path)
                    # A slot doesn't say which of its elements was wanted, or how many there are.
                    if is_named and not (in_the_slot[1:] and each.path[-1][0] == "["):
                        yield f"{each.name} = {history.value_of(each, read, names.exact)}"
        for callee in history.replay.machine.contexts if not self.is_exact else ():
            if callee.parent is run.context and callee.began in (t.stop - 1 for t in run.times):
                result = names.result_of(callee, names.exact) if callee.call.ok else ""
                yield f"{names.call_of(callee, names.exact)}{' = ' if result else ''}{result}"
        yield from (history.text_of(each, names.exact, home) for each in changes)

    def notes(self, runs: list[str]) -> Iterator[str]:
        if not runs:
            yield f"No instruction of {self.file}:{self.line} ran in this test."
        if len(runs) == RUNS_KEPT:
            yield f"Only the first {RUNS_KEPT} runs of the line were followed."
        if not self.is_exact:
            yield "The optimizer hides local variables and merges lines. Without it you see more."
