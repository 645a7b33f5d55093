"""Pairs each declaration of the test code at the base with today's, and compares them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import filterfalse, pairwise

from forge_analysis.integrity.bodies import SIMILAR, BodyChange, Versions, likeness
from forge_analysis.integrity.declarations import (
    CALLED_UNNAMED,
    NOT_VARIABLES,
    TEST_PREFIX,
    Declaration,
    TestCode,
)
from forge_analysis.integrity.findings import Finding, Weakening
from forge_analysis.integrity.inlining import inlined, renamings
from forge_analysis.integrity.settings import weakened_inline_config
from forge_analysis.integrity.statements import ASSERTING_NAME, GuardedStatement, Words, words_of
from forge_analysis.solidity.outline import Outline
from forge_test_mcp import WORD, grouped


def pair_declarations(
    old: Sequence[Declaration], new: Sequence[Declaration]
) -> dict[Declaration, Declaration]:
    """What became of each declaration, wherever it stands now. The surest likeness goes first."""

    def keys(each: Declaration) -> tuple[object, ...]:
        return tuple(line.key for line in each.body)

    unpaired = list(new)
    pairs: dict[Declaration, Declaration] = {}
    for identity in (
        lambda each: (each.key, each.types),  # it stayed
        lambda each: (each.key[1:], each.types),  # it moved to another file
        lambda each: (each.name, each.types, keys(each)),  # or to another contract
        lambda each: (each.test_kind, each.types, keys(each) or each),  # renamed, if not empty
        lambda each: each.key,  # its parameters changed
        lambda each: (each.name, each.types) if each.name != "constructor" else each,
    ):
        candidates = {identity(g[0]): g for g in grouped(unpaired, identity)}
        for before in filterfalse(pairs.__contains__, old):
            if alike := candidates.get(identity(before)):
                pairs[before] = alike.pop(0)
                unpaired.remove(pairs[before])
    for before in (each for each in old if each.test_kind and each not in pairs):  # and edited
        scores = {
            each: likeness(keys(before), keys(each))
            for each in unpaired
            if each.test_kind == before.test_kind and each.body
        }
        if scores and scores[best := max(scores, key=scores.__getitem__)] >= SIMILAR:
            pairs[before] = best
            unpaired.remove(best)
    return pairs


def new_names(old: Sequence[Outline], new: Sequence[Outline]) -> dict[str, str]:
    """What each name that is gone has become."""

    def declared(outlines: Sequence[Outline]) -> set[str]:
        members = [member for outline in outlines for member in outline.members]
        names = {name for m in members for name in (m.name, m.owner.name)}
        for member in (each for each in members if each.tokens[0].text in NOT_VARIABLES[3:]):
            fields = (a.text for a, b in pairwise(member.tokens) if b.text in (";", ",", "}"))
            names.update([*fields, *(token.text for token in member.tokens[1:2])])
        return {name for name in names if WORD.fullmatch(name)}

    def lines(outlines: Sequence[Outline]) -> Iterator[Words]:
        for outline in outlines:
            for member in outline.members:
                yield (member.owner.name,)
                yield words_of(member.tokens)
                yield from (each.words for each in outline.statements(member))

    had, has = declared(old), declared(new)
    fresh = {name for name in has - had if not CALLED_UNNAMED.fullmatch(name)}
    gone = {name for name in had - has if not CALLED_UNNAMED.fullmatch(name)}
    return {
        name: other
        for name, other in renamings(lines(old), lines(new), gone, fresh).items()
        if TEST_PREFIX.findall(name)[:1] == TEST_PREFIX.findall(other)[:1]
    }


def with_names(old: Sequence[Outline], renamed: Mapping[str, str]) -> list[Outline]:
    """The old files with the new names, so that a renaming doesn't look like an edit."""
    if not renamed:
        return list(old)
    return [Outline(o.file, WORD.sub(lambda w: renamed.get(w[0], w[0]), o.source)) for o in old]


class Comparison(Versions):
    """Compares the test code at `base` with today's. An unchanged file has one outline in both."""

    def __init__(self, old: TestCode, new: TestCode) -> None:
        super().__init__(old, new)
        same = {file for file, each in old.outlines.items() if new.outlines.get(file) is each}
        before, after = ([d for d in c.declarations if d.key[0] not in same] for c in (old, new))
        self.pairs = pair_declarations(before, after)
        self.added = [each for each in after if each not in set(self.pairs.values())]
        twins = {each.member: each for each in new.declarations}
        self.pairs |= {each: twins[each.member] for each in old.declarations if each.key[0] in same}

    def findings(self) -> list[Finding]:
        changes = [
            BodyChange(old, new, self)
            for old, new in self.pairs.items()
            if old in self.old.relied_on
            and words_of(old.member.tokens) != words_of(new.member.tokens)
        ]
        for change in changes:
            self.note_arrivals(change.new, change.added)
        for each in filter(self.new.relied_on.__contains__, self.added):
            self.note_arrivals(each, inlined(each, self.new, keep=self.old.by_name))
        found = [*self.lost_tests(), *self.lost_parts(), *self.changed_bases(), *self.impostors()]
        found += [finding for change in changes for finding in change.findings()]
        return list(dict.fromkeys(found))

    def note_arrivals(self, home: Declaration, statements: Sequence[GuardedStatement]) -> None:
        if home.name in ("setUp", "constructor") or not home.member.is_function:
            self.in_set_up.update(each.key for each in statements if not each.asserts)
        elif home in self.new.runs and home in self.added:
            stops = any(each.leaves or each.cheatcode == "skip" for each in statements)
            if not stops:
                self.in_new_tests.update((home.test_kind, home.types, s.key) for s in statements)

    def lost_tests(self) -> Iterator[Finding]:
        for old, suites in self.old.runs.items():
            new = self.pairs.get(old)
            now = self.new.runs.get(new, ()) if new and new.test_kind == old.test_kind else ()
            if new and len(now) >= len(suites):
                if old.types and old.types != new.types and not is_widened(old.types, new.types):
                    yield Finding(Weakening.INPUTS_NARROWED, new.at, str(old), str(new))
                yield from weakened_inline_config(old, new, self.new.config)
                continue
            steps = [each for each in old.body if not each.is_inert]
            if (
                new or not steps or not all(self.has_moved(each, old) for each in steps)
            ):  # else it was split
                lost = [test for test in suites if test.contract not in {t.contract for t in now}]
                why = "it doesn't run any more" if new else ""
                yield Finding(Weakening.TEST_REMOVED, old.at, str((lost or suites)[0]), why)

    def lost_parts(self) -> Iterator[Finding]:
        """What is gone although no test named it, such as a handler's function or an override."""
        contracts = {each.name for each in self.new.contracts}
        for old in filter(self.old.relied_on.__contains__, self.old.declarations):
            new = self.pairs.get(old)
            is_intact = new and new.is_entry >= old.is_entry
            if old.test_kind or old.member.owner.name not in contracts:
                continue
            if is_fuzzed(old) and not is_intact:
                yield Finding(Weakening.TARGET_DROPPED, old.at, str(old))
            elif old.is_called_unnamed and not (new and is_intact and new.name == old.name):
                lost = [s for s in old.body if not s.is_inert and not self.has_moved(s, old)]
                if lost:
                    yield Finding(Weakening.SETUP_CHANGED, old.at, f"{old}: {lost[0].text}")

    def changed_bases(self) -> Iterator[Finding]:
        """A number in `is Base(3)`. A base that was dropped shows in the tests that it had."""
        contracts = {each.name: each for each in self.new.contracts}
        in_use = {each.member.owner.name for each in self.old.relied_on}
        for was in self.old.contracts:
            now = contracts.get(was.name)
            if not now or was.name not in in_use or now.bases == was.bases:
                continue
            if any(word[0].isdigit() and word not in now.bases for word in was.bases):
                texts = (f"{each.name} is {' '.join(each.bases)}" for each in (was, now))
                yield Finding(Weakening.SETUP_CHANGED, f"{now.file}:1", *texts)

    def impostors(self) -> Iterator[Finding]:
        """New code that takes over a name which the old code used."""
        files = {each.outline for each in self.old.relied_on}
        used = {token.text for outline in files for token in outline.tokens}
        suites = {test.contract for tests in self.old.runs.values() for test in tests}
        known = {each.name for each in self.old.contracts}
        for each in self.added:
            owner, overrides = each.member.owner.name, "override" in each.member.attributes
            is_in_use = owner in suites or (owner in known and owner in used) or not owner
            if is_in_use and ASSERTING_NAME.fullmatch(each.name) and each.name in used:
                yield Finding(Weakening.ASSERTION_CHANGED, each.at, after=f"overrides {each}")
            elif (
                is_in_use
                and overrides
                and not each.test_kind
                and "super" not in each.member.mentions
            ):
                yield Finding(Weakening.SETUP_CHANGED, each.at, after=f"overrides {each}")
            elif is_in_use and each.name == "beforeTestSetup":
                yield Finding(Weakening.SETUP_CHANGED, each.at, after=f"{each} runs before tests")
            elif is_in_use and each.is_called_unnamed:
                moved = {line.key for old in self.old.relied_on for line in old.body}
                for line in each.body:
                    if line.cheatcode == "skip":
                        yield Finding(Weakening.TEST_SKIPPED, line.at, after=line.text)
                    elif line.forges_state:
                        yield Finding(Weakening.ASSERTION_CHANGED, line.at, after=line.text)
                    elif line.key not in moved and self.old.is_affected_by(line):
                        yield Finding(Weakening.SETUP_CHANGED, line.at, after=line.text)
        old_aliases = {alias[1:] for alias in self.old.aliases}
        stand_ins = [(c.file, c.name, c.name) for c in self.new.contracts if c.kind != "interface"]
        for file, name, alias in (*stand_ins, *sorted(self.new.aliases)):
            was_there = (name, alias) in old_aliases or (name == alias and name in known)
            if alias in used and not was_there:
                yield Finding(
                    Weakening.SETUP_CHANGED, f"{file}:1", alias, f"now this file's {name}"
                )


def is_widened(old_types: Sequence[str], new_types: Sequence[str]) -> bool:
    """Whether a fuzz test still has each parameter, with at least as many bits."""
    sizes = [
        [re.findall(r"(.*?)(\d{0,3})$", each)[0] for each in types]
        for types in (old_types, new_types)
    ]
    return len(new_types) >= len(old_types) and all(
        old[0] == new[0] and int(old[1] or 0) <= int(new[1] or 0)
        for old, new in zip(*sizes, strict=False)
    )


def is_fuzzed(declaration: Declaration) -> bool:
    """Whether an invariant campaign may call it."""
    owner, members = declaration.member.owner, declaration.outline.members
    if not declaration.is_entry or declaration.is_called_unnamed:
        return False
    tests = [each for each in members if each.is_function and TEST_PREFIX.match(each.name)]
    invariants = [each for each in tests if each.name.startswith("invariant")]
    is_a_unit_suite = any(each.owner == owner and each not in invariants for each in tests)
    return "handler" in owner.name.lower() or (bool(invariants) and not is_a_unit_suite)
