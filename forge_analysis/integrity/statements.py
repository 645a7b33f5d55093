"""The statements of test code, in a form that tidying doesn't change."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, islice, pairwise

from forge_analysis.replay.steps import VM_ADDRESS
from forge_analysis.solidity.outline import Statement
from forge_analysis.solidity.tokens import NESTING, Token, closing_bracket

Words = tuple[str, ...]
ASSERTING_NAME = re.compile(r"_*(assert|expect)\w*|require|fail\w*|revert")
CHEATCODE_HOLDERS = ("vm", "hevm", "cheats", "vm_address", "hevm_address", VM_ADDRESS.lower())
FORGING = ("store", "etch", "mockCall", "mockCalls", "mockCallRevert", "mockFunction")
UNITS = {"wei": 1, "gwei": 10**9, "ether": 10**18}
UNITS |= {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86_400, "weeks": 604_800}
COMPARISONS = {"==": "assertEq", "!=": "assertNotEq", ">": "assertGt", ">=": "assertGe"}
COMPARISONS |= {"<": "assertLt", "<=": "assertLe"}
MIRRORED = {"assertLt": "assertGt", "assertLe": "assertGe"}


def as_statement(words: Sequence[str]) -> Statement:
    return Statement([Token(word, 0, 0) for word in words], "")


def arguments_of(statement: Statement) -> list[Words]:
    """Those of the call that its verb names."""
    calls = (call for call in statement.calls if call.name == statement.verb)
    return [words_of(each) for call in islice(calls, 1) for each in call.arguments]


def words_of(tokens: Iterable[Token]) -> Words:
    return tuple(token.canonical for token in tokens)


def substituted(words: Words, values: Mapping[str, Words]) -> Words:
    """With these variables replaced. A field or a named argument is not a variable."""
    result: list[str] = []
    for before, word, after in zip(("", *words), words, (*words[1:], ""), strict=False):
        is_variable = before != "." and not (after == ":" and before in ("{", ","))
        result += values.get(word, (word,)) if is_variable else (word,)
    return tuple(result)


def with_plain_numbers(words: Words) -> Words:
    """`1 ether` and `1e18` are 1000000000000000000."""
    result: list[str] = []
    for word in words:
        if word in UNITS and result and result[-1].isdigit():
            result[-1] = str(int(result[-1][:80]) * UNITS[word])
        elif power := re.fullmatch(r"(\d+)e(\d\d?)", word):
            result.append(power[1] + "0" * int(power[2]))
        else:
            result.append(word)
    return tuple(result)


def in_one_style(words: Words) -> Words:
    """With plain numbers, an event by its bare name, and `for (uint256 i; i < n; i++)`."""
    words = with_plain_numbers(words)
    if words[0] == "emit" and words[2:3] == (".",):
        words = ("emit", *words[3:])
    if words[0] == "for" and words[4:7] == ("=", "0", ";"):
        words = words[:4] + words[6:]
    if words[0] == "for" and words[-3:-2] == ("++",):
        words = (*words[:-3], words[-2], "++", ")")
    return words


def without_types(words: Words) -> Words:
    """`uint256 constant A = 1` is `A = 1`. A tuple gets one word for each place; a gap is `,`."""
    statement = as_statement(words)
    if "=" not in words or not statement.declares or statement.is_branch:
        return words
    left, right = words[: words.index("=")], words[words.index("=") :]
    if left[:1] == ("(",):
        last_of_each = (word for word, after in pairwise(left) if after in (",", ")"))
        return ("(", *("," if word == "(" else word for word in last_of_each), ")", *right)
    return (*left[-1:], *right)


def in_one_spelling(words: Words) -> Words:
    """An assertion without its message, and `assertTrue(a > b)` as `assertGt(a, b)`."""
    statement = as_statement(words)
    verb, arguments = statement.verb, arguments_of(statement)
    if not (arguments and verb.startswith(("assert", "require")) and words[-1] == ")"):
        return words
    operands = 2 + verb.startswith("assertApprox") + verb.endswith("Decimal")
    operands = 1 if verb in ("assertTrue", "assertFalse", "require") else operands
    if len(arguments) > operands and any(word[0] == '"' for word in arguments[-1]):
        arguments.pop()
    if verb in ("assert", "require"):
        verb = "assertTrue"
    if verb == "assertEq" and arguments[1:] in ([("true",)], [("false",)]):
        verb = f"assert{arguments.pop()[0].title()}"
    if verb == "assertTrue":
        condition = arguments[0]
        depths = accumulate(NESTING.get(word, 0) for word in condition)
        outer = [word if depth == 0 else "" for word, depth in zip(condition, depths, strict=True)]
        operators = [word for word in outer if word in (*COMPARISONS, "&&", "||", "?")]
        if len(operators) == 1 and operators[0] in COMPARISONS:
            at = outer.index(operators[0])
            verb, arguments = COMPARISONS[operators[0]], [condition[:at], condition[at + 1 :]]
        elif condition[0] == "!" and not operators:
            verb, arguments = "assertFalse", [condition[1:]]
    if verb in MIRRORED:
        verb, arguments = MIRRORED[verb], arguments[::-1]
    if verb in ("assertEq", "assertNotEq"):
        arguments.sort()
    return (verb, "(", *[word for each in arguments for word in (",", *each)][1:], ")")


@dataclass(frozen=True, eq=False)
class GuardedStatement:
    """A statement with the branches around it."""

    guards: tuple[Words, ...]
    words: Words
    text: str
    in_context: str  # such as `if (a) assertTrue(b)`
    at: str
    helper: str = ""  # the one that it was inlined from
    is_modifier: bool = False
    is_optional: bool = False  # a variable's value, which now also stands where that is used

    def with_values(self, values: Mapping[str, Words]) -> GuardedStatement:
        guards = tuple(substituted(guard, values) for guard in self.guards)
        return replace(self, guards=guards, words=substituted(self.words, values))

    @cached_property
    def statement(self) -> Statement:
        return as_statement(self.words)

    @cached_property
    def essence(self) -> Words:
        return in_one_spelling(in_one_style(without_types(self.words)))

    @cached_property
    def key(self) -> tuple[Words, ...]:
        return (*map(in_one_style, self.guards), self.essence)

    @property
    def cheatcode(self) -> str:
        """`skip` for `vm.skip(true)`, `Vm(where).skip(true)` and `More(address(vm)).skip(true)`."""
        words = self.words
        end = closing_bracket(self.statement.tokens, 1) + 1 if words[1:2] == ("(",) else 1
        is_on_the_vm = any(word.lower() in CHEATCODE_HOLDERS for word in words[:end])
        return words[end + 1] if is_on_the_vm and words[end : end + 3 : 2] == (".", "(") else ""

    @property
    def forges_state(self) -> bool:
        """A low-level call to the cheatcodes' address may do anything."""
        is_low_level = re.search(r"(VM_ADDRESS|vm \)) \. (static)?call", " ".join(self.words))
        return self.cheatcode in FORGING or "checked_write" in self.words or bool(is_low_level)

    @property
    def asserts(self) -> bool:
        is_a_call = not self.statement.declares and not self.statement.target
        return (
            is_a_call
            and not self.is_modifier
            and bool(ASSERTING_NAME.fullmatch(self.statement.verb))
        )

    @property
    def acts(self) -> bool:
        return not self.asserts and not self.statement.declares

    @property
    def leaves(self) -> bool:
        return self.words[0] in ("return", "break", "continue", "stop")

    @property
    def narrows(self) -> bool:
        names = (call.name for call in self.statement.calls)
        return any(name.startswith(("assume", "bound", "_bound")) for name in names)

    @property
    def names_a_target(self) -> bool:
        """`targetContract(…)` and its kin, or `selectors[0] = Handler.deposit.selector`."""
        lists_a_selector = self.words[1:2] == ("[",) and self.words[-1] == "selector"
        return lists_a_selector or any(
            call.name.startswith(("target", "addTarget")) for call in self.statement.calls
        )

    @property
    def is_inert(self) -> bool:
        """No check depends on a log, a label or a bare declaration. A branch counts as a guard."""
        words, essence = self.words, self.essence
        logs = words[0].startswith("console") or " ".join(words).startswith("emit log")
        only_declares = "=" not in words and words[-1] in self.statement.declares
        is_a_head = words[0] in ("if", "for", "while", "do", "unchecked", "assembly", "catch")
        copies_itself = essence == (essence[0], "=", essence[0])
        return logs or self.cheatcode == "label" or only_declares or is_a_head or copies_itself
