"""A file's members and their statements, as far as its tokens tell. This needs no compiler."""

from __future__ import annotations

import bisect
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import accumulate, dropwhile, pairwise, takewhile
from typing import NamedTuple

from forge_analysis.solidity.tokens import (
    ASSIGNING,
    BRANCH_WORDS,
    CALCULATING,
    CONTRACT_WORDS,
    FUNCTION_WORDS,
    NESTING,
    Span,
    Token,
    closing_bracket,
    declared_names,
    index_at,
    items_in_brackets,
    tokenize,
)


class FunctionCall(NamedTuple):
    receiver: str  # the token before the dot: `vm` in `vm.prank(a)`. Empty without a dot
    name: str
    arguments: Sequence[Sequence[Token]]


@dataclass(frozen=True, eq=False)
class Statement:
    """A simple statement without its `;`, or the head of a compound one, such as `if (a)`."""

    tokens: Sequence[Token]
    text: str

    @property
    def start(self) -> int:
        return self.tokens[0].start

    @property
    def end(self) -> int:
        return self.tokens[-1].end

    @cached_property
    def words(self) -> tuple[str, ...]:
        return tuple(token.canonical for token in self.tokens)

    @cached_property
    def verb(self) -> str:
        """Its first word, or its second name if it starts like `vm.prank`."""
        is_qualified = len(self.words) > 2 and self.words[1] == "."
        return self.words[2] if is_qualified else self.words[0]

    @property
    def is_branch(self) -> bool:
        return self.words[0] in BRANCH_WORDS

    @cached_property
    def calls(self) -> list[FunctionCall]:
        """Everything that is written like a call, so casts and `if (…)` too."""
        words, found = defaultdict(str, enumerate(self.words)), []  # empty past either end
        for index, token in enumerate(self.tokens):
            opener = index + 1
            if words[opener] == "{" and words[opener + 2] == ":":  # f{value: 1}(…)
                opener = closing_bracket(self.tokens, opener) + 1
            if token.is_name and words[opener] == "(":
                receiver = words[index - 2] if words[index - 1] == "." else ""
                arguments = items_in_brackets(self.tokens, opener)
                found.append(FunctionCall(receiver, token.text, arguments))
        return found

    @cached_property
    def declares(self) -> list[str]:
        return declared_names(self.tokens)

    @cached_property
    def assigns(self) -> str:
        """The variable that it gives a value, if there is just one: `a` in `uint a = 1`."""
        for before, token in pairwise(self.tokens):
            if before.text == "(":
                break
            if token.text in ASSIGNING:
                return before.text if before.is_name else ""
        return ""

    @cached_property
    def target(self) -> Sequence[Token]:
        """What it changes, as written: `a[i].b` in `a[i].b += 1`, `delete a[i].b` or `a[i].b++`."""
        words, index = self.words, 0
        if words[0] in ("delete", "++", "--"):
            return self.tokens[1:]
        while index < len(words) and not self.is_branch:
            if words[index] in (*ASSIGNING, "++", "--"):
                return self.tokens[:index]
            if words[index : index + 3] in ((".", "push", "("), (".", "pop", "(")):
                return self.tokens[:index]
            index = closing_bracket(self.tokens, index) + 1
        return ()

    @cached_property
    def calculates(self) -> bool:
        return not CALCULATING.isdisjoint(self.words)

    @property
    def calculates_outside_calls(self) -> bool:
        depths = accumulate(NESTING.get(word, 0) for word in self.words)
        return any(
            w in CALCULATING and not depth for w, depth in zip(self.words, depths, strict=True)
        )

    @cached_property
    def uses(self) -> set[str]:
        return {token.text for token in self.tokens if token.is_name}

    def source_of(self, tokens: Sequence[Token]) -> str:
        """Some of its tokens as they are written, on one line."""
        text = self.text[tokens[0].start - self.start : tokens[-1].end - self.start]
        return " ".join(text.encode("latin-1").decode(errors="replace").split())

    def __str__(self) -> str:
        return self.source_of(self.tokens)


class Owner(NamedTuple):
    """The contract around a member."""

    name: str = ""
    kind: str = ""  # its first keyword
    start: int = 0


@dataclass(frozen=True, eq=False)
class Member:
    """A function, modifier, variable or other declaration."""

    owner: Owner
    tokens: Sequence[Token]

    @property
    def is_function(self) -> bool:
        return self.tokens[0].text in FUNCTION_WORDS

    @property
    def span(self) -> Span:
        return Span(self.tokens[0].start, self.tokens[-1].end)

    @cached_property
    def name(self) -> str:
        words = [token.text for token in self.tokens] + [";"]
        if words[0] in ("function", "modifier"):
            return words[1]
        if self.is_function:
            return words[0]
        return words[next(i for i, word in enumerate(words) if word in ("=", ";")) - 1]

    @cached_property
    def head(self) -> Sequence[Token]:
        """Its tokens before the body."""
        index = 0
        while index < len(self.tokens) and self.tokens[index].text not in ("{", ";"):
            index = closing_bracket(self.tokens, index) + 1
        return self.tokens[:index]

    @cached_property
    def parameters(self) -> list[Sequence[Token]]:
        openers = [index for index, token in enumerate(self.head[:3]) if token.text == "("]
        return items_in_brackets(self.head, openers[0]) if openers else []

    @cached_property
    def parameter_names(self) -> list[str]:
        return [name for each in self.parameters for name in declared_names(each)]

    @cached_property
    def attributes(self) -> set[str]:
        """The words between its parameters and `returns`: visibility, modifiers and the like."""
        rest = dropwhile(lambda token: token.text != ")", self.head)
        return {t.text for t in takewhile(lambda token: token.text != "returns", rest) if t.is_name}

    @property
    def may_change_state(self) -> bool:
        return self.is_function and self.attributes.isdisjoint({"view", "pure"})

    @property
    def returned_names(self) -> list[str]:
        """Those of its return variables that aren't in memory, which a callee may fill."""
        words = [token.text for token in self.head]
        if "returns" not in words[:-1]:
            return []
        returned = items_in_brackets(self.head, words.index("returns") + 1)
        return [
            each[1].text
            for each in returned
            if len(each) == 2 and each[1].text not in ("memory", "payable")
        ]

    @cached_property
    def mentions(self) -> dict[str, list[int]]:
        """Where each word occurs in it, after a function's own name."""
        found: dict[str, list[int]] = {}
        for token in self.tokens[2:] if self.is_function else self.tokens:
            found.setdefault(token.text, []).append(token.start)
        return found

    def __str__(self) -> str:
        return f"{self.owner.name}.{self.name}".lstrip(".")


def members_of(tokens: Sequence[Token], owner: Owner) -> Iterator[Member]:
    start = index = 0
    while index < len(tokens):
        opener, keyword = index, tokens[start].text
        index = closing_bracket(tokens, opener) + 1
        is_block = tokens[opener].text == "{"
        if is_block and keyword in CONTRACT_WORDS:
            name_index = start + 2 if keyword == "abstract" else start + 1
            contract = Owner(tokens[min(name_index, opener)].text, keyword, tokens[start].start)
            yield from members_of(tokens[opener + 1 : index - 1], contract)
        elif tokens[opener].text == ";" or (
            is_block and keyword in (*FUNCTION_WORDS, "struct", "enum")
        ):
            yield Member(owner, tokens[start:index])
        else:
            continue
        start = index


def split_into_statements(member: Member, text: str) -> Iterator[Sequence[Token]]:
    tokens, words = member.tokens, [token.text for token in member.tokens] + [";", ";"]
    if not member.is_function:
        yield tokens[:-1]
        return
    start = index = len(member.head)
    assembly_end = 0
    while index < len(tokens):
        word, last = words[index], closing_bracket(tokens, index)
        if word == "{" and words[start] == "assembly":
            assembly_end = last
        if word in (";", "}", "else") or (word == "{" and words[index + 2] != ":"):  # not {gas: 1}
            yield tokens[start:index]
            start = index = index + 1
            continue
        index = last + 1
        if index < assembly_end:  # Yul has no semicolons
            ends = word != ":=" and "\n" in text[tokens[last].end : tokens[index].start]
        else:
            ends = word == "(" and words[start] in ("if", "for", "while")
        if ends:
            yield tokens[start:index]
            start = index


class Outline:
    """As much of a Solidity file's structure as its tokens give. Any text has one."""

    def __init__(self, file: str, source: str) -> None:
        self.file, self.source = file, source
        self.lines = source.split("\n")
        self.text = source.encode().decode("latin-1")
        self.tokens = tokenize(self.text)
        self.members = list(members_of(self.tokens, Owner()))
        self.line_starts = [0, *(each.end() for each in re.finditer("\n", self.text))]
        self.statements = cache(self.find_statements)

    def find_statements(self, member: Member) -> list[Statement]:
        return [
            Statement(tokens, self.text[tokens[0].start : tokens[-1].end])
            for tokens in split_into_statements(member, self.text)
            if tokens
        ]

    def line_of(self, offset: int) -> int:
        return bisect.bisect(self.line_starts, offset)

    def start_of_code(self, line: int) -> int:
        """The offset of the first token on a line that has any."""
        return self.tokens[index_at(self.tokens, self.line_starts[line - 1])].start

    def member_at(self, offset: int) -> Member | None:
        index = bisect.bisect(self.members, offset, key=lambda member: member.tokens[0].start)
        if index and offset < self.members[index - 1].tokens[-1].end:
            return self.members[index - 1]
        return None

    def statement_at(self, member: Member, offset: int) -> Statement | None:
        statements = self.statements(member)
        index = bisect.bisect(statements, offset, key=lambda statement: statement.start)
        if index and offset < statements[index - 1].end:
            return statements[index - 1]
        return None

    def comments_before(self, offset: int) -> str:
        index = index_at(self.tokens, offset)
        return self.text[self.tokens[index - 1].end if index else 0 : offset]

    @cached_property
    def code(self) -> dict[int, list[str]]:
        """The tokens of each line that has any."""
        lines: dict[int, list[str]] = {}
        for token in self.tokens:
            lines.setdefault(self.line_of(token.start), []).append(token.text)
        return lines


@lru_cache(maxsize=128)
def outline_of(file: str, source: str) -> Outline:
    """From one call to the next, most files stay as they are."""
    return Outline(file, source)


def end_of_body(tokens: Sequence[Token], index: int) -> int:
    """The offset at which the block or statement that starts at this token ends."""
    while index < len(tokens) - 1 and tokens[index].text not in ("{", ";"):
        index = closing_bracket(tokens, index) + 1
    return tokens[closing_bracket(tokens, min(index, len(tokens) - 1))].end
