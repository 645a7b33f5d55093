"""The calls and statements from a test in to its failure."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import takewhile

from forge_analysis.replay.artifacts import Program
from forge_analysis.replay.following import Instruction, follow
from forge_analysis.replay.merged_checks import CheckHistory
from forge_analysis.replay.opcodes import (
    INVALID,
    JUMPDEST,
    JUMPI,
    RETURNDATACOPY,
    REVERT,
    SHUFFLES,
    does_work,
)
from forge_analysis.replay.reverts import Revert, last_branch, place_revert
from forge_analysis.replay.source_points import UNKNOWN, SourcePoint, Stack
from forge_analysis.replay.steps import EXPECT_EMIT, VM_ADDRESS, EvmCall
from forge_analysis.replay.walk import Entered, Event, Executed
from forge_analysis.solidity.outline import Member
from forge_test_mcp import EXPECT_REVERT, FRAMEWORK

MAX_BRANCHES_WHEN_FORWARDING = 3  # a proxy checks the size of the data, and then the success


def failure_path(roots: Sequence[EvmCall]) -> dict[EvmCall, int]:
    """The calls from the test in to the failure, each with the step at which it stood."""
    path: dict[EvmCall, int] = {}
    if roots[-1].ok:  # ds-test's assertions don't revert
        call = next((root for root in roots if root.soft_failure_step is not None), None)
        while call and call.soft_failure_step is not None:
            path[call] = call.soft_failure_step
            call = call.calls.get(call.soft_failure_step)
        if path:
            return path
    call = next((root for root in reversed(roots) if not root.ok), None)
    while call:
        path[call] = len(call.steps) - 1
        step, callee = next(reversed(call.calls.items()), (0, None))
        after = [each & 0xFF for each in call.steps[step + 1 :]]
        bubbled = after.count(JUMPI) <= 1 and (RETURNDATACOPY in after or not call.steps)
        if not callee or not (bubbled or passes_revert_on(call, callee, after)):
            break
        path[call] = step
        call = None if callee.ok else callee
    return path


def unmet_expectation(test: EvmCall, reason: str) -> int | None:
    """The step of the `expect…` cheatcode that was still waiting when the test ended."""
    cheats = {step: c.data for step, c in test.calls.items() if c.address == VM_ADDRESS.lower()}
    if awaited := re.search(r"with data 0x(\w+)", reason):
        steps = [step for step, data in cheats.items() if awaited[1] in data]
    elif "revert" in reason:
        steps = [step for step, data in cheats.items() if data.startswith(EXPECT_REVERT)][-1:]
    else:
        steps = [
            step
            for step, data in cheats.items()
            if data.startswith(EXPECT_EMIT) and "log" in reason
        ]
    return steps[0] if len(steps) == 1 else None


def passes_revert_on(call: EvmCall, callee: EvmCall, later_opcodes: Sequence[int]) -> bool:
    """Equal data is proof. With no data, the caller must also have given up nearly at once.

    After `try … catch {}` it may do so too, for a reason of its own. But then it copies no data.
    """
    if callee.ok or call.output != callee.output:
        return False
    forwards = RETURNDATACOPY in later_opcodes or callee.delegates or not callee.steps
    at_once = later_opcodes.count(JUMPI) <= MAX_BRANCHES_WHEN_FORWARDING
    return call.output != "0x" or (forwards and at_once)


@dataclass
class RunningCall:
    call: EvmCall
    program: Program | None
    entry: str | None
    stack: Stack
    capture_at: int | None  # the step after which its stack belongs to the backtrace
    last_point: SourcePoint | None = None
    loose_stack: Stack = ()  # see `Backtrace.follow_loosely`
    stacks_seen: dict[Member, Stack] = field(default_factory=dict)  # the last, by its top function
    history: list[tuple[int, Stack]] = field(
        default_factory=list
    )  # each stack, and from which step

    def steps_since(self, is_there: Callable[[Stack], object], end: int) -> range:
        """Up to `end`, the steps for which the stack has been as described."""
        stretch = takewhile(lambda entry: is_there(entry[1]), reversed(self.history))
        return range(min((number for number, _ in stretch), default=end), end)


def with_the_failed_check(stack: Stack, running: RunningCall, program: Program) -> Stack | None:
    """The innermost statement of the project's own on this stack may stand for another."""
    own = [point for point in stack if not FRAMEWORK.search(point.outline.file)]
    if not (own and program.artifacts.optimized):
        return stack
    check, end = own[-1], (running.capture_at or 0) + 1
    in_function = running.steps_since(lambda s: any(f.member is check.member for f in s), end)
    in_statement = running.steps_since(lambda s: any(f.span == check.span for f in s), end)
    failed = CheckHistory(check, program, running.call, in_function, in_statement).failed_check()
    return tuple(failed if point is check else point for point in stack) if failed else None


class Backtrace:
    """Consumes a walk: knows the running statements at any time, and keeps those at the failure."""

    def __init__(self, path: Mapping[EvmCall, int], reason: str) -> None:
        self.path, self.reason = path, reason
        self.running: list[RunningCall] = []
        self.at_failure: Stack = ()
        self.captured = 0  # how many calls of the path are in it
        self.in_doubt = False
        self.follow = cache(follow)

    def consume(self, event: Event) -> None:
        if isinstance(event, Executed):
            self.execute(event)
        elif isinstance(event, Entered):
            self.enter(*event)
        else:
            self.running.pop()

    def enter(self, call: EvmCall, program: Program | None) -> None:
        capture_at = last_branch(call) if self.reverts(call) else self.path.get(call)
        entry = program.entry(call) if program else None
        stack = program.first_frame(entry) if program else ()
        self.running.append(RunningCall(call, program, entry, stack, capture_at, loose_stack=stack))

    def reverts(self, call: EvmCall) -> bool:
        """Whether the failure is a revert in this call's own code."""
        step = self.path.get(call, -1)
        return 0 <= step < len(call.steps) and call.steps[step] & 0xFF in (REVERT, INVALID)

    def execute(self, step: Executed) -> None:
        running = self.running[-1]
        if not (program := running.program):
            return
        if point := program.point(step.pc):
            jumped_from = running.last_point if step.opcode == JUMPDEST else None
            running.last_point = point
            stack, loose = running.stack, running.loose_stack
            if not (stack and loose and point is stack[-1] and point is loose[-1]):
                via_ir = program.artifacts.via_ir
                now = Instruction(
                    point, step.opcode in SHUFFLES, running.entry, via_ir, jumped_from
                )
                running.stack = self.follow(stack, now)
                running.loose_stack = self.follow_loosely(running, now, step.opcode)
                if running.capture_at is not None and running.stack is not stack:
                    running.history.append((step.number, running.stack))
        if step.number == running.capture_at:
            self.capture(running, program)

    def follow_loosely(self, running: RunningCall, now: Instruction, opcode: int) -> Stack:
        """The stack for values, which also believes the source map where no rule does.

        The rules lose a function whose caller was inlined, or that ran some code of its caller's.
        `at` must then stay silent rather than be wrong, but a suspect may be a guess.
        """
        point, stack = now.point, self.follow(running.loose_stack, now)
        is_lost = not (stack and stack[-1].is_running(point))
        if is_lost and does_work(opcode) and point.statement and point.member.is_function:
            earlier = running.stacks_seen.get(point.member, ())[:-1]
            was_called_here = len(earlier) >= len(stack) and all(
                a.member is b.member for a, b in zip(stack, earlier, strict=False)
            )
            stack = (*(earlier if was_called_here else stack), point)
        if stack:
            running.stacks_seen[stack[-1].member] = stack
        return stack

    def capture(self, running: RunningCall, program: Program) -> None:
        stack: Stack | None = running.stack
        if self.reverts(running.call):
            stack = place_revert(Revert(running.stack, program, running.call, self.reason))
        elif stack and running.call.ok and stack[-1].verb == "expectRevert":
            stack = (*stack[:-1], stack[-1].next_statement or stack[-1])  # it should have reverted
        self.captured += 1
        stack = stack and with_the_failed_check(stack, running, program)
        if stack is None or running.last_point is UNKNOWN:
            self.in_doubt = True
        elif stack:
            self.at_failure += stack
            # Doubt about a caller costs only its frames, once a callee has a statement.
            self.in_doubt = self.in_doubt and not any(point.statement for point in stack)
