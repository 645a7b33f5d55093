"""A point in a source file, with the statement and the function around it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise

from forge_analysis.solidity.outline import Member, Outline, Owner, Statement, end_of_body
from forge_analysis.solidity.tokens import Span, Token, closing_bracket, index_at

Line = tuple[str, int]


@dataclass(frozen=True, eq=False)
class SourcePoint:
    """A point in a source file. It has no statement in a function's head or between statements."""

    outline: Outline
    member: Member
    offset: int
    statement: Statement | None
    borrowed: frozenset[Statement] = frozenset()  # others, in whose code its statement went on

    @cached_property
    def line(self) -> Line:
        return self.outline.file, self.outline.line_of(self.offset)

    @property
    def text(self) -> str:
        return self.statement.text if self.statement else ""

    @property
    def verb(self) -> str:
        return self.statement.verb if self.statement else ""

    @property
    def is_branch(self) -> bool:
        return bool(self.statement and self.statement.is_branch)

    @property
    def is_straight(self) -> bool:
        """Whether it is in a statement, and that is no branch."""
        return bool(self.statement) and not self.is_branch

    def is_running(self, code: SourcePoint) -> bool:
        """Whether code at that point may be this statement's."""
        return code.text == self.text or code.statement in self.borrowed

    @property
    def is_check(self) -> bool:
        """Whether it is a `require` or an `assert` that may pass."""
        words = self.statement.words if self.statement else ("",)
        return words[0] in ("require", "assert") and words[2:3] != ("false",)

    @cached_property
    def span(self) -> Span:
        """That of its statement, or else empty."""
        if self.statement:
            return Span(self.statement.start, self.statement.end)
        return Span(self.offset, self.offset)

    @property
    def neighbours(self) -> list[SourcePoint]:
        """The start of each statement in its function."""
        return statement_points(self.outline, self.member)

    @cached_property
    def reverts(self) -> bool:
        """Whether it is a `revert`, or calls a helper such as `revertWith`."""
        calls = self.statement.calls if self.statement and not self.is_branch else ()
        return self.verb == "revert" or any(
            "revert" in call.name.lower() and "expect" not in call.name for call in calls
        )

    @cached_property
    def guard(self) -> SourcePoint | None:
        """The innermost `if` or loop around it."""
        return self.innermost_branch(end_of_body)

    @cached_property
    def chooser(self) -> SourcePoint | None:
        """The same, or the `if` in whose `else` it is."""
        return self.innermost_branch(end_with_else)

    def innermost_branch(self, end_of: Callable[[Sequence[Token], int], int]) -> SourcePoint | None:
        tokens = self.member.tokens
        earlier = [
            each for each in self.neighbours if each.is_branch and each.span.end <= self.offset
        ]
        around = (
            each
            for each in reversed(earlier)
            if self.offset < end_of(tokens, index_at(tokens, each.span.end))
        )
        return next(around, None)

    @cached_property
    def next_statement(self) -> SourcePoint | None:
        return next((each for each in self.neighbours if each.offset >= self.span.end), None)

    def moved_to(self, offset: int) -> SourcePoint:
        statement = self.outline.statement_at(self.member, offset)
        return SourcePoint(self.outline, self.member, offset, statement)

    @cached_property
    def lines(self) -> set[Line]:
        """Those of its statement that do something."""
        if self.verb in ("assembly", "unchecked", "_"):
            return set()
        first, last = map(self.outline.line_of, self.span)
        return {(self.outline.file, n) for n in range(first, last + 1) if n in self.outline.code}

    def block(self) -> Sequence[SourcePoint]:
        """The statements around this one that no branch or brace sets apart from it."""
        return blocks_of(self.outline, self.member).get(self.statement, ())

    def onward(self) -> Iterator[tuple[SourcePoint, bool]]:
        """This statement and the later ones, each with whether it takes another branch to fail."""
        tokens, guarded_until = self.member.tokens, 0
        for point in self.neighbours:
            if point.statement is self.statement:
                yield self, False
            elif point.offset >= self.offset:
                yield point, point.offset < guarded_until or point.is_check
                if point.is_branch:
                    body = closing_bracket(tokens, index_at(tokens, point.span.end))
                    guarded_until = max(guarded_until, tokens[body].end)


def end_with_else(tokens: Sequence[Token], body: int) -> int:
    end = end_of_body(tokens, body)
    while (after := index_at(tokens, end)) < len(tokens) - 1 and tokens[after].text == "else":
        end = end_of_body(tokens, after + 1)
    return end


@lru_cache(maxsize=1024)
def statement_points(outline: Outline, member: Member) -> list[SourcePoint]:
    return [SourcePoint(outline, member, each.start, each) for each in outline.statements(member)]


@lru_cache(maxsize=1024)
def blocks_of(outline: Outline, member: Member) -> dict[Statement | None, list[SourcePoint]]:
    blocks: dict[Statement | None, list[SourcePoint]] = {}
    tokens, block = member.tokens, []
    points = statement_points(outline, member)
    for point, later in pairwise([*points, *points[-1:]]):
        block.append(point)
        blocks[point.statement] = block
        between = tokens[index_at(tokens, point.span.end) : index_at(tokens, later.offset)]
        if point.is_branch or point.is_check or any(token.text == "}" for token in between):
            block = []
    return blocks


# An instruction that we can't place: its file was edited since the build, isn't Solidity, or was
# rewritten for dynamic linking.
UNKNOWN = SourcePoint(Outline("", ""), Member(Owner(), [Token(";", 0, 0)]), 0, None)


Stack = tuple[SourcePoint, ...]  # the statement that each running function is at, outermost first
