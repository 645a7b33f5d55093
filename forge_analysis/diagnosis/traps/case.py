"""What a rule may look at, and what it gives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import NamedTuple

from forge_analysis.diagnosis.analysis import Facts
from forge_analysis.diagnosis.evidence import Evidence
from forge_analysis.replay.source_points import SourcePoint
from forge_analysis.replay.steps import EvmCall
from forge_analysis.replay.values import CallContext, Value
from forge_test_mcp import Runner, TestResult


@dataclass(frozen=True)
class Case:
    test: TestResult
    runner: Runner
    facts: Facts | None = None  # without steps there are none
    calls: Sequence[EvmCall] = ()  # of its second run, even if that passed


class Trap(NamedTuple):
    cause: str
    is_the_tests_fault: bool = False
    frames: Sequence[SourcePoint] = ()  # in the place of the backtrace's
    evidence: Sequence[Evidence] = ()


def needs_steps(rule: Callable[[Facts], Trap | None]) -> Callable[[Case], Trap | None]:
    @wraps(rule)
    def on_a_case(case: Case) -> Trap | None:
        return rule(case.facts) if case.facts else None

    return on_a_case


def where(thing: Value | CallContext) -> str:
    """Such as " at test/A.t.sol:7", or nothing."""
    visit = thing.visit if isinstance(thing, Value) else thing.made_at
    return " at {}:{}".format(*visit.point.line) if visit else ""
