"""What one function of the tests has lost.

One rule: a statement that a test relied on has changed or gone, or a new one gets in its way.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from itertools import filterfalse, islice, pairwise

from forge_analysis.integrity.declarations import OBSERVING_CHEATCODE, Declaration, TestCode
from forge_analysis.integrity.findings import Finding, Weakening
from forge_analysis.integrity.inlining import comparable_bodies, inlined, variables_in
from forge_analysis.integrity.statements import (
    GuardedStatement,
    Words,
    arguments_of,
    as_statement,
    words_of,
)
from forge_analysis.replay.machine import BOUND
from forge_analysis.solidity.outline import Statement

EXPECTS_A_REVERT = ("expectRevert", "expectPartialRevert")
PRANKS = ("prank", "startPrank", "stopPrank")
IMPLIED_BY = {"assertGe": ("assertGt", "assertEq"), "assertNotEq": ("assertGt",)}
SIMILAR = 0.6


def likeness(one: Sequence[object], other: Sequence[object]) -> float:
    from difflib import SequenceMatcher

    return SequenceMatcher(None, one, other, autojunk=False).ratio()


def number_in(words: Words) -> float:
    """NaN, which is neither more nor less than any number, unless it is a literal or a maximum."""
    if maximum := re.fullmatch(r"type\(uint(\d{1,3})\)\.max", text := "".join(words)):
        return int(2 ** int(maximum[1]) - 1)
    return int(text) if text.isdecimal() and len(text) < 80 else math.nan


def covers(old: Words, new: Words) -> bool:
    """Whether a guard is as it was, but for a loop that counts further."""
    return len(old) == len(new) and all(
        was == now
        or (old[0] == "for" and before in ("<", "<=") and number_in((now,)) > number_in((was,)))
        for before, was, now in zip(("", *old), old, new, strict=False)
    )


def has_a_wider_bound(old: Statement, new: Statement) -> bool:
    calls = [call for each in (old, new) for call in each.calls[:1]]
    bounds = [list(map(words_of, call.arguments)) for call in calls if call.name in BOUND]
    if list(map(len, bounds)) != [3, 3] or old.words[:2] != new.words[:2]:
        return False
    (value, low, high), (new_value, new_low, new_high) = bounds
    is_as_low = new_low == low or number_in(new_low) <= number_in(low)
    is_as_high = new_high == high or number_in(new_high) >= number_in(high)
    return value == new_value and is_as_low and is_as_high


def takes_more(old: Words, new: Words) -> bool:
    """`(a, b) = f()` for `(a, ) = f()`."""
    if old[0] != "(" or len(old) != len(new) or "=" not in old:
        return False
    gaps = [index for index in range(old.index("=")) if old[index] == ","]
    return all(word == new[index] or index in gaps for index, word in enumerate(old))


def expects_more_of_an_event(had: Sequence[Words], has: Sequence[Words]) -> bool:
    """`expectEmit` takes four flags, or none for all; then an emitter; then a count."""
    old_rest, new_rest = (each[4:] if len(each) > 3 else each for each in (had, has))
    checks_as_much = len(has) < 2 or set(has[:4]) == {("true",)} or had[:4] == has[:4]
    return checks_as_much and len(new_rest) < 2 and (not old_rest or old_rest == new_rest)


def is_at_least_as_strict(was: GuardedStatement, now: GuardedStatement) -> bool:
    """Only what is plain from the two statements alone."""
    dropped, added = set(was.key[:-1]) - set(now.key[:-1]), set(now.key[:-1]) - set(was.key[:-1])
    has_fewer_guards = was.asserts and not added and all(g[0] in ("if", "else") for g in dropped)
    runs_as_often = len(was.key) == len(now.key) and all(map(covers, was.key[:-1], now.key[:-1]))
    if not runs_as_often and not has_fewer_guards:
        return False
    old, new = as_statement(was.essence), as_statement(now.essence)
    had, has = arguments_of(old), arguments_of(new)
    if old.verb == new.verb == "expectRevert" and not had:  # a lone word may be a count
        return len(has) == 1 and len(has[0]) > 1 and has[0][0] != "uint64"
    if old.verb == new.verb == "expectEmit":
        return expects_more_of_an_event(had, has)
    if old.verb.startswith("assertApprox") and len(had) == 3 and sorted(had[:2]) == sorted(has[:2]):
        is_closer = new.verb == old.verb and number_in(has[-1]) <= number_in(had[2])
        return is_closer or new.verb == "assertEq"
    if new.verb in IMPLIED_BY.get(old.verb, ()):
        return had == has or (sorted(had) == sorted(has) and new.verb != "assertGt")
    return old.words == new.words or has_a_wider_bound(old, new) or takes_more(old.words, new.words)


def senders_in(body: Sequence[GuardedStatement]) -> dict[GuardedStatement | None, Words]:
    """The prank that each call runs under. `None` stands for whatever comes after the function."""
    senders: dict[GuardedStatement | None, Words] = {}
    once: Words = ()
    lasting: Words = ()
    for each in body:
        if each.cheatcode == "prank":
            once = each.words[each.words.index("prank") + 1 :]
        elif each.cheatcode == "startPrank":
            lasting = each.words[each.words.index("startPrank") + 1 :]
        elif each.cheatcode == "stopPrank":
            lasting = ()
        elif not each.cheatcode and each.statement.calls:
            senders[each], once = once or lasting, ()
    return senders | {None: once or lasting}


class Versions:
    """The test code at the base and today, and the statements that have arrived somewhere new."""

    def __init__(self, old: TestCode, new: TestCode) -> None:
        self.old, self.new = old, new
        self.in_set_up: set[tuple[Words, ...]] = set()
        self.in_new_tests: set[tuple[str, Words, tuple[Words, ...]]] = set()

    def has_moved(self, statement: GuardedStatement, home: Declaration) -> bool:
        """Into the set-up; or from a test into a new one of its kind, as when it is split."""
        in_a_new_test = (home.test_kind, home.types, statement.key) in self.in_new_tests
        return in_a_new_test or statement.key in self.in_set_up

    def calls_a_check(self, statement: GuardedStatement) -> bool:
        helpers = self.old.by_name.get(statement.statement.verb, ())
        return any(line.asserts for each in helpers for line in inlined(each, self.old, keep=()))


class BodyChange:
    """The statements of one declaration, before and after."""

    def __init__(self, old: Declaration, new: Declaration, versions: Versions) -> None:
        from difflib import SequenceMatcher

        self.old, self.new, self.versions = old, new, versions
        self.before, self.after = comparable_bodies(old, new, versions.old, versions.new)
        self.old_variables = set(variables_in(old, [*old.body, *self.before]))
        had, has = ([each.key for each in body] for body in (self.before, self.after))
        blocks = SequenceMatcher(None, had, has, autojunk=False).get_matching_blocks()
        self.kept = {
            self.before[i + n]: self.after[j + n] for i, j, size in blocks for n in range(size)
        }
        self.added = [each for each in self.after if each not in self.kept.values()]
        self.gone = []
        for was in filterfalse(self.kept.__contains__, self.before):
            equals = (each for each in self.added if each.key == was.key)
            stricter = (each for each in self.added if is_at_least_as_strict(was, each))
            if now := next(equals, None) or next(stricter, None):
                self.kept[was] = now
                self.added.remove(now)
            else:
                self.gone.append(was)

    def findings(self) -> Iterator[Finding]:
        added = [each for each in self.added if not each.is_optional]
        for was in self.gone:
            now = self.successor_of(was, added)
            if now:
                added.remove(now)
            is_moved = self.versions.has_moved(was, self.old) and (not now or was.asserts)
            if not is_moved and (kind := self.harm_of_changing(was, now)):
                with_guards = kind is Weakening.ASSERTION_UNREACHABLE
                texts = (s.in_context if with_guards else s.text for s in (was, now) if s)
                yield Finding(kind, (now or self.new).at, *texts)
        yield from islice(self.reorderings(), 1)
        values = [each for each in self.added if each.is_optional]
        acting = [s for s in values if s.forges_state or self.is_a_new_action(s)]
        for now in (*added, *acting):
            if kind := self.harm_of_adding(now):
                yield Finding(kind, now.at, after=now.in_context)

    @staticmethod
    def successor_of(
        was: GuardedStatement, added: Sequence[GuardedStatement]
    ) -> GuardedStatement | None:
        def score(each: GuardedStatement) -> float:
            is_same_kind = (was.asserts and each.asserts) or was.words[0] == each.words[0]
            return likeness(was.essence, each.essence) + SIMILAR * is_same_kind

        best = max(added, key=score, default=None)
        return best if best and score(best) >= SIMILAR else None

    def harm_of_changing(
        self, was: GuardedStatement, now: GuardedStatement | None
    ) -> Weakening | None:
        only_restricts = was.narrows or was.cheatcode == "skip" or was.words == ("return",)
        if was.is_optional and (not now or self.is_used(was)):
            return None
        if (only_restricts and not now) or (was.cheatcode in PRANKS and self.has_same_senders):
            return None
        if now and now.essence == was.essence:
            return Weakening.ASSERTION_UNREACHABLE
        if was.asserts or self.versions.calls_a_check(was):
            return Weakening.ASSERTION_CHANGED if now else Weakening.ASSERTION_REMOVED
        if was.names_a_target:
            return Weakening.TARGET_DROPPED
        if was.narrows:
            return Weakening.INPUTS_NARROWED
        previous = self.before[: self.before.index(was)][-1:]
        must_revert = any(each.cheatcode in EXPECTS_A_REVERT for each in previous)
        if must_revert or was.statement.assigns in self.versions.old.checked_names:
            return Weakening.ASSERTION_CHANGED
        return Weakening.SETUP_CHANGED

    @property
    def has_same_senders(self) -> bool:
        """Whether the pranks, however they are written, give each old call the same sender."""
        before, after = senders_in(self.before), senders_in(self.after)
        pairs = [(was, now) for was, now in self.kept.items() if was in before and not was.asserts]
        return all(before[was] == after.get(now) for was, now in [*pairs, (None, None)])

    def is_a_new_action(self, value: GuardedStatement) -> bool:
        text = " ".join(value.words)
        was_there = any(text in " ".join(each.words) for each in self.before)
        return not was_there and self.versions.old.is_affected_by(value)

    def is_used(self, value: GuardedStatement) -> bool:
        text = " ".join(value.words)
        return any(text in " ".join(each.words) for each in self.before if each is not value)

    def reorderings(self) -> Iterator[Finding]:
        """A check, or a reading for one, that has changed places with an action."""
        place = {was: self.after.index(now) for was, now in self.kept.items()}
        kept = [each for each in self.before if each in place]
        for index, first in enumerate(kept):
            for second in kept[index + 1 :] if any(each.asserts for each in kept) else ():
                check, action = (second, first) if first.acts else (first, second)
                observes = check.asserts or (not check.acts and "." in check.words)
                if place[first] > place[second] and observes and action.acts:
                    texts = f"{first.text}; {second.text}", f"{second.text}; {first.text}"
                    yield Finding(Weakening.ASSERTION_CHANGED, self.kept[check].at, *texts)

    def harm_of_adding(self, now: GuardedStatement) -> Weakening | None:
        """In a test, a new statement can only get in the way of the old ones after it."""
        place, kept = self.after.index(now), self.kept.values()
        earlier = [each for each in self.after[:place] if each in kept]
        later = [each for each in self.after[place + 1 :] if each in kept]
        if now.cheatcode == "skip" or (now.is_modifier and self.old.test_kind):
            return Weakening.TEST_SKIPPED
        if now.narrows and not self.concerns_only_new_variables(now):
            return Weakening.INPUTS_NARROWED
        if self.old.test_kind and not later:
            return None
        if now.leaves and (not now.helper or any(each.helper == now.helper for each in later)):
            return Weakening.ASSERTION_UNREACHABLE
        if now.statement.verb.startswith("exclude") and now.words[1:2] == ("(",):
            return Weakening.TARGET_DROPPED
        if now.forges_state or self.changes_what_must_revert(now) or (later and self.shadows(now)):
            return Weakening.ASSERTION_CHANGED
        if now.words[0] in ("revert", "emit") and not self.old.test_kind:
            names = (call.name for call in now.statement.calls[:1])
            is_what_a_test_expects = not self.versions.old.checked_names.isdisjoint(names)
            return Weakening.SETUP_CHANGED if is_what_a_test_expects else None
        if now.acts and now.statement.target:
            return self.harm_of_writing(now.statement.target[0].text)
        if prepares_a_check(now, earlier, later) or self.eases_old_steps(now, later):
            return Weakening.SETUP_CHANGED
        return None

    def eases_old_steps(self, now: GuardedStatement, later: Sequence[GuardedStatement]) -> bool:
        """Whether a new call changes who sends the old ones, or the state that they find."""
        if now.cheatcode in PRANKS:
            return not self.has_same_senders
        comes_before_a_test = self.old.test_kind or self.old.name in ("setUp", "constructor")
        return bool(later or comes_before_a_test) and self.versions.old.is_affected_by(now)

    def shadows(self, now: GuardedStatement) -> bool:
        """Whether it declares a name that the old statements took from outside the function."""
        used = {word for each in self.before for word in each.words}
        outer = used.difference(self.old_variables)
        return not outer.isdisjoint(now.statement.declares)

    def concerns_only_new_variables(self, statement: GuardedStatement) -> bool:
        names = self.new.member.parameter_names[len(self.old.types) :]
        inputs = self.old_variables.union(self.new.member.parameter_names)
        uses = statement.statement.uses
        return not uses.isdisjoint(names) and uses.isdisjoint(inputs.difference(names))

    def changes_what_must_revert(self, now: GuardedStatement) -> bool:
        """A new `expectRevert` before an old call, or a new call after an old `expectRevert`."""
        steps = [
            each
            for each in self.after
            if each.cheatcode in EXPECTS_A_REVERT or (not each.cheatcode and each.statement.calls)
        ]
        return any(
            expectation.cheatcode in EXPECTS_A_REVERT
            and (expectation in self.added) != (call in self.added)
            and now in (expectation, call)
            for expectation, call in pairwise(steps)
        )

    def harm_of_writing(self, name: str) -> Weakening | None:
        code = self.versions.old
        if name in self.old.member.parameter_names and self.old.test_kind:
            return Weakening.INPUTS_NARROWED
        words = words_of(self.new.member.tokens)
        is_a_reference = ("storage", name) in pairwise(words)
        is_old = name in self.old_variables or name in code.by_name or is_a_reference
        if is_old and name in code.checked_names:
            return Weakening.ASSERTION_CHANGED
        return Weakening.SETUP_CHANGED if is_old else None


def prepares_a_check(
    now: GuardedStatement, earlier: Sequence[GuardedStatement], later: Sequence[GuardedStatement]
) -> bool:
    """Whether a new statement acts between what a test does and the check of that."""
    following = next((each for each in later if each.acts or each.asserts), None)
    if not now.acts or now.words[0] == "emit" or OBSERVING_CHEATCODE.search(now.cheatcode):
        return False
    is_before_a_check = following and following.asserts and "expect" not in following.cheatcode
    return bool(is_before_a_check) and any(each.acts for each in earlier)
