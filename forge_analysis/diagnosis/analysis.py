"""All that is learnt from one failure's replay."""

from __future__ import annotations

import bisect
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from forge_analysis.diagnosis import evidence
from forge_analysis.diagnosis.data_flow import Influence, trace_back
from forge_analysis.diagnosis.evidence import Evidence
from forge_analysis.diagnosis.storage import VARIABLES_SHOWN, Read, StorageHistory
from forge_analysis.diagnosis.story import Story
from forge_analysis.diagnosis.symptoms import SYMPTOMS, Symptom, bounded_inputs
from forge_analysis.failures import StoryLine
from forge_analysis.replay.names import Names
from forge_analysis.replay.opcodes import BALANCE
from forge_analysis.replay.replay import Replay
from forge_analysis.replay.source_points import SourcePoint
from forge_analysis.replay.values import GUESSED, Value
from forge_test_mcp import FRAMEWORK


@dataclass(frozen=True)
class Analysis:
    """All that is kept of one failure's replay."""

    frames: Sequence[SourcePoint] = ()
    cause: str = ""
    values: Mapping[str, str] = field(default_factory=dict)
    state: Sequence[str] = ()
    story: Sequence[StoryLine] = ()
    evidence: Sequence[Evidence] = ()
    why_unlocated: str = ""


class Facts:
    """What failed, and all that went into it."""

    def __init__(self, names: Names) -> None:
        self.names, self.replay, self.history = names, names.replay, StorageHistory(names)
        self.symptom = next(filter(None, (find(names) for find in SYMPTOMS)), Symptom())

    @cached_property
    def influences(self) -> list[Influence]:
        missing = self.symptom.missing
        conditions = evidence.conditions_of(missing, self.replay) if missing else ()
        return list(trace_back([*self.symptom.starts, *conditions]))

    @cached_property
    def direct(self) -> list[Value]:
        """The values that the checked one was made of, without branches and keys."""
        return [each.value for each in self.influences if not each.detours]

    @cached_property
    def reads(self) -> list[Read]:
        return self.history.reads_among(self.influences)

    def all_evidence(self) -> Iterator[Evidence]:
        replay, history = self.replay, self.history
        yield from evidence.on_the_way_to_the_revert(replay.frames())
        if self.symptom.missing:
            yield from evidence.for_a_missing_effect(self.symptom.missing, replay)
        yield from evidence.in_the_flow(self.influences, history)
        for read in self.reads:
            if history.is_never_written(read):
                yield from evidence.beside_the_unwritten(read, history)
        for read in self.reads[:VARIABLES_SHOWN]:
            yield from evidence.for_a_missing_write(read, history)
        for value in self.direct:
            if value.kind == GUESSED and value.detail == BALANCE:
                account = f"0x{value.inputs[0].number:040x}"
                yield from evidence.for_a_missing_payment(account, value.time, replay)
        yield from evidence.in_idle_calls(history)
        yield from evidence.in_what_ran(replay)

    def analysis(self) -> Analysis:
        replay = self.replay
        values = {**self.symptom.values, **bounded_inputs(replay)}
        calls = [each.began for each in evidence.actions(replay)]
        found = {
            each._replace(time=0, later_calls=len(calls) - bisect.bisect(calls, each.time)): None
            for each in self.all_evidence()
            if not FRAMEWORK.search(each.point.outline.file)
        }
        return Analysis(
            replay.frames(),
            self.symptom.cause,
            values={name: text for name, text in values.items() if not is_a_literal(name, text)},
            state=list(self.history.state(self.reads)),
            story=Story(self.history, self.influences, self.reads).lines(),
            evidence=list(found),
            why_unlocated=why_unlocated(replay),
        )


def is_a_literal(name: str, text: str) -> bool:
    """`700e18` says what its value is."""
    return name == text or bool(re.fullmatch(r"[\d_.]+(e\d+| ether)?", name))


def why_unlocated(replay: Replay) -> str:
    if not replay.trace.calls:
        return "forge recorded no steps for it"
    if not replay.path:
        return "nothing reverted: forge failed it after its end"
    if not any(context.program for context in replay.contexts if context.call in replay.path):
        return "its code has no artifact with a source map"
    if replay.in_doubt:
        return "the source maps fit several statements, or none"
    return "it failed outside any statement of the project"
