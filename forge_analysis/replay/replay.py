"""One walk over a test's steps, through the backtrace and the machine."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cached_property
from itertools import dropwhile

from forge_analysis.replay.artifacts import Artifacts
from forge_analysis.replay.backtrace import Backtrace, failure_path, unmet_expectation
from forge_analysis.replay.cheats import Cheats, block_in
from forge_analysis.replay.machine import Machine
from forge_analysis.replay.source_points import SourcePoint
from forge_analysis.replay.steps import EvmCall, ExecutionTrace
from forge_analysis.replay.values import CallContext
from forge_analysis.replay.walk import Event, walk
from forge_test_mcp import FRAMEWORK, Status

INLINE_BLOCK = re.compile(r"forge-config:.*(block.number|block.timestamp|chain)")


class Replay:
    """One walk over a test's steps, up to its failure, with what its consumers kept."""

    def __init__(
        self,
        trace: ExecutionTrace,
        artifacts: Artifacts,
        set_up: Replay | None = None,
        watcher: Callable[[Machine, Event], None] | None = None,
    ) -> None:
        """`set_up` is the replay of what ran just before. A watcher sees each event last."""
        self.trace, self.artifacts = trace, artifacts
        # Whether the machine has seen every step since the chain was empty.
        self.is_whole: bool = trace.result.id.name == "constructor" or bool(
            set_up and set_up.is_whole
        )
        roots = [call for call in trace.calls if not call.depth]
        self.path: dict[EvmCall, int] = {}
        if roots and trace.result.status is Status.FAILED:
            self.path = failure_path(roots)
            if not self.path and (step := unmet_expectation(roots[-1], trace.result.reason)):
                self.path = {roots[-1]: step}
        if self.path:
            del roots[roots.index(next(iter(self.path))) + 1 :]
        backtrace = Backtrace(self.path, trace.result.reason)
        isolates = artifacts.isolates(trace.result.id)
        self.machine: Machine = Machine(
            backtrace,
            trace.deployed,
            self.first_cheats(),
            set_up.machine if set_up else None,
            isolates,
        )
        failed_softly = any(call.soft_failure_step is not None for call in self.path)
        for root in roots:
            for event in walk(root, lambda call: artifacts.program_of(call, trace.deployed)):
                backtrace.consume(event)
                self.machine.consume(event)
                if watcher:
                    watcher(self.machine, event)
                if failed_softly and backtrace.captured == len(self.path):
                    break
        self.stack, self.in_doubt = backtrace.at_failure, backtrace.in_doubt

    def first_cheats(self) -> Cheats:
        """Inline config may set the block, and forge itself moves it between a sequence's calls."""
        config, test = self.artifacts.config, self.trace.result
        is_set_inline = INLINE_BLOCK.search(self.artifacts.outline(test.id.file).text)
        block = {} if is_set_inline else block_in(config)
        cheats = Cheats(block, int(config["sender"], 16), self.trace.earlier)
        cheats.knows_the_block = not any(call.warp or call.roll for call in test.sequence)
        return cheats

    def frames(self) -> list[SourcePoint]:
        """The stack, innermost first, from the first statement outside forge-std and ds-test."""
        frames = [
            point for point in reversed(self.stack) if not FRAMEWORK.search(point.outline.file)
        ]
        return [] if self.in_doubt else list(dropwhile(lambda point: not point.statement, frames))

    @cached_property
    def contexts(self) -> list[CallContext]:
        """The calls of the test itself, without those of setUp."""
        return [each for each in self.machine.contexts if each.began >= self.machine.began]

    @cached_property
    def failed_call(self) -> CallContext | None:
        """The innermost call on the way to the failure."""
        return next((each for each in reversed(self.contexts) if each.call in self.path), None)
