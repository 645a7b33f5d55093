"""The operands of a failed comparison or calculation, by their names and their declared types.

The stack has no types. So an operand's type is that of the variable, parameter or result that it
is a copy of. Failing that, the opcodes that solc chose say whether it is a signed number.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import islice

from forge_analysis.diagnosis.data_flow import (
    CHOOSING_WORDS,
    EVERY_BIT,
    Start,
    is_constant,
    is_guessed,
    operands_of,
    trace_back,
    without_copies,
)
from forge_analysis.replay import opcodes as op
from forge_analysis.replay.decoding import head_size, is_dynamic, label_of, parts_of
from forge_analysis.replay.names import Names
from forge_analysis.replay.values import COPIED, GUESSED, READ, CallContext, Value
from forge_analysis.solidity.outline import Statement
from forge_analysis.solidity.tokens import Token, closing_bracket

ORDERING = {op.LT: "uint256", op.GT: "uint256", op.SLT: "int256", op.SGT: "int256"}
SIGNED = (op.SLT, op.SGT, op.SDIV, op.SMOD, op.SIGNEXTEND)
UNPACKING = (COPIED, READ, op.AND, op.SHR, op.DIV, op.SIGNEXTEND)
SIGNS = {op.ADD: "+", op.SUB: "-", op.MUL: "*"}
ELEMENTARY = re.compile(r"u?int\d*|address|bool|bytes\d+")
ECRECOVER = f"0x{1:040x}"
STEPS_OF_A_CHECK = 30


def type_in_a_call(context: CallContext, start: Start, names: Names) -> str | None:
    """Of the argument or the result that these bits of a call's input or output are."""
    call, (value, mask) = context.call, start
    if call.address == ECRECOVER and value is context.output:
        return "address"
    if not (entry := names.function(call.address, bytes.fromhex(call.data[2:]))):
        return None
    is_input = value is context.input
    size = len(call.data[10:] if is_input else call.output[2:]) // 2
    offset, pending = (
        size - (mask.bit_length() + 7) // 8,
        entry["inputs" if is_input else "outputs"],
    )
    while pending:
        parameter, *pending = pending
        if offset >= head_size(parameter):
            offset -= head_size(parameter)
        elif is_dynamic(parameter):
            return None
        elif not (pending := parts_of(parameter)):
            return label_of(parameter)
    return None


def declared_type(operand: Value, names: Names) -> str | None:
    start = Start(operand, EVERY_BIT)
    while True:
        value, mask = start
        if value.kind in (op.CALLER, op.ADDRESS):
            return "address"
        if value.kind in (op.ISZERO, op.EQ, *ORDERING):
            return "bool"
        if value.kind in (op.SLOAD, op.TLOAD):
            same = (v for v in names.variables(value, mask) if v.size == 32 or v.mask & mask)
            fitting = [v for v in same if v.bits_of(value.number) == operand.number % 256**v.size]
            return fitting[0].type["label"] if len(fitting) == 1 else None
        if value.is_reported and isinstance(value.detail, CallContext):
            return type_in_a_call(value.detail, start, names)
        sources = [each for each in operands_of(value, mask) if each.mask]
        if value.kind not in UNPACKING or not sources or (value.kind == READ and sources[1:]):
            is_number = value.kind == GUESSED or value.kind in (*SIGNS, op.DIV)
            return "uint256" if is_number and operand.number < 2**255 else None
        start = sources[0]


def cast_of(side: Sequence[Token]) -> str | None:
    """`uint8` for `uint8(a)`."""
    is_a_call = len(side) > 2 and side[1].text == "(" and closing_bracket(side, 1) == len(side) - 1
    return side[0].canonical if is_a_call and ELEMENTARY.fullmatch(side[0].text) else None


def compared_values(branch: Value, check: Statement, names: Names) -> dict[str, str]:
    """The two sides of a failed `require(a <= b)` or `if (a > b) revert`, where that is certain."""
    condition = check.calls[0].arguments[0] if check.calls and check.calls[0].arguments else ()
    operators = [i for i, t in enumerate(condition) if t.text in ("<", ">", "<=", ">=", "==", "!=")]
    comparison = without_copies(branch.inputs[0])
    while comparison.kind == op.ISZERO:
        comparison = without_copies(comparison.inputs[0])
    is_compound = any(token.text in (*CHOOSING_WORDS, "!") for token in condition)
    is_a_comparison = comparison.kind in (*ORDERING, op.EQ, op.SUB, op.XOR)
    if len(operators) != 1 or is_compound or not is_a_comparison or is_guessed(comparison):
        return {}
    [index], operands = operators, list(comparison.inputs)
    operator, sides = condition[index].text, [condition[:index], condition[index + 1 :]]
    is_own = comparison.visit and comparison.visit.point.statement is check
    # `a - b == 0` compiles to the SUB that `a == b` does, and then these are not the two sides.
    if not all(sides) or (comparison.kind not in (*ORDERING, op.EQ) and not is_own):
        return {}
    if comparison.kind in (op.SUB, op.XOR) and any(t.text in ("-", "^") for t in condition):
        return {}
    labels = [*map(cast_of, sides), *(declared_type(each, names) for each in operands)]
    label = next(filter(None, labels), "word")
    if comparison.kind in ORDERING and (label == "word" or "int" in label[:4]):
        label = ORDERING[comparison.kind]
    texts = [check.source_of(side) for side in sides]
    variables = [each for each in operands if not is_constant(each)]
    constants = [text for text, side in zip(texts, sides, strict=True) if looks_constant(side)]
    if len(variables) == 1 and len(constants) == 1:  # the optimizer may have changed the constant
        texts.remove(constants[0])
        return {texts[0]: names.exact.word(label, variables[0].number)}
    if len(variables) < 2 and names.artifacts.optimized:
        return {}
    if operator not in ("==", "!="):
        holds = check.is_branch  # an `if` that led to a revert held, and a `require` didn't
        as_number = op.signed if comparison.kind in (op.SLT, op.SGT) else int
        operands.sort(key=lambda v: as_number(v.number), reverse=operator.startswith("<") != holds)
    elif "msg.sender" in texts:
        operands.sort(
            key=lambda v: (without_copies(v).kind == op.CALLER) != (texts[0] == "msg.sender")
        )
    elif operands[0].number != operands[1].number:  # solc may have swapped them
        both = " and ".join(names.exact.word(label, each.number) for each in operands)
        return {" and ".join(texts): f"{both}, in either order"}
    return {t: names.exact.word(label, v.number) for t, v in zip(texts, operands, strict=True)}


def looks_constant(tokens: Sequence[Token]) -> bool:
    """Whether an expression holds only literals, types, enum members and names in capitals."""
    words = [token.text for token in tokens if token.is_name]
    return all(
        re.fullmatch(r"[A-Z_]\w*|type|max|min|address|ether|days|u?int\d*", w) for w in words
    )


def overflow(branch: Value, statement: Statement) -> tuple[Value, str, dict[str, str]] | None:
    """The operation that didn't fit, a sentence on it, and its operands by name."""
    nearby = islice(trace_back([Start(branch)]), STEPS_OF_A_CHECK)
    values = [each.value for each in nearby if not each.detours]
    program = branch.visit.activation.context.program if branch.visit else None
    swaps = bool(program and program.artifacts.optimized and not program.artifacts.via_ir)
    for value in values:
        sign = SIGNS.get(value.kind, "")
        uses = [i for i, word in enumerate(statement.words) if word in (sign, f"{sign}=")]
        if not sign or not uses or is_guessed(value):
            continue
        is_signed = any(each.kind in SIGNED and each.time > value.time for each in values)
        # Where the optimizer swaps those of + and *, take them in the order of their making.
        operands = sorted(
            value.inputs, key=lambda v: swaps and sign != "-" and without_copies(v).time
        )
        left, right = (op.signed(v.number) if is_signed else v.number for v in operands)
        named = {}
        if uses[1:] == [] and statement.words[uses[0]] == "-=":  # + and * may swap their operands
            before, after = statement.tokens[: uses[0]], statement.tokens[uses[0] + 1 :]
            named = {statement.source_of(before): str(left), statement.source_of(after): str(right)}
        return value, f"It computes {left} {sign} {right}, which doesn't fit its type.", named
    return None
