"""Two versions of a function, with the names that only one has replaced by what they stand for."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from itertools import accumulate, filterfalse

from forge_analysis.integrity.declarations import Declaration, TestCode
from forge_analysis.integrity.statements import (
    CHEATCODE_HOLDERS,
    GuardedStatement,
    Words,
    arguments_of,
    as_statement,
    words_of,
)
from forge_analysis.solidity.outline import FunctionCall
from forge_analysis.solidity.tokens import NESTING, closing_bracket, declared_names
from forge_test_mcp import Json

INLINED_DEPTH = 3


def inlined(
    declaration: Declaration, code: TestCode, keep: Container[str], depth: int = INLINED_DEPTH
) -> list[GuardedStatement]:
    """Its statements, with the text of each helper and modifier whose name isn't in `keep`."""

    def helper_of(call: FunctionCall) -> Declaration | None:
        helper = code.find(call.name, declaration, len(call.arguments))
        if not (helper and helper.member.is_function and depth) or call.name in keep:
            return None
        return helper if call.receiver in ("", "super", helper.member.owner.name) else None

    def text_of(
        helper: Declaration, call: FunctionCall, caller: GuardedStatement
    ) -> list[GuardedStatement]:
        arguments = map(words_of, call.arguments)
        values = dict(zip(helper.member.parameter_names, arguments, strict=False))
        own = (each.with_values(values) for each in inlined(helper, code, keep, depth - 1))
        return [replace(s, guards=(*caller.guards, *s.guards), helper=helper.name) for s in own]

    def expanded(each: GuardedStatement) -> list[GuardedStatement]:
        for call in each.statement.calls:
            if not (helper := helper_of(call)):
                continue
            text = [replace(s, text=each.text, at=each.at) for s in text_of(helper, call, each)]
            result: Words = tuple(declared_names(helper.member.head)[len(helper.types) :][-1:])
            if text and text[-1].words[0] == "return" and text[-1].guards == each.guards:
                result = text.pop().words[1:]
            start = each.words.index(call.name)
            end = closing_bracket(each.statement.tokens, start + 1) + 1
            before, after = each.words[: start - 2 if call.receiver else start], each.words[end:]
            if before or after:
                text += expanded(replace(each, words=(*before, *result, *after)))
            return text
        return [each]

    body = [line for each in declaration.body for line in expanded(each)]
    for use in reversed(declaration.modifiers):
        call = next(iter(use.statement.calls), None)
        if not (call and (modifier := helper_of(call))):
            body.insert(0, use)
            continue
        inner, body = body, []
        for each in text_of(modifier, call, use):
            if each.words == ("_",):
                body += [replace(line, guards=(*each.guards, *line.guards)) for line in inner]
            else:
                body.append(replace(each, helper=""))  # its `return` skips the function too
    return body


def variables_in(declaration: Declaration, body: Sequence[GuardedStatement]) -> list[str]:
    declared = (name for each in body for name in each.statement.declares)
    return list(dict.fromkeys([*declared_names(declaration.member.head), *declared]))


def renamings(old: Iterable[Words], new: Iterable[Words], gone: set[str], fresh: set[str]) -> Json:
    """Which gone name became which fresh one, going by the lines that differ in nothing else."""

    def by_shape(lines: Iterable[Words], names: set[str]) -> dict[Words, list[list[str]]]:
        shapes = defaultdict(list)
        for words in filterfalse(names.isdisjoint, lines):
            shape = tuple("" if word in names else word for word in words)
            shapes[shape].append([word for word in words if word in names])
        return shapes

    votes: Counter[tuple[str, str]] = Counter()
    new_shapes = by_shape(new, fresh)
    for shape, lines in by_shape(old, gone).items():
        for before, after in zip(lines, new_shapes[shape], strict=False):
            votes.update(zip(before, after, strict=True))
    renamed: Json = {}
    for (name, other), _ in votes.most_common():
        if name not in renamed and other not in renamed.values():
            renamed[name] = other
    return renamed


def with_values_for(
    names: Container[str], body: Sequence[GuardedStatement], values: dict[str, Words]
) -> list[GuardedStatement]:
    """Put each of these variables' value where the variable is used.

    A value that was read from a contract holds only until the next statement that acts.
    """
    result, read = [], []
    for each in body:
        each = each.with_values(values)
        declared, words = each.statement.declares, each.words
        if "=" in words and declared and all(name in names for name in declared):
            value = words[words.index("=") + 1 :] or words
            each = replace(each, words=value, is_optional=True)
            if words[0] != "(":
                values[declared[0]] = value
                read += declared if "." in value and "(" in value else []
        elif each.acts and not each.is_inert and not each.cheatcode:
            values = {name: value for name, value in values.items() if name not in read}
        result.append(each)
    return result


def split_at_ands(each: GuardedStatement) -> list[GuardedStatement]:
    """`assertTrue(a && b)` is two checks."""
    if each.essence[:2] != ("assertTrue", "(") or not {"||", "?"}.isdisjoint(each.essence):
        return [each]
    depths = accumulate(NESTING.get(word, 0) for word in each.essence)
    words = (
        "," if pair == ("&&", 1) else pair[0] for pair in zip(each.essence, depths, strict=True)
    )
    parts = arguments_of(as_statement(list(words)))
    return [replace(each, words=("assertTrue", "(", *part, ")")) for part in parts]


def comparable_bodies(
    old: Declaration, new: Declaration, old_code: TestCode, new_code: TestCode
) -> tuple[list[GuardedStatement], list[GuardedStatement]]:
    """Both, with each name that only one of them has replaced by what it stands for."""
    shared = old.member.mentions.keys() & new.member.mentions.keys()
    sides = [(old, old_code), (new, new_code)]
    before, after = (inlined(each, code, shared) for each, code in sides)
    had, has = set(variables_in(old, before)), set(variables_in(new, after))
    lines = [
        [words_of(each.member.head[2:]), *(line.words for line in body)]
        for each, body in ((old, before), (new, after))
    ]
    renamed = renamings(lines[0], lines[1], had - has, has - had)
    before = [each.with_values({a: (b,) for a, b in renamed.items()}) for each in before]
    used = [{word for each in body for word in each.words} for body in (before, after)]
    bodies = []
    for (declaration, code), body, own, others in zip(
        sides, (before, after), used, used[::-1], strict=True
    ):
        changed = {s.statement.target[0].text for s in body if s.acts and s.statement.target}
        names, constants = own - others - changed, {}
        for name in names.difference(variables_in(declaration, body)):
            variable = name.lower() not in CHEATCODE_HOLDERS and code.find(name, declaration)
            if variable and not variable.member.is_function and "=" in variable.member.mentions:
                constants[name] = variable.body[0].essence[2:] or (name,)
        lasting = (s for s in with_values_for(names, body, constants) if not s.is_inert)
        bodies.append([part for each in lasting for part in split_at_ands(each)])
    return bodies[0], bodies[1]
