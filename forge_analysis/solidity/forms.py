"""A form for each statement, which is equal for the usual ways to spell one thing.

`a += b` and `a = b + a` have one form, and so have `a < b` and `(b > a)`. This reads tokens and
knows no types, so equal forms are good for ranking, and prove nothing.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from forge_analysis.solidity.outline import Member, Outline
from forge_analysis.solidity.tokens import ASSIGNING, Token, closing_bracket, items_in_brackets

Form = str
# The loosest first. `<<`, `>>` and `**` are two tokens each, and are left as they are.
OPERATORS = (ASSIGNING, ("?", ":"), ("||",), ("&&",), ("==", "!="), ("<", ">", "<=", ">="))
ARITHMETIC = (("|",), ("^",), ("&",), ("+", "-"), ("*", "/", "%"))
MIRRORED = {">": "<", ">=": "<="}
COMMUTING = {"+", "*", "==", "!=", "&", "|", "^", "add", "mul", "and", "or", "xor", "eq"}
STEPS = ("++", "--")
LONGEST = 300  # tokens; each operator is one call deeper


def outer_indexes(tokens: Sequence[Token]) -> list[int]:
    """Those outside any brackets, and of the outermost opening ones."""
    found, index = [], 0
    while index < len(tokens):
        found.append(index)
        index = closing_bracket(tokens, index) + 1
    return found


def is_binary(tokens: Sequence[Token], index: int) -> bool:
    if not 0 < index < len(tokens) - 1 or tokens[index + 1].text == tokens[index].text:
        return False
    before = tokens[index - 1].text
    return before[-1].isalnum() or before[-1] in '_$)]"'


def form_of(tokens: Sequence[Token], meanings: Mapping[str, Form]) -> Form:
    if len(tokens) > LONGEST:
        return " ".join(token.canonical for token in tokens)
    if len(tokens) > 1 and tokens[0].text == "return":
        return f"return {form_of(tokens[1:], meanings)}"
    outer = outer_indexes(tokens)
    for level in (*OPERATORS, *ARITHMETIC):
        if found := [i for i in outer if tokens[i].text in level and is_binary(tokens, i)]:
            left, right = (
                form_of(t, meanings) for t in (tokens[: found[-1]], tokens[found[-1] + 1 :])
            )
            return operation(tokens[found[-1]].text, left, right)
    parts: list[Form] = []
    for index in outer:
        token, before = tokens[index], tokens[index - 1].text if index else ""
        if token.text not in "([{":
            parts.append(
                token.canonical if before == "." else meanings.get(token.text, token.canonical)
            )
            continue
        items = [form_of(each, meanings) for each in items_in_brackets(tokens, index)]
        is_grouping = token.text == "(" and len(items) == 1 and not index
        listed = ",".join(sorted(items) if before in COMMUTING else items)
        parts.append(items[0] if is_grouping else f"{token.text}{listed})")
    return " ".join(parts)


def operation(operator: str, left: Form, right: Form) -> Form:
    if operator in ASSIGNING[2:]:
        return operation("=", left, operation(operator[:-1], left, right))
    if operator in MIRRORED or (operator in COMMUTING and right < left):
        operator, left, right = MIRRORED.get(operator, operator), right, left
    return f"({left} {operator} {right})"


class Step(NamedTuple):
    """A function's head, or one thing that a statement does."""

    form: Form
    target: Form  # what it assigns to, or nothing
    lines: range

    def depends_on(self, other: Step) -> bool:
        return any(a.target and a.target in b.form for a, b in ((self, other), (other, self)))


def steps_in(tokens: Sequence[Token], meanings: Mapping[str, Form]) -> Iterator[tuple[Form, Form]]:
    """Each form with its target. `id = ++count` is `count += 1`, and then `id = count`."""
    equals = next((i for i in outer_indexes(tokens) if tokens[i].text in ASSIGNING), 0)
    value = tokens[equals + 1 :] if equals else tokens
    if value and (value[0].text in STEPS or (not equals and value[-1].text in STEPS)):
        sign = value[0].text[0] if value[0].text in STEPS else value[-1].text[0]
        stepped = form_of([token for token in value if token.text not in STEPS], meanings)
        yield operation(f"{sign}=", stepped, "1"), stepped
        tokens = [*tokens[: equals + 1], *value[1:]] if equals else ()
    if tokens:
        yield form_of(tokens, meanings), form_of(tokens[:equals], meanings)


def steps_of(outline: Outline, function: Member, other: Member) -> list[Step]:
    """For comparison with another version of the function.

    A local variable that the other version lacks stands for its first value, until something
    changes that. So renaming one, or naming a part of an expression, changes no form.
    """
    meanings: dict[str, Form] = {}
    steps = []
    for tokens in (function.head, *(each.tokens for each in outline.statements(function))):
        equals = next((i for i in outer_indexes(tokens) if tokens[i].text == "="), 0)
        name = tokens[equals - 1]
        declares = equals > 1 and name.is_name and tokens[equals - 2].text != "."
        if declares and name.text not in other.mentions:
            place = "memory " if tokens[equals - 2].text == "memory" else ""  # a copy
            meanings[name.text] = place + form_of(tokens[equals + 1 :], meanings)
            continue
        lines = range(outline.line_of(tokens[0].start), outline.line_of(tokens[-1].start) + 1)
        for form, target in steps_in(tokens, meanings):
            steps.append(Step(form, target, lines))
            meanings = {k: v for k, v in meanings.items() if not target or target not in v}
    return steps
