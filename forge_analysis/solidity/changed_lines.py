"""The lines of a file whose code is new, and how much each of those changes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from difflib import SequenceMatcher
from enum import IntEnum
from itertools import combinations
from typing import NamedTuple

from forge_analysis.solidity.forms import Step, steps_of
from forge_analysis.solidity.outline import Member, Outline

NEXT_TO_A_DELETION = "next to the deleted"


class Extent(IntEnum):
    NEW = 0
    MOVED = 1  # past statements that don't name what it assigns
    RESPELLED = 2  # as `a = a + b` for `a += b`, or with a local variable renamed


class ChangedLine(NamedTuple):
    was: str  # such as "was `a + b`"
    extent: Extent

    @property
    def is_a_deletion(self) -> bool:
        return self.was.startswith(NEXT_TO_A_DELETION)


def differing_lines(old: Outline, new: Outline) -> dict[int, str]:
    """The lines whose code is new, each with what it replaced. Comments and spacing don't count."""
    before, after = list(old.code), list(new.code)
    texts = [[" ".join(words) for words in each.code.values()] for each in (old, new)]
    changes: dict[int, str] = {}
    matcher = SequenceMatcher(None, texts[0], texts[1], autojunk=False)
    for tag, i, i_end, j, j_end in matcher.get_opcodes():
        removed, added = "".join(texts[0][i:i_end]), "".join(texts[1][j:j_end])
        if removed.replace(" ", "") == added.replace(" ", ""):
            continue
        was = [old.lines[line - 1].strip() for line in before[i:i_end]]
        if tag == "delete":  # the lines on either side stand for it
            neighbours = after[max(0, j - 1) : j + 1]
            changes |= dict.fromkeys(neighbours, f"{NEXT_TO_A_DELETION} `{was[0]}`")
        elif len(was) == j_end - j:
            changes |= {line: f"was `{text}`" for line, text in zip(after[j:], was, strict=False)}
        else:
            changes |= dict.fromkeys(after[j:j_end], f"was `{' '.join(was)}`" * (0 < len(was) < 4))
    return changes


def extent_of(line: int, now: Sequence[Step], then: Sequence[Step]) -> Extent:
    forms, old_forms = [each.form for each in now], [each.form for each in then]
    gained, lost = Counter(forms) - Counter(old_forms), Counter(old_forms) - Counter(forms)
    own = [each for each in now if line in each.lines]
    if any(each.form in gained for each in own) or (gained and not own):
        return Extent.NEW
    if lost.total() > gained.total():
        return Extent.NEW
    kept = [each for each in now if old_forms.count(each.form) == forms.count(each.form) == 1]
    swapped = [
        (one, other)
        for one, other in combinations(kept, 2)
        if old_forms.index(one.form) > old_forms.index(other.form) and (one in own or other in own)
    ]
    if any(one.depends_on(other) for one, other in swapped):
        return Extent.NEW
    return Extent.MOVED if swapped else Extent.RESPELLED


def braces_in(member: Member) -> int:
    return sum(token.text in ("{", "else") for token in member.tokens)


def changed_lines(old: Outline, new: Outline) -> dict[int, ChangedLine]:
    def key(member: Member) -> object:
        return member.owner.name, member.name, *(each[0].canonical for each in member.parameters)

    earlier, changes = {key(member): member for member in old.members}, {}
    for line, was in differing_lines(old, new).items():
        member, extent = new.member_at(new.start_of_code(line)), Extent.NEW
        if member and member.is_function and (then := earlier.get(key(member))):
            now = steps_of(new, member, then)
            extent = extent_of(line, now, steps_of(old, then, member))
            # A brace or an `else` is in no step.
            extent = extent if braces_in(member) == braces_in(then) else Extent.NEW
        changes[line] = ChangedLine(was, extent)
    return changes
