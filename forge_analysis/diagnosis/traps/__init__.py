"""Known traps: failures that forge explains badly.

Each rule knows one kind. The first in `TRAPS` that applies gives the cause. A new trap is a
function in calls.py, cheatcodes.py or state.py, its name in `TRAPS`, and a case in
tests/analysis/diagnosis/test_trap_shapes.py.
"""

from __future__ import annotations

from dataclasses import replace

from forge_analysis.diagnosis.analysis import Analysis
from forge_analysis.diagnosis.traps import calls, cheatcodes, state
from forge_analysis.diagnosis.traps.case import Case

TRAPS = (
    calls.out_of_gas,
    cheatcodes.assume_rejects,
    cheatcodes.expect_revert_of_an_internal_call,
    cheatcodes.selector_for_a_whole_error,
    cheatcodes.expectation_spent_early,
    cheatcodes.expected_revert_returns_true,
    cheatcodes.prank_spent_early,
    cheatcodes.prank_out_of_reach,
    cheatcodes.deployed_by_a_broadcast,
    cheatcodes.relative_to_zero,
    cheatcodes.artifact_left_out_by_a_filter,
    cheatcodes.variable_set_by_another_test,
    calls.enum_out_of_range,
    calls.halt_in_the_last_call,
    calls.no_such_function,
    cheatcodes.mock_for_other_calls,
    calls.reply_too_short,
    calls.call_to_no_code,
    state.slot_under_another_name,
    state.forgotten_write,
    state.etched_without_storage,
    state.block_read_late_under_via_ir,
    state.chain_id_read_early,
    state.clock_never_moved,
    calls.fuzzer_goes_round_the_handler,
    calls.failure_before_the_test,
    calls.reason_only_in_the_trace,
)


def analyse_case(case: Case) -> Analysis:
    analysis = case.facts.analysis() if case.facts else Analysis()
    if not (trap := next(filter(None, (rule(case) for rule in TRAPS)), None)):
        return analysis
    evidence = () if trap.is_the_tests_fault else (*trap.evidence, *analysis.evidence)
    frames = trap.frames or analysis.frames
    return replace(analysis, frames=frames, cause=trap.cause, evidence=evidence)
