#!/usr/bin/env python3
# SPDX-License-Identifier: MIT
"""Set a Foundry project up for coding agents, and keep keys and transactions with people.

The guard reads a command as the shell would, and runs nothing. It stops mistakes: it is no sandbox.
It starts before every command of an agent, on any Python from 3.9, so it loads as little as it can:
`init` is in forge_init.py, which only that command imports.

Each section has one job and uses only the sections above it:

    Verdicts       pass, ask or deny, each with its reason; the limit on the guard's own work
    Shell syntax   text → simple commands, whose words mark what only run time knows
    Files          which paths hold secrets, and which hold settings
    Foundry        a call of forge, cast, anvil or chisel → its verdict
    Recipes        a make target, just recipe or package script → the shell text that it runs
    The judge      follows a script: its folder, its variables and what flows through its pipes
    Programs       a rule for each kind of program
    Hooks          a client's event → its answer
    Command line   check and hook, and the loading of init
"""

from __future__ import annotations

import argparse
import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from enum import IntEnum
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from itertools import chain, count, dropwhile, islice, product, takewhile
from typing import Any, NamedTuple, Union

__version__ = "0.1.0"

Json = dict[str, Any]


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# ══ Verdicts ══════════════════════════════════════════════════════════════════════════════════════
#
# Every check returns a Verdict, and a command gets the worst of them. Text that the guard can't
# follow raises Unreadable, which becomes `ask` if the text mentions Foundry. A Budget raises it
# too, so a huge command can't run into the client's time limit for hooks.


class Level(IntEnum):
    """Also the exit status of `check`."""

    PASS = 0
    ASK = 1
    DENY = 2


class Verdict(NamedTuple):
    """A level and its explanation. A reason never quotes an argument, so it can't repeat a key."""

    level: Level
    reason: str
    advice: str = ""

    def explained(self) -> str:
        return f"{self.reason}. {self.advice or ADVICE[self.level]}".rstrip()


def ask(reason: str, advice: str = "") -> Verdict:
    return Verdict(Level.ASK, reason, advice)


def deny(reason: str, advice: str = "") -> Verdict:
    return Verdict(Level.DENY, reason, advice)


def cant_tell(why: str) -> Verdict:
    return ask(f"The guard can't tell what this runs: {why}")


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=lambda verdict: verdict.level, default=PASS)


PASS = Verdict(Level.PASS, "The guard has no objection")
ADVICE = {
    Level.PASS: "",
    Level.ASK: "That is for a person to decide: show them the command or the change.",
    Level.DENY: "Keys and transactions stay with people. Don't try another way: "
    "show the command to the person, who can run it.",
}


class Unreadable(Exception):
    """Text that the guard can't follow. The message is for `cant_tell`."""


class Budget:
    """Bounds the work on one command. It counts steps, so no verdict depends on a clock."""

    STEPS = 40_000
    CHARACTERS_PER_STEP = 150

    def __init__(self) -> None:
        self.left = self.STEPS

    def spend(self, steps: int = 1, text: str = "") -> None:
        self.left -= steps + len(text) // self.CHARACTERS_PER_STEP
        if self.left < 0:
            raise Unreadable("the command is too long")


@lru_cache(maxsize=4)
def mentions_foundry(text: str) -> bool:
    """Whether the text names a Foundry program or a secret, even if quotes split the name."""
    plain = text.lower().replace("\\\n", "")
    unquoted = plain.translate(dict.fromkeys(b"\\'\""))
    unescaped = plain.replace("\\n", " ").replace("\\t", " ")
    words = r"forge|cast|anvil|chisel|foundry|\.env|\.envrc|keystores|private-key"
    pattern = rf"(?<![a-z])(?:{words})(?![a-z/-])"
    return any(re.search(pattern, each) for each in {unquoted, unescaped})


# ══ Shell syntax ══════════════════════════════════════════════════════════════════════════════════
#
# Parser turns text into a flat list of the commands that may run. It drops control flow: both
# branches of an `if` are listed, and a loop's body once. A substitution becomes a Subshell, listed
# before the command that uses it, and a made-up variable stands for its output. Options then splits
# a command's arguments into flags and operands.

# A word is a plain string with its quotes removed. Unicode's noncharacters mark what is left for
# run time: `"$A"` becomes QUOTED + "A" + END. The marks survive when `eval` or `sh -c` has the word
# parsed again.
QUOTED, UNQUOTED, END = "\ufdd0", "\ufdd1", "\ufdd2"  # around a variable's name
GLOB = "\ufdd3"  # after a word that has an unquoted wildcard
LEFT, COMMA, RIGHT = (
    "\ufdd4",
    "\ufdd5",
    "\ufdd6",
)  # unquoted `{`, `,` and `}`, until they are expanded
VARIABLE = re.compile(f"([{QUOTED}{UNQUOTED}])([^{QUOTED}{UNQUOTED}{END}]*){END}")
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(?:\[[^]]*\])?(\+?)=")

BLANKS = re.compile(r"(?:[ \t\r]+|\\\r?\n)*(?:#.*)?")
OPERATOR = re.compile(
    r"(?P<redirect>\d{0,9}(?:<<[<-]?|<>|>[>|]|[<>]&|[<>](?!\())|&>>?)|;;&?|;&|&&|\|[|&]?|[;&()\n]"
)
BARE = re.compile(r"""[^ \t\r\n;&|()<>'"\\$`]+""")
KEYWORDS = names("! { } if then elif else fi while until do done esac coproc")
fresh_names = (f"#{number}" for number in count())  # no shell variable has such a name


def variable(name: str, quoted: bool = True) -> str:
    return f"{QUOTED if quoted else UNQUOTED}{name}{END}"


def is_computed(word: str) -> bool:
    return END in word or GLOB in word


class Redirect:
    def __init__(self, operator: str, target: str) -> None:
        self.operator = operator
        self.target = target  # of a here-document: its delimiter, until its text has been read


class Command:
    def __init__(self, previous: Command | None = None, link: str = "") -> None:
        self.previous = previous
        self.link = link  # what stands between the two: an operator, `if` or `then`
        self.piped = link in ("|", "|&")
        self.negated = False
        self.words: list[str] = []
        self.tested: list[str] = []  # the words between `[[` and `]]`
        self.redirects: list[Redirect] = []

    def followed_by(self, operator: str) -> Command:
        """The next command. A line break after `||` or `then` changes nothing."""
        if operator == "\n" and not (self.words or self.tested or self.redirects):
            return Command(self.previous, self.link)
        return Command(self, operator)

    def missing_file(self) -> str:
        """The file that must be missing for this to run: `a` in `[ -f a ] || this`."""
        test = self.previous
        if not test or self.link not in ("&&", "||", "then") or test.link in ("&&", "||"):
            return ""
        words = test.words[1:] if test.words[:1] in (["["], ["test"]) else test.tested
        true_if_missing = test.negated != ("!" in words)
        operands = [word for word in words if word not in ("!", "]")]
        if len(operands) != 2 or operands[0] not in ("-e", "-f"):
            return ""
        return operands[1] if true_if_missing == (self.link != "||") else ""

    def expects_keyword(self) -> bool:
        words = self.words
        return words in ([], ["time"], ["time", "-p"]) or (
            len(words) == 2 and words[0] in ("for", "select", "function")
        )


class Subshell(NamedTuple):
    body: Script
    name: str = ""  # the variable that stands for its output, if it is a substitution


class Choice(NamedTuple):
    """`${A:-b}`: a variable that stands for any of these words."""

    name: str
    words: list[str]


Script = list[Union[Command, Subshell, Choice]]


class Parser:
    """Lists every command that may run, including those in conditions, loops and functions."""

    def __init__(self, text: str, budget: Budget, script: Script) -> None:
        budget.spend(text=text)
        self.text, self.at, self.budget = text, 0, budget
        # The caller owns this list, so it still has the commands before a syntax error: bash would
        # have run them.
        self.script = script
        # Here-documents whose text starts on the next line, each with whether that text is literal.
        self.documents: list[tuple[Redirect, bool]] = []

    def take(self, pattern: re.Pattern[str] | str) -> re.Match[str] | None:
        if match := re.compile(pattern).match(self.text, self.at):
            self.at = match.end()
        return match

    def skip(self, literal: str) -> bool:
        found = self.text.startswith(literal, self.at)
        if found:
            self.at += len(literal)
        return found

    def has_token(self, unclosed: str = "") -> bool:
        """Moves to the next token, if any. Inside an `unclosed` construct, there must be one."""
        self.budget.spend()
        self.take(BLANKS)
        if unclosed and self.at >= len(self.text):
            raise Unreadable(f"{unclosed} isn't closed")
        return self.at < len(self.text)

    # ── Commands

    def commands(self, nested: bool = False) -> None:
        command = Command()
        try:
            while self.has_token("a parenthesis" if nested else ""):
                if not (operator := self.take(OPERATOR)):
                    self.add_word(command)
                elif operator["redirect"]:
                    command.redirects.append(self.redirect(operator[0].lstrip("0123456789")))
                elif operator[0] == ")":
                    if not nested:
                        raise Unreadable("a parenthesis is closed twice")
                    return
                elif operator[0] == "(" and self.take(r"[ \t]*\)"):
                    command.words.clear()  # a function's name
                elif operator[0] == "\n" and command.piped and not command.words:
                    self.read_documents()  # the pipe goes on in the next line
                else:
                    finished, command = command, command.followed_by(operator[0])
                    self.script.append(finished)
                    self.after_operator(operator[0])
        finally:
            self.script.append(command)

    def after_operator(self, operator: str) -> None:
        if operator == "\n":
            self.read_documents()
        elif operator in (";;", ";&", ";;&"):
            self.case_patterns()
        elif operator == "(" and not self.arithmetic():
            self.subshell()

    def add_word(self, command: Command) -> None:
        start = self.at
        words = self.words()
        written = self.text[start : self.at]
        if command.expects_keyword() and written in KEYWORDS:
            command.words.clear()
            if written == "!":
                command.negated = not command.negated
            elif written in ("if", "then"):
                command.link = written
        elif command.expects_keyword() and written == "[[":
            while self.has_token("[[") and not self.take(r"\]\](?![^\s;&|)])"):
                if not self.take(r"[<>&|();\n]+"):
                    command.tested += self.words()
        elif written == "in" and len(command.words) == 2 and command.words[0] == "case":
            command.words.clear()
            self.case_patterns()
        else:
            command.words += words

    def case_patterns(self) -> None:
        while self.has_token("case") and not self.take(r"\)|esac(?![^\s;&|)])"):
            if self.skip("\n"):
                self.read_documents()
            elif not self.take("[(|]"):
                self.words()

    def subshell(self, name: str = "") -> None:
        outer, self.script = self.script, []
        outer.append(Subshell(self.script, name))
        self.commands(nested=True)
        self.script = outer

    def arithmetic(self) -> bool:
        """After one parenthesis: reads the rest of `((…))`, unless that is a second subshell."""
        if not self.text.startswith("(", self.at):
            return False
        end = closing_bracket(self.text, self.at, self.budget)
        if not self.text.startswith("))", end):
            return False
        self.expansions_in(self.text[self.at : end])
        self.at = end + 2
        return True

    def redirect(self, operator: str) -> Redirect:
        self.has_token("a redirection")
        start = self.at
        redirect = Redirect(operator, self.words()[0])
        if operator in ("<<", "<<-"):
            literal = re.search(r"""['"\\]""", self.text[start : self.at])
            self.documents.append((redirect, bool(literal)))
        return redirect

    def read_documents(self) -> None:
        documents, self.documents = self.documents, []
        for redirect, literal in documents:
            tabs = r"\t*" if redirect.operator == "<<-" else ""
            last_line = re.compile(rf"(?m)^{tabs}{re.escape(redirect.target[:200])}\r?$\n?")
            self.budget.spend(20)
            end = last_line.search(self.text, self.at)
            body = self.text[self.at : end.start() if end else None]
            redirect.target = body if literal else self.expansions_in(body)
            if not end:
                raise Unreadable("a here-document isn't closed")
            self.at = end.end()

    # ── Words

    def words(self) -> list[str]:
        """One word, or the several that its braces make of it."""
        start, parts, wild = self.at, [], False
        while True:
            self.budget.spend()
            if bare := self.take(BARE):
                wild = wild or bool(re.search(r"[*?]|\[[^][]+\]", bare[0]))
                parts.append(bare[0].replace("{", LEFT).replace(",", COMMA).replace("}", RIGHT))
            elif (part := self.quoted_or_expanded()) is not None:
                parts.append(part)
            elif len(parts) == 1 and ASSIGNMENT.fullmatch(parts[0]) and self.skip("("):
                parts.append(self.array())
            elif self.at == start:
                raise Unreadable("an operator stands where a word should")
            else:
                words = [word for word in self.expand_braces("".join(parts)) if word] or [""]
                return [word + GLOB for word in words] if wild else words

    def expand_braces(self, word: str) -> list[str]:
        inside = f"[^{LEFT}{RIGHT}]*"
        if LEFT not in word or not (group := re.search(f"{LEFT}({inside}){RIGHT}", word)):
            return [word.replace(LEFT, "{").replace(COMMA, ",").replace(RIGHT, "}")]
        self.budget.spend(2, word)
        options = group[1].split(COMMA) if COMMA in group[1] else [f"{{{group[1]}}}"]
        before, after = word[: group.start()], word[group.end() :]
        return [each for option in options for each in self.expand_braces(before + option + after)]

    def array(self) -> str:
        items: list[str] = []
        while self.has_token("an array") and not self.skip(")"):
            if not self.skip("\n"):
                items += self.words()
        return " ".join(items)

    def quoted_or_expanded(self) -> str | None:
        if self.text[self.at : self.at + 1] not in "'\"\\$`<>":
            return None
        if self.skip("'"):
            return self.take_required(r"([^']*)'", "a quote")
        if self.skip("$'"):
            return unescape(
                self.take_required(r"(?s)([^'\\]*(?:\\.[^'\\]*)*)'", "a quote"), self.budget
            )
        if self.skip('"') or self.skip('$"'):
            return self.interpolated('"')
        if self.skip("\\"):
            escaped = self.take_required(r"(?s)(\r?\n|.?)", "")
            return "" if escaped.endswith("\n") else escaped
        if self.skip("<(") or self.skip(">("):
            self.subshell(name := next(fresh_names))
            return f"/dev/fd/{name}"
        return self.expansion(quoted=False)

    def take_required(self, pattern: str, opened: str) -> str:
        """The pattern's first group. Without a match, what was `opened` isn't closed."""
        if not (match := self.take(pattern)):
            raise Unreadable(f"{opened} isn't closed")
        return match[1]

    def interpolated(self, closer: str) -> str:
        """Text in which only expansions are live: up to `"`, or up to the end."""
        parts = []
        while not (self.skip(closer) if closer else self.at >= len(self.text)):
            self.budget.spend()
            if escape := self.take(rf"\\([$`\\\n{closer}])"):
                parts.append(escape[1].strip("\n"))
            else:
                plain_text = rf"(?s)(.[^$`\\{closer}]*)"
                parts.append(self.expansion(quoted=True) or self.take_required(plain_text, '"'))
        return "".join(parts)

    def expansions_in(self, text: str) -> str:
        return Parser(text, self.budget, self.script).interpolated("")

    def expansion(self, quoted: bool) -> str | None:
        if not self.text.startswith(("$", "`"), self.at):
            return None
        name = next(fresh_names)
        if self.skip("`"):
            inner = self.take_required(r"(?s)([^`\\]*(?:\\.[^`\\]*)*)`", "a backquote")
            self.script.append(substitution := Subshell([], name))
            text = re.sub(r'\\([$`\\"])' if quoted else r"\\([$`\\])", r"\1", inner)
            Parser(text, self.budget, substitution.body).commands()
        elif self.skip("$("):
            if not self.arithmetic():
                self.subshell(name)
        elif self.skip("${"):
            return self.parameter(name, quoted)
        elif simple := self.take(r"\$([A-Za-z_][A-Za-z0-9_]*|[0-9@*#?$!-])"):
            return variable(simple[1], quoted and simple[1] != "@")
        else:
            return self.take_required(r"(\$)", "")
        return variable(name, quoted)

    def parameter(self, fresh: str, quoted: bool) -> str:
        """Reads the rest of `${…}`. Where the value isn't the variable's own, `fresh` names it."""
        head = self.take(r"([#!]?)(\w+|[@*])(\[[\w@*]*\])?(:?[-=+])?")
        prefix, name, index, operator = head.groups("") if head else ("!", "", "", "")
        parts = []
        while not self.skip("}"):
            self.budget.spend()
            # Within double quotes a single quote is plain text: "${A:-'$(b)'}" runs b.
            part = "'" if quoted and self.skip("'") else self.quoted_or_expanded()
            parts.append(
                self.take_required(r"""(?s)(.[^}'"\\$`]*)""", "${") if part is None else part
            )
        if operator:
            own = [] if "+" in operator else [variable(name)]
            self.script.append(Choice(fresh, [*own, "".join(parts)]))
        return variable(fresh if prefix or operator else name, quoted and "@" not in name + index)


def closing_bracket(text: str, at: int, budget: Budget) -> int:
    """Where the bracket at `at` is closed."""
    depth = 0
    for bracket in re.compile("[()]" if text[at] == "(" else "[{}]").finditer(text, at):
        budget.spend()
        depth += 1 if bracket[0] == text[at] else -1
        if not depth:
            return bracket.start()
    raise Unreadable("a parenthesis isn't closed")


def unescape(text: str, budget: Budget) -> str:
    """What `$'…'` and printf make of backslashes."""

    def decoded(match: re.Match[str]) -> str:
        budget.spend()
        escape = match[1]
        if escape[0].isdigit():
            return chr(int(escape, 8))
        if len(escape) > 1:
            return chr(min(int(escape[1:], 16), sys.maxunicode))
        return {"n": "\n", "t": "\t"}.get(escape, escape)

    digits = r"[0-7]{1,3}|x[0-9a-fA-F]{1,2}|u[0-9a-fA-F]{1,4}|U[0-9a-fA-F]{1,8}"
    return re.sub(rf"""\\({digits}|[nt\\'"])""", decoded, text)


class Options:
    """A program's arguments, as getopt would split them.

    `valued` lists the flags that take a value. Flags end at the first operand, unless they may
    stand `anywhere`.
    """

    def __init__(self, args: Sequence[str], valued: str = "", anywhere: bool = False) -> None:
        self.flags: list[tuple[str, str]] = []
        self.operands: list[str] = []
        valued_flags, rest = valued.split(), iter(args)
        for arg in rest:
            if arg == "--":
                self.operands += rest
            elif arg.startswith("--"):
                flag, equals, value = arg.partition("=")
                self.flags.append(
                    (flag, next(rest, "") if flag in valued_flags and not equals else value)
                )
            elif arg.startswith("-"):
                for at, letter in enumerate(arg[1:30], 2):
                    if f"-{letter}" in valued_flags:
                        self.flags.append((f"-{letter}", arg[at:] or next(rest, "")))
                        break
                    self.flags.append((f"-{letter}", ""))
            else:
                self.operands += [arg] if anywhere else [arg, *rest]

    def values(self, flags: str) -> list[str]:
        wanted = flags.split()
        return [value for flag, value in self.flags if flag in wanted]

    def has(self, flags: str) -> bool:
        return bool(self.values(flags))


def program_name(word: str) -> str:
    """`cast`, of /bin/cast, Cast.exe or @foundry-rs/cast@1.7.1."""
    name = word.rpartition("/")[2]
    return name if is_computed(name) else name.lower().partition("@")[0].removesuffix(".exe")


# ══ Files ═════════════════════════════════════════════════════════════════════════════════════════
#
# `places` lists the paths that a word may name, and `reading` and `writing` give the verdict on
# each. Paths are judged by name, so a wildcard counts if it could match a secret or a setting. The
# helpers at the end read the project's files and search its folders.

HOME_FOLDER = ".forge-guard"
RECORD = f"{HOME_FOLDER}/record.json"
VSCODE_HOOKS = ".github/hooks/forge-guard.json"
EXAMPLES = ("example", "sample", "template")
DOTENV_NAME = r"\.env(?:rc)?(?:[._-].*)?|[\w.*?-]+\.env"  # .env.local, .envrc, prod.env
KEY_FILE_NAME = (  # the last is how geth names a keystore
    r"\.(?:secrets?|mnemonic)(?:\..*)?|(?:secrets?|mnemonic|private[-_]?keys?)"
    r"\.(?:json|ya?ml|toml|txt)|utc--\d{4}-.*"
)
SCRIPT_RECORD = r"(?:^|/)cache/(?:[^/]+\.sol|multi)/.*\brun(?:-\w+)?\.json$"
SAVED_URLS = "the RPC URLs that `forge script` saved"
NOT_FILES = ("process.env", "import.meta.env", "deno.env", "bun.env", "vm.env")  # these are code
KEY_FOLDERS = {
    (".foundry", "keystores"): "Foundry's keystores",
    (".tempo", "wallet"): "Tempo's wallet",
    (".ape", "accounts"): "Ape's accounts",
    (".brownie", "accounts"): "Brownie's accounts",
    (".ethereum", "keystore"): "geth's keystores",
}
SECRET_SIGNS = (  # the path of every secret has one
    *(".env", "secret", "mnemonic", "private", "utc--", "run-", "run.json"),
    *(home for home, _ in KEY_FOLDERS),
)
SETTINGS = [
    path.split("/")
    for path in (
        *("foundry.toml", "forge_guard.py", "forge_init.py", ".mcp.json", ".vscode/mcp.json"),
        *(".claude", ".claude/settings.json", ".claude/settings.local.json"),
        *(".codex", ".codex/hooks.json", ".codex/config.toml"),
        *(".cursor", ".cursor/hooks.json", ".cursor/mcp.json"),
        *(".gemini", ".gemini/settings.json", ".github", ".github/hooks", VSCODE_HOOKS),
    )
]
SECRET_NAME = (
    r"(?i)PRIVATE_?KEY|MNEMONIC|SECRET|API_?KEY|RPC_URL|PASSW|PASSPHRASE|SEED_PHRASE"
    r"|(?:^|_)(?:KEY|PK)$"
    r"|(?:ACCESS|API|AUTH|BOT|GH|GITHUB|GITLAB|NPM|SESSION)_TOKEN"  # not USDC_TOKEN, an address
)
PUBLIC_VALUE = r"0x[0-9a-fA-F]{40}|\d{0,30}|[\w.-]{0,15}"  # an address, a number or a short word
NO_NEED_FOR_DOTENV = (
    "Leave it out of a search or a wildcard. forge and cast read .env by themselves, and --rpc-url "
    "takes a name from [rpc_endpoints] in foundry.toml. If that won't do, show the command to the "
    "person, who can run it."
)
NOT_SEARCHED = names(".git .venv node_modules lib dependencies out cache")
LARGEST_FILE = 1 << 20
MOST_ENTRIES = 20_000  # that one search of a folder looks at
MOST_SECRETS = 100  # that it lists


class Place:
    """A path as a command names it, wildcards included.

    Names are compared in lower case, since some file systems ignore case.
    """

    def __init__(self, path: str) -> None:
        self.wild = GLOB in path
        self.path = os.path.normpath(path.replace(GLOB, ""))
        self.parts = self.path.lower().replace("\\", "/").split("/")

    def ends_with(self, ending: Sequence[str]) -> bool:
        own = self.parts[-len(ending) :]
        return len(own) == len(ending) and all(map(self.may_be, own, ending))

    def may_be(self, part: str, name: str) -> bool:
        if not self.wild or len(part) > 40 or name.startswith(".") != part.startswith("."):
            return part == name
        return fnmatchcase(name, part)

    def secret(self) -> str:
        """What secret it is or holds, if any."""
        # A folder named .env is a Python virtual environment.
        if self.has_dotenv_name() and not os.path.isdir(self.path):
            return "a .env file"
        if self.has_key_file_name() and not os.path.isdir(self.path):
            return "a file of secrets"
        if re.search(SCRIPT_RECORD, "/".join(self.parts[-5:])):
            return SAVED_URLS
        for (home, store), description in KEY_FOLDERS.items():
            below = [*self.parts, store]  # ~/.foundry itself holds the keystores
            for part, inner in zip(below, below[1:]):
                if self.may_be(part, home) and self.may_be(inner, store):
                    return description
        return ""

    def has_dotenv_name(self) -> bool:
        name = self.parts[-1]
        if name in NOT_FILES or name.removesuffix(".env").endswith(EXAMPLES):
            return False
        usual = (".env", ".env.local", ".envrc")  # what a wildcard is tried on
        return bool(re.fullmatch(DOTENV_NAME, name)) or any(self.ends_with([n]) for n in usual)

    def has_key_file_name(self) -> bool:
        name = self.parts[-1]
        return bool(re.fullmatch(KEY_FILE_NAME, name)) and not name.endswith(EXAMPLES)

    def setting(self) -> str:
        """What setting it is, if any. `folder/*` counts if there is a foundry.toml in it."""
        if HOME_FOLDER in self.parts or self.ends_with([HOME_FOLDER]):
            return "the guard"
        if self.parts[-1] == "*" and not self.parts[-2:][0].startswith("."):
            return "foundry.toml" if os.path.isfile(f"{self.path[:-1]}foundry.toml") else ""
        return next(("/".join(each) for each in SETTINGS if self.ends_with(each)), "")


def places(folder: str, word: str) -> list[Place]:
    """What a word may name: itself, the end of `if=…`, `@…` or `HEAD:…`, or a link's target."""
    if len(word) > 4096 or "\0" in word:
        return []
    paths = {word, re.split("[=:@]", word)[-1]}
    found = [os.path.join(folder, expand_home(path)) for path in sorted(paths) if path]
    with suppress(ValueError):  # a name that no file can have
        found += [os.path.realpath(path) for path in found if os.path.exists(path)]
        if GLOB in word:
            found += secrets_matching(folder, word.replace(GLOB, ""))
    return [Place(path) for path in dict.fromkeys(found)]


def secrets_matching(folder: str, wildcard: str) -> list[str]:
    """The secrets that are there and that a wildcard matches, as `*` matches prod.env."""
    from glob import escape, iglob

    paths = iglob(os.path.join(escape(folder), expand_home(wildcard)))
    return list(filter(is_secret, islice(paths, MOST_ENTRIES)))


def is_secret(path: str) -> bool:
    """For the many files of a folder: most are ruled out by a few plain words."""
    lower = path.lower()
    return any(sign in lower for sign in SECRET_SIGNS) and bool(Place(path).secret())


def expand_home(path: str) -> str:
    return os.path.expanduser(path) if path == "~" or path.startswith("~/") else path


def reading(place: Place) -> Verdict:
    if secret := place.secret():
        return deny(f"This opens or copies {secret}, where keys are kept", NO_NEED_FOR_DOTENV)
    if place.parts[1:2] == ["proc"] and place.parts[-1] == "environ":
        return ask("This prints the whole environment, which may hold keys")
    return PASS


def writing(place: Place, keeps_content: bool = False) -> Verdict:
    if setting := place.setting():
        return ask(f"This changes {setting}, which decides what an agent may do")
    secret = "" if keeps_content else place.secret()
    if secret not in ("", SAVED_URLS) and os.path.exists(place.path):
        return ask(f"This overwrites or deletes {secret}, and its keys may have no other copy")
    return PASS


def text_of(path: str) -> str | None:
    """The start of a regular text file, or None. Reading a named pipe could block for ever."""
    with suppress(OSError, ValueError):
        if os.path.isfile(path):
            with open(path, encoding="utf-8-sig", errors="replace") as file:
                text = file.read(LARGEST_FILE)
            return None if "\0" in text[:200] else text
    return None


def secrets_in(folder: str, budget: Budget) -> list[str]:
    """The files of secrets in and below a folder, the nearest first."""
    found, folders, left = [], [folder], MOST_ENTRIES
    for parent in folders:  # each one's own folders are appended on the way
        with suppress(OSError, ValueError), os.scandir(parent) as entries:
            for entry in islice(entries, left):
                left -= 1
                if not entry.is_dir(follow_symlinks=False):
                    found += [entry.path] if is_secret(entry.path) else []
                elif entry.name == "cache" or entry.name not in NOT_SEARCHED:
                    folders.append(entry.path)
        if not left:
            break
    budget.spend(10 + (MOST_ENTRIES - left) // 50)
    return found[:MOST_SECRETS]


def is_selected(path: str, folder: str, patterns: Sequence[str]) -> bool:
    """Whether a pattern, as of --include, may match a file's name or its path from `folder`."""
    relative = os.path.relpath(path, folder).replace(os.sep, "/").lower()
    known_as = (relative.rpartition("/")[2], relative, f"./{relative}", path.lower())
    plain = [each[:80].replace(GLOB, "").lower() for each in patterns[:MOST_SECRETS]]
    return any("{" in each or fnmatchcase(name, each) for each in plain for name in known_as)


def is_excluded(path: str, folder: str, patterns: Iterable[str]) -> bool:
    """Whether a pattern, as of --exclude, matches a path below `folder`, or a folder on its way."""
    parts = os.path.relpath(path, folder).split(os.sep)
    known_as = [*parts, *("/".join(parts[:end]) for end in range(2, len(parts) + 1))]
    for pattern in islice(patterns, 500):
        plain = pattern[:80].replace(GLOB, "").removeprefix("./").removeprefix("**/").strip("/")
        if any(fnmatchcase(name, plain) for name in known_as):
            return True
    return False


def is_ignored(path: str) -> bool:
    """Whether a .gitignore plainly covers a file. `rg` and the clients' searches skip those."""
    ignored = False
    for folder in reversed(list(ancestors(os.path.dirname(path)))):
        top = os.path.relpath(path, folder).partition(os.sep)[0]
        for line in (text_of(os.path.join(folder, ".gitignore")) or "").splitlines()[:500]:
            pattern = line.strip().removeprefix("!")
            only_at_top = pattern.startswith("/") and "/" not in pattern.strip("/")
            if is_excluded(os.path.join(folder, top) if only_at_top else path, folder, [pattern]):
                ignored = not line.startswith("!")
    return ignored and repository_of(os.path.dirname(path)) is not None


def is_tracked(path: str) -> bool:
    """Whether git's index names a file."""
    if top := repository_of(os.path.dirname(path)):
        name = os.fsencode(os.path.relpath(path, top).replace(os.sep, "/"))
        with suppress(OSError), open(os.path.join(top, ".git", "index"), "rb") as index:
            return len(name).to_bytes(2, "big") + name + b"\0" in index.read()  # length, then name
    return False


def secret_variables(folder: str) -> set[str]:
    """The names in the project's .env whose values may be secret, whatever they are called."""
    text = text_of(nearest(folder, ".env") or "") or ""
    settings = re.findall(r"""(?m)^[ \t]*(?:export +)?(\w+) *= *["']?([^"'#\r\n]*)""", text)
    return {name for name, value in settings if not re.fullmatch(PUBLIC_VALUE, value.strip())}


def ancestors(folder: str) -> Iterator[str]:
    """The folder and those above it, up to the top of its repository."""
    yield folder
    parent = os.path.dirname(folder)
    if parent != folder and not os.path.exists(os.path.join(folder, ".git")):
        yield from ancestors(parent)


def repository_of(folder: str) -> str | None:
    *_, top = ancestors(folder)
    return top if os.path.exists(os.path.join(top, ".git")) else None


def nearest(folder: str, *files: str) -> str | None:
    paths = (os.path.join(each, file) for each in ancestors(folder) for file in files)
    return next(filter(os.path.isfile, paths), None)


# ══ Foundry ═══════════════════════════════════════════════════════════════════════════════════════
#
# `find_subcommand` resolves aliases through the SUBCOMMANDS table, which gives a first verdict.
# Options and variables can make it worse: `signing_verdicts` covers keys and sends, and
# `consent_verdicts` the rest. With --allow-local, a send to Anvil is excused from the former.

SENDS = deny("signs or sends a transaction")
SIGNS = deny("signs with a key")  # not for a node, so --allow-local doesn't excuse it
HANDLES_KEYS = deny("handles keys")
PUBLISHES = ask("publishes something, or logs in to do so")
SIMULATE = "For a dry run with no key, call the tool `simulate` of the `forge-test` server."
RUNS_A_SCRIPT = ask("runs a deployment script, which may read keys")
UNKNOWN = ask("has a subcommand that the guard doesn't know, and some new ones sign")
UNKNOWN_OPTION = ask("follows an option that the guard doesn't know, and may be only its value")
COMPUTED = ask("has a subcommand that is computed at run time")
GROUP = Verdict(Level.PASS, "has subcommands")

# The subcommands of Foundry 1.4 to 1.8, as name|alias|…. Those of 1.8 are from its source.
SUBCOMMANDS: dict[str, dict[Verdict, str]] = {
    "cast": {
        SENDS: "send|s publish|p mktx|m batch-send|bs batch-mktx|bm",
        PUBLISHES: "upload-signature|ups",
        GROUP: """
            wallet|w erc20-token|erc20 erc4626|vault key-authorization|key-auth keychain|kc
            receive-policy safe storage-credits|sc tempo tip20-token|tip20 tip403 tx-pool|tp
            virtual-address|vaddr
        """,
        PASS: """
            4byte|4|4b 4byte-calldata|4c|4bc|4byte-decode|4d|4bd 4byte-event|4e|4be|topic0-event|t0e
            abi-encode|ae abi-encode-event|aee access-list|ac|acl address-zero|az admin|adm age|a
            artifact|ar b2e-payload|b2e balance|b base-fee|ba|fee|basefee bind|bi block|bl
            block-number|bn call|c calldata|cd chain chain-id|ci|cid channel-id classify client|cl
            code|co codehash codesize|cs completions|com compute-address|ca concat-hex|ch
            constructor-args|cra create2|c2 creation-code|cc da-estimate decode-abi|abi-decode|ad
            decode-calldata|calldata-decode|cdd decode-error|error-decode|erd
            decode-event|event-decode|ed decode-string|string-decode|sd
            decode-transaction|dt|decode-tx disassemble|da estimate|e events find-block|f
            format-bytes32-string format-units|fun from-bin|from-binx|fb
            from-fixed-point|from-fix|ff from-rlp from-utf8|from-ascii|fu|fa from-wei|fw gas-price|g
            hash-message|hm hash-zero|hz implementation|impl index|in
            index-erc7201|index-erc-7201|index7201|in7201 interface|i keccak|k|keccak256 logs|l
            lookup-address|la max-int|maxi max-uint|maxu min-int|mini namehash|na|nh nonce|n pad|pd
            parse-bytes32-address parse-bytes32-string parse-units|pun pretty-calldata|pc proof|pr
            receipt|re recover-authority|decode-auth resolve-name|rn rpc|rp run|r selectors|sel shl
            shr sig|si sig-event|se source|et|src storage|st storage-root|sr to-ascii|tas|2as
            to-base|to-radix|tr|2r to-bytes-memory|tbm to-bytes32|tb|2b
            to-check-sum-address|to-checksum-address|to-checksum|ta|2a to-dec|td|2d
            to-fixed-point|to-fix|tf|2f to-hex|th|2h to-hexdata|thd|2hd to-int256|ti|2i to-rlp
            to-uint256|tu|2u to-unit|tun|2un to-utf8|tu8|2u8 to-wei|tw|2w trace tx|t
        """,
    },
    "cast wallet": {
        HANDLES_KEYS: """
            new|n new-mnemonic|nm vanity|va address|a|addr derive|d sign|s sign-auth|sa import|i
            remove|rm private-key|pk|derive-private-key public-key|pubkey decrypt-keystore|dk
            change-password|cp session touch-id
        """,
        PASS: "list|ls verify|v",
    },
    "cast erc20-token": {
        SENDS: "transfer|t|send approve|a mint|m burn|bu",
        SIGNS: "permit",
        PASS: "balance|b allowance|al name|n symbol|s decimals|d total-supply|ts",
    },
    "cast erc4626": {
        SENDS: "deposit mint withdraw redeem",
        PASS: """
            info position check asset total-assets convert-to-shares convert-to-assets max-deposit
            max-mint max-withdraw max-redeem preview-deposit preview-mint preview-withdraw
            preview-redeem
        """,
    },
    "cast key-authorization": {SIGNS: "sign", PASS: "encode inspect"},
    "cast keychain": {
        SENDS: """
            authorize|auth revoke|rev update-limit|ul set-scope|ss remove-scope|rs burn-witness
        """,
        GROUP: "policy",
        PASS: """
            list|ls show check|info remaining-limit|rl inspect doctor is-admin is-witness-burned
            verify verify-admin
        """,
    },
    "cast keychain policy": {SENDS: "add-call set-limit remove-target"},
    "cast receive-policy": {SENDS: "set claim", GROUP: "receipt", PASS: "get validate"},
    "cast receive-policy receipt": {SENDS: "burn", PASS: "decode balance"},
    "cast safe": {
        SENDS: "create",
        SIGNS: "propose sign execute add-delegate remove-delegate",
        PASS: "list-delegates simulate",
    },
    "cast storage-credits": {SENDS: "set-mode set-budget", PASS: "balance mode budget"},
    "cast tempo": {HANDLES_KEYS: "login import-access-key"},
    "cast tip20-token": {SENDS: "create|c mine|m logo-set", PASS: "logo-check"},
    "cast tip403": {SENDS: "create whitelist blacklist", PASS: "info check"},
    "cast virtual-address": {SENDS: "create|c", PASS: "resolve|r watch|w"},
    "cast tx-pool": {PASS: "content content-from inspect status"},
    "forge": {
        SENDS: "create|c",
        RUNS_A_SCRIPT: "script",
        PUBLISHES: "verify-contract|v",
        GROUP: "cache compiler fuzz selectors|se soldeer",
        PASS: """
            bind|bi bind-json build|b|compile clean|cl clone completions|com config|co coverage doc
            eip712 flatten|f fmt geiger generate init inspect|in install|i|add lint|l remappings|re
            remove|rm snapshot|s test|t tree|tr update|u verify-bytecode|vb verify-check|vc
        """,
    },
    "forge cache": {PASS: "clean ls"},
    "forge compiler": {PASS: "resolve|r"},
    "forge fuzz": {PASS: "run replay show cmin tmin"},
    "forge selectors": {PUBLISHES: "upload|up", PASS: "collision|co list|ls find|f cache|c"},
    "forge soldeer": {PUBLISHES: "push login", PASS: "init install update uninstall clean version"},
}
FOUNDRY_PROGRAMS = ("cast", "forge", "anvil", "chisel")
HELP = ("--help", "-h", "help")
GLOBAL_OPTION = r"-[qv]*j|--threads|--jobs|--color|--profile"  # those that take the next word
GLOBAL_FLAG = (  # those that don't
    r"-[qv]+|-[qv]*j=?\d+|--[\w-]+=.*|--(?:verbosity|quiet|silent|json|format-json|md|markdown"
    r"|allow-local-compiler|allow-project-env)"
)
KEY_OPTION = (
    r"--(?:session-|raw-)?"
    r"(?:private-keys?|mnemonic[a-z-]*|keystores?|accounts?|password(?:-file)?|interactives?"
    r"|ledger|trezor|aws|gcp|turnkey|browser|unlocked|ethsign|session"
    r"|tempo\.(?:access-key|session|sponsor-signer))(?==|$)"
)
ACCOUNT_IS_AN_ADDRESS = (  # elsewhere, --account names a keystore
    "cast erc4626 check",
    "cast key-authorization encode",
    "cast key-authorization inspect",
)
# --interactive, --ledger and --trezor. Only where a command takes a wallet: on others, -l may mean
# "list" and -i "input".
SHORT_KEY_OPTION = r"-[qvk]*[ilt][qvkilt]*$"
TAKE_A_WALLET = ("cast call", "cast estimate", "cast access-list", "cast logs", "forge script")
KEY_VARIABLES = (
    *("ETH_KEYSTORE", "ETH_KEYSTORE_ACCOUNT", "ETH_PASSWORD"),
    *("TEMPO_ACCESS_KEY", "TEMPO_SESSION_ID"),
)
SOLVER_OPTIONS = ("--symbolic-solver", "--symbolic-solver-portfolio", "--symbolic-solver-command")
KNOWN_SOLVERS = names("z3 yices cvc5 cvc5-int bitwuzla bitwuzla-abs")
SIGNING_METHOD = r"\b(?:eth_send|eth_sign|personal_|wallet_)"
RPC_OPTIONS = "-r --rpc-url --fork-url"
CAN_WATCH = names("test build snapshot coverage fmt doc")
LOOPBACK = r"(?:(?:https?|wss?)://HOST(?::\d+)?|HOST:\d+)/?".replace(
    "HOST", r"(?:localhost|127(?:\.\d{1,3}){3}|\[::1\])"
)
LOCAL_SENDS = (
    "A send to Anvil is allowed here, with a loopback --rpc-url written out, and either "
    "--unlocked or one of Anvil's keys written out."
)
ANVIL_MNEMONIC = "test " * 11 + "junk"
ANVIL_KEYS = names("""
    ac0974bec39a17e36ba4a6b4d238ff944bacb478cbed5efcae784d7bf4f2ff80
    59c6995e998f97a5a0044966f0945389dc9e86dae88c7a8412f4603b6b78690d
    5de4111afa1a4b94908f83103eb1f1706367c2e68ca870fc3fb9a804cdab365a
    7c852118294e51e653712a81e05800f419141751be58f605c371e15141b007a6
    47e179ec197488593b187f80a00eb0da91f1b9d0b13f8733639f19c30a34926a
    8b3a350cf5c34c9194ca85829a2df0ec3153be0318b5e2d3348e872092edffba
    92db14e403b83dfe3df233f83dfa3a0d7096f21ca9b0d6d6b8d88b2b4ec1564e
    4bbbf85ce3377467afe5d46f804f221813b2bb87f24d81f60f1fcdbf7cbf4356
    dbda1821b80551c9d65939329250298aa3472ba22feea921c0cf5d620ea67b97
    2a871d0798f97d79848a013d4936a73bf4cc922c825d33c1cf7073dff6d409c6
""")


class Subcommand(NamedTuple):
    name: str  # in full: `cast erc20-token transfer`, for `cast erc20 t`
    verdict: Verdict
    args: Sequence[str]


class Surroundings(NamedTuple):
    """What a verdict on a Foundry command depends on, besides its words."""

    folder: str
    variables: Mapping[str, Sequence[str]]  # those that the command line itself sets
    allow_local: bool
    possible_words: Callable[[Sequence[str]], list[str]]  # words → all that they may turn into


@cache
def subcommands_of(group: str) -> dict[str, tuple[str, Verdict]]:
    return {
        alias: (entry.partition("|")[0], verdict)
        for verdict, entries in SUBCOMMANDS[group].items()
        for entry in entries.split()
        for alias in entry.split("|")
    }


def find_subcommand(group: str, args: Sequence[str]) -> Subcommand:
    known, rest = subcommands_of(group), iter(args)
    # Whatever `cast wallet` does, beyond the subcommands known to be harmless, involves keys.
    otherwise = HANDLES_KEYS if group == "cast wallet" else None
    after_unknown_option = False
    for word in rest:
        # cast's conversions can be spelled as flags too: --to-wei.
        if entry := known.get(word.removeprefix("--") if "-" in word[2:] else word):
            name, verdict = f"{group} {entry[0]}", entry[1]
            found = Subcommand(name, verdict, list(rest))
            if verdict is GROUP:
                found = find_subcommand(name, found.args)
            # In `cast --new-option ci send`, `ci` looks like the alias of chain-id.
            if after_unknown_option and found.verdict.level is Level.PASS:
                return found._replace(verdict=UNKNOWN_OPTION)
            return found
        if word in HELP:
            return Subcommand(group, PASS, [word, *rest])
        if re.fullmatch(GLOBAL_OPTION, word):
            next(rest, None)
        elif is_computed(word) or not word.startswith("-"):
            verdict = otherwise or (COMPUTED if END in word else UNKNOWN)
            return Subcommand(group, verdict, [word, *rest])
        elif not re.fullmatch(GLOBAL_FLAG, word):
            after_unknown_option = True
    return Subcommand(group, otherwise or PASS, [])


def judge_foundry(program: str, args: Sequence[str], context: Surroundings) -> Verdict:
    if program in ("anvil", "chisel"):
        if len(args) == 1 and args[0] in (*HELP, "--version", "-V"):
            return PASS
        if program == "chisel":
            return ask("`chisel` runs any Solidity, with cheatcodes that read files and keys")
        return PASS if context.allow_local else ask("`anvil` starts a node, and prints its keys")
    command = find_subcommand(program, args)
    if only_asks_for_help(command.args):
        command = command._replace(verdict=PASS)
    possible = context.possible_words(args)
    signing = list(signing_verdicts(command, possible, context))
    if context.allow_local and is_local(command, possible, context):
        signing = []
    found = worst([*signing, *consent_verdicts(command, possible, context)])
    if context.allow_local and found.level is Level.DENY and is_send(command):
        found = found._replace(advice=f"{ADVICE[Level.DENY]} {LOCAL_SENDS}")
    if found.level is Level.PASS:
        return PASS
    if command.verdict is RUNS_A_SCRIPT:
        found = found._replace(advice=f"{found.advice or ADVICE[found.level]} {SIMULATE}")
    return found._replace(reason=f"`{command.name}` {found.reason}")


def is_send(command: Subcommand) -> bool:
    return command.verdict in (SENDS, RUNS_A_SCRIPT)


def only_asks_for_help(args: Sequence[str]) -> bool:
    """Whether `--help` is the first flag. After another flag, it might be that flag's value."""
    rest = dropwhile(re.compile("[a-z][a-z0-9-]*$").match, args)
    return next(rest, "") in ("--help", "-h")


def signing_verdicts(
    command: Subcommand, args: Sequence[str], context: Surroundings
) -> Iterator[Verdict]:
    yield command.verdict
    if command.verdict is RUNS_A_SCRIPT and {"--broadcast", "--resume"}.intersection(args):
        yield deny("with --broadcast or --resume sends transactions")
    if command.name == "cast rpc":
        valued = f"{RPC_OPTIONS} --rpc-timeout --rpc-headers -j --threads --jobs --color --profile"
        method = Options(command.args, valued).operands[:1]
        if any(re.match(SIGNING_METHOD, arg) for arg in args):
            yield deny("with this method signs or sends a transaction")
        elif any(map(is_computed, method)):
            yield ask("has a method that is computed at run time")
    for option in key_options(command, args):
        yield deny(f"with {option} uses a key")
    for name in KEY_VARIABLES:
        if name in context.variables:
            yield deny(f"with {name} uses a key")


def key_options(command: Subcommand, args: Sequence[str]) -> list[str]:
    short = command.name in TAKE_A_WALLET or command.verdict is SENDS
    pattern = re.compile(f"{KEY_OPTION}|{SHORT_KEY_OPTION}" if short else KEY_OPTION)
    found = [option[0] for arg in args if (option := pattern.match(arg))]
    if command.name in ACCOUNT_IS_AN_ADDRESS:
        return [option for option in found if option != "--account"]
    return found


def names_a_solver_program(args: Sequence[str], context: Surroundings) -> bool:
    """Forge 1.8 starts whatever is given as its symbolic solver, even with FFI off."""
    options = Options(args, " ".join(SOLVER_OPTIONS), anywhere=True)
    for option in SOLVER_OPTIONS:
        name = "FOUNDRY" + option[1:].upper().replace("-", "_")
        for value in (*options.values(option), *context.variables.get(name, ())):
            if option.endswith("-command") or not KNOWN_SOLVERS.issuperset(value.split(",")):
                return True
    return False


def consent_verdicts(
    command: Subcommand, args: list[str], context: Surroundings
) -> Iterator[Verdict]:
    program, _, name = command.name.partition(" ")
    if "--ffi" in args or "true" in context.variables.get("FOUNDRY_FFI", ()):
        yield ask("with FFI lets Solidity run any program")
    if program == "forge" and names_a_solver_program(args, context):
        yield ask("with a solver of its own choice runs any program")
    watches = any(re.match("--watch(=|$)|-[qv]*w", arg) for arg in args)
    if program == "forge" and name in CAN_WATCH and watches:
        yield ask("with --watch never returns", "Run it once instead.")
    if command.name == "forge config" and "--fix" in args:
        yield ask("with --fix changes foundry.toml")
    helps = (name or len(args) > 1) and not set(HELP).isdisjoint(args)
    roots = Options(args, "--root", anywhere=True).values("--root")
    folders = (os.path.join(context.folder, folder) for folder in (".", *roots[:1]))
    if (helps or name == "config") and any(nearest(os.path.normpath(f), ".env") for f in folders):
        what = "with --help may print" if helps else "prints"
        yield ask(f"{what} values from the project's .env", "Run it outside the project instead.")


def is_local(command: Subcommand, args: Sequence[str], context: Surroundings) -> bool:
    """Whether it sends to a node on this machine, signed by that node or by a key of Anvil's."""
    if not is_send(command):
        return False
    valued = f"{RPC_OPTIONS} --private-key --private-keys --mnemonic --mnemonics"
    written = Options(command.args, valued, anywhere=True)
    urls = [url.removeprefix("=").replace(GLOB, "") for url in written.values(RPC_OPTIONS)]
    keys = [
        key.lower().removeprefix("0x") for key in written.values("--private-key --private-keys")
    ]
    phrases = written.values("--mnemonic --mnemonics")
    signers = key_options(command, args)
    return (
        bool(urls and signers)
        and all(re.fullmatch(LOOPBACK, url) for url in urls)
        # Every signer is a key or a mnemonic that is written out, or the node itself.
        and len(signers) == len(keys) + len(phrases) + signers.count("--unlocked")
        and ANVIL_KEYS.issuperset(keys)
        and set(phrases) <= {ANVIL_MNEMONIC}
        # Each of these contacts a host other than the one in --rpc-url.
        and not any(re.match("--(flashbots|verify|multi|.*sponsor-url)(=|$)", a) for a in args)
        and not context.variables.keys() & KEY_VARIABLES
    )


# ══ Recipes ═══════════════════════════════════════════════════════════════════════════════════════
#
# Projects deploy through `make deploy` or `npm run deploy`. Each reader here understands enough of
# its format to yield the shell text of a recipe and its prerequisites, as Steps, and runs nothing.
# An unknown value is written as a shell variable, so the judge treats it as computed at run time.

Reader = Callable[[str], Union[str, None]]  # a file's name → its text
UNKNOWN_VALUE = "${1}"  # shell text whose value only run time knows


class Step(NamedTuple):
    recipe: str
    code: str
    echoed: Iterable[str] = ()  # the outside variables whose values are printed with the line


class Recipe(NamedTuple):
    heads: list[str]  # make's targets; just's parameters
    needs: str
    lines: list[str]


class Makefile:
    """Reads a Makefile without evaluating its conditions.

    A variable that is set several times keeps every value. Each line of a recipe is expanded
    VARIANTS times: variant 0 uses each variable's last value, variant 1 the one before, and so on.
    """

    ASSIGNS = r"(?:(?:export|override|private)\s+)*([^\s:=+?!]+)\s*(:{0,3}|[+?!])=\s*(.*)"
    VARIANTS = 6

    def __init__(self, read: Reader, budget: Budget, overrides: Mapping[str, str]) -> None:
        self.read, self.budget, self.overrides = read, budget, overrides
        self.variables = {"MAKE": ["make"], "CURDIR": ["${PWD}"]}
        self.recipes: list[Recipe] = []
        self.open_recipe: Recipe | None = None  # the one to which a line with a tab belongs
        self.eager: list[str] = []  # expanded as the file is read, whatever the target
        self.included: set[str] = set()
        self.used: set[str] = set()  # the variables that have been expanded
        self.fixed: set[str] = set()  # those that the Makefile sets, other than with `?=`
        self.silent = False

    def load(self, file: str) -> None:
        if file in self.included:
            return
        self.included.add(file)
        lines = iter(re.sub(r"\\\n\s*", " ", self.read(file) or "").splitlines())
        for line in lines:
            self.budget.spend(2)
            if line.startswith("\t") and self.open_recipe:
                self.open_recipe.lines.append(line)
            elif defined := re.match(r"\s*(?:export\s+)?define\s+([^\s:=]+)", line):
                body = iter(lambda: next(lines, "endef").strip(), "endef")
                self.assign(defined[1], "", "\n".join(body))
            else:
                self.statement(line.strip())

    def statement(self, line: str) -> None:
        code = re.split(r"(?<!\\)#", line, maxsplit=1)[0].rstrip()
        if included := re.fullmatch(r"[-s]?include\s+(.*)", code):
            for file in self.expand(included[1]).split():
                self.load(file)
        elif assigned := re.fullmatch(self.ASSIGNS, code):
            self.assign(*assigned.groups())
        elif ":" in code and not re.match(r"(?:else\s+)?ifn?(?:eq|def)\b|\$\(shell", code):
            targets, _, needs = code.partition(":")
            if assigned := re.fullmatch(self.ASSIGNS, needs.strip()):
                self.assign(*assigned.groups())
            else:
                needs, inline = needs.lstrip(":").partition(";")[0], line.partition(";")[2]
                self.open_recipe = Recipe(self.expand(targets).split(), needs, [inline])
                self.recipes.append(self.open_recipe)
        else:
            self.eager.append(code)

    def assign(self, name: str, kind: str, value: str) -> None:
        self.open_recipe = None
        if kind != "?":
            self.fixed.add(name)
        values = self.variables.setdefault(name, [])
        value = f"$(shell {value})" if kind == "!" else value
        if kind.startswith((":", "!")):
            self.eager.append(value)
        if kind == "+":
            values[:] = [f"{each} {value}" for each in values or [""]]
        else:
            values.append(value.replace(f"$({name})", "".join(values[-1:])))
        self.budget.spend(len(values), values[-1])

    def expand(self, text: str, variant: int = 0, local: Mapping[str, str] = {}) -> str:
        parts, at = [], 0
        while 0 <= (start := text.find("$", at)) < len(text) - 1:
            end = (
                closing_bracket(text, start + 1, self.budget)
                if text[start + 1] in "({"
                else start + 1
            )
            inner = text[start + 2 : end] if end > start + 1 else text[end]
            value = "$" if inner == "$" else self.reference_value(inner, variant, local)
            self.budget.spend(text=value)
            parts += [text[at:start], value]
            at = end + 1
        return "".join(parts) + text[at:]

    def reference_value(self, inner: str, variant: int, local: Mapping[str, str]) -> str:
        """The value of `$(inner)`, which names a variable or calls a function."""
        name, space, rest = self.expand(inner, variant, local).partition(" ")
        args = rest.split(",")
        if name == "call":
            parameters = {str(number): arg for number, arg in enumerate(args)}
            return self.reference_value(args[0].strip(), variant, parameters)
        if space:  # a function, with its arguments
            results = {
                "shell": f"$({rest})",
                "foreach": ",".join(args[2:]),
                "if": " ".join(args[1:]),  # both branches
            }
            return results.get(name, UNKNOWN_VALUE)
        if name in local:
            return local[name]
        self.used.add(name)
        if values := [self.overrides[name]] if name in self.overrides else self.variables.get(name):
            return self.expand(values[max(-1 - variant, -len(values))], variant, local)
        # make takes a variable that it doesn't know from the environment.
        return f"${{{name}}}" if name.isidentifier() else UNKNOWN_VALUE

    def eager_steps(self) -> Iterator[Step]:
        for text in self.eager:
            if "shell" in text:
                yield Step("a variable", f": {self.expand(text)}")

    def steps(self, goals: Sequence[str]) -> Iterator[Step]:
        targets = [head for recipe in self.recipes for head in recipe.heads]
        default = (
            self.variables.get(".DEFAULT_GOAL") or [t for t in targets if t[0] not in ".%"][:1]
        )
        self.silent = any(r.heads == [".SILENT"] and not r.needs.strip() for r in self.recipes)
        pending = list(goals or default)
        for goal in pending:  # each goal's prerequisites are appended on the way
            self.budget.spend(len(targets) // 4)
            patterns = [head for head in targets if fnmatchcase(goal, head.replace("%", "*"))]
            head = goal if goal in patterns else next(iter(patterns), "")
            stem = goal.removeprefix(head.partition("%")[0]).removesuffix(head.partition("%")[2])
            for recipe in (each for each in self.recipes if head in each.heads):
                needs = self.expand(recipe.needs).replace("%", stem).split()
                self.budget.spend(len(needs) * (1 + len(pending) // 50))
                pending += [need for need in dict.fromkeys(needs) if need not in pending]
                local = {"@": goal, "*": stem, "<": "".join(needs[:1]), "^": " ".join(needs)}
                lines = ["\n".join(recipe.lines)] if ".ONESHELL" in targets else recipe.lines
                for line in lines:
                    yield from self.line_steps(f"target {head}", line, local)

    def line_steps(self, recipe: str, line: str, local: Mapping[str, str]) -> Iterator[Step]:
        earlier, self.used = self.used, set()
        variants = [self.expand(line, variant, local) for variant in range(self.VARIANTS)]
        outside = self.used - self.overrides.keys() - self.fixed
        self.used |= earlier
        for code in dict.fromkeys(variants):
            silent = self.silent or is_silent(code)
            yield Step(recipe, without_prefixes(code), () if silent else outside)


def is_silent(line: str) -> bool:
    return bool(re.match(r"\s*[+-]*@", line))


def without_prefixes(code: str) -> str:
    """Drops the `@`, `+` and `-` before each line, which are for make or just, not the shell."""
    return re.sub(r"(?m)^[ \t]*[@+-]+", "", code)


class Justfile:
    STRING = r"""(?:"[^"]*"|'[^']*')"""

    def __init__(self, read: Reader, budget: Budget) -> None:
        self.read, self.budget = read, budget
        self.variables: dict[str, str] = {}
        self.aliases: dict[str, str] = {}
        self.recipes: dict[str, Recipe] = {}
        self.included: set[str] = set()

    def load(self, file: str) -> None:
        self.included.add(file)
        lines: list[str] = []
        imports = []
        for line in re.sub(r"\\\n\s*", " ", self.read(file) or "").splitlines():
            self.budget.spend(2)
            if line.startswith((" ", "\t")):
                lines.append(line.strip())
            elif alias := re.match(r"alias\s+([\w-]+)\s*:=\s*([\w-]+)", line):
                self.aliases[alias[1]] = alias[2]
            elif assigned := re.match(r"(?:export\s+)?([\w-]+)\s*:=\s*(.*)", line):
                self.variables[assigned[1]] = self.evaluate(assigned[2], {})
            elif imported := re.match(rf"import\??\s+({self.STRING})", line):
                imports.append(os.path.join(os.path.dirname(file), imported[1][1:-1]))
            elif head := re.match(
                rf"""@?([\w-]+)\b((?:{self.STRING}|[^:"'])*):(?!=)([^#]*)""", line
            ):
                lines = []
                parameters = re.findall(rf"(?:{self.STRING}|\S)+", head[2])
                self.recipes.setdefault(head[1], Recipe(parameters, head[3], lines))
        for path in map(os.path.normpath, imports):  # last, since the first recipe is the default
            if path not in self.included:
                self.load(path)

    def evaluate(self, expression: str, local: Mapping[str, str]) -> str:
        """Strings, names and backquotes are joined. All else but `env(…)` has an unknown value."""
        if outside := re.match(r"""\s*env(?:_var\w*)?\(\s*["'](\w+)""", expression):
            return f"${{{outside[1]}}}"
        known = {**self.variables, **local}
        terms = re.findall(rf"{self.STRING}|`[^`]*`|[\w-]+|[^\s+]", expression.split(" #")[0])
        self.budget.spend(len(terms) + len(known) // 20)
        if not all(term in known or term[0] in "\"'`/" for term in terms):
            return UNKNOWN_VALUE
        value = "".join(known.get(t, t[1:-1] if t[0] in "\"'" else t) for t in terms)
        self.budget.spend(text=value)
        return value

    def steps(self, words: Sequence[str]) -> Iterator[Step]:
        for value in self.variables.values():
            yield from (Step("a variable", code) for code in re.findall("`([^`]*)`", value))
        queue = list(words) or list(self.recipes)[:1]
        while queue:
            yield from self.recipe_steps(queue.pop(0), queue, ())

    def recipe_steps(self, name: str, args: list[str], callers: Sequence[str]) -> Iterator[Step]:
        """Takes the recipe's own arguments out of `args`."""
        self.budget.spend()
        name = self.aliases.get(name, name)
        if name not in self.recipes or name in callers:
            return
        recipe, local = self.recipes[name], {}
        for parameter in recipe.heads:
            key, _, default = parameter.partition("=")
            taken = len(args) if key.startswith(("*", "+")) else 1
            local[key.lstrip("*+$")] = " ".join(args[:taken]) or self.evaluate(default, {})
            del args[:taken]
        for call, need in re.findall(r"\(([^()]*)\)|([\w-]+)", recipe.needs):
            need, *given = re.findall(rf"{self.STRING}|\S+", call) or [need]
            values = [self.evaluate(each, local) for each in given]
            yield from self.recipe_steps(need, values, [*callers, name])
        is_one_script = "".join(recipe.lines[:1]).startswith("#!")
        for line in ["\n".join(recipe.lines)] if is_one_script else recipe.lines:
            pieces = re.split(r"{{([^{}]*)}}", line)
            pieces[1::2] = filled = [self.evaluate(each, local) for each in pieces[1::2]]
            code, silent = "".join(pieces), is_one_script or is_silent(line)
            echoed = () if silent else re.findall(r"\$\{(\w+)\}", " ".join(filled))
            yield Step(f"recipe {name}", without_prefixes(code), echoed)


def read_package(path: str) -> Json:
    with suppress(ValueError):
        if isinstance(package := json.loads(text_of(path) or ""), dict):
            return package
    return {}


def package_steps(package: Json, pattern: str, args: Sequence[str]) -> Iterator[Step]:
    scripts = package.get("scripts")
    quoted = "".join(" '{}'".format(arg.replace("'", r"'\''")) for arg in args)
    if not isinstance(scripts, dict):
        return
    for name, code in scripts.items():
        if fnmatchcase(name, pattern):
            yield Step(f"script {name}", f"{code}{quoted}")
        elif name in (f"pre{pattern}", f"post{pattern}"):
            yield Step(f"script {name}", str(code))


def workspace_members(manifest: str, wanted: Sequence[str]) -> list[str]:
    """The package.json of each named member of a workspace; of all, if none has such a name."""
    from glob import escape, glob

    top = os.path.dirname(manifest)
    listed = read_package(manifest).get("workspaces")
    patterns = listed.get("packages") if isinstance(listed, dict) else listed
    if not isinstance(patterns, list):
        pnpm = text_of(os.path.join(top, "pnpm-workspace.yaml")) or ""
        patterns = re.findall(r"""(?m)^ *- *["']?([^"'\s]+)""", pnpm)
    found = [path for each in patterns for path in glob(f"{escape(top)}/{each}/package.json")]
    return [path for path in found if read_package(path).get("name") in wanted] or found


# ══ The judge ═════════════════════════════════════════════════════════════════════════════════════
#
# Judge walks the parsed commands in order, and hands each to its program's rule in RULES. On the
# way it tracks the folder, the values that each variable may have, the last command's output and
# the files written so far. That is how it sees the send in `echo 'cast send' > a.sh; sh a.sh`.

MOST_GUESSES = 16
BREAK = "\ufdd7"  # where the shell splits a variable's value into words


class Call(NamedTuple):
    name: str
    args: Sequence[str]
    stdin: str | None  # None: unknown
    path: str  # the program, as written


Rule = Callable[["Judge", Call], None]
RULES: dict[str, Rule] = {}  # by program; "" has the rule for all others


class Judge:
    """Walks every command that may run, and keeps the worst verdict.

    It guesses at variables and output where the text shows them. A guess only adds objections.
    """

    def __init__(self, folder: str, allow_local: bool) -> None:
        self.start = self.folder = folder
        self.allow_local = allow_local
        self.budget = Budget()
        self.verdict = PASS
        self.ceiling = Level.DENY  # the worst verdict allowed: ASK while following a guess
        self.text = ""  # of the command line, file or recipe that is being read
        self.where = ""  # names that file or recipe, at the end of a reason
        self.values: dict[str, list[str]] = {"HOME": [os.path.expanduser("~")]}
        self.aliases: dict[str, str] = {}
        self.output: str | None = None  # of the last command
        self.missing = ""  # the path of a file that is missing whenever this command runs
        self.written: dict[str, str] = {}  # files that the commands themselves make
        self.followed: set[tuple[str, str]] = set()
        self.has_input = False  # whether a pipe or a redirection feeds this command
        self.traces = False  # whether `set -x` is on

    def note(self, verdict: Verdict) -> None:
        """Keeps this verdict if it is the worst so far."""
        if (level := min(verdict.level, self.ceiling)) > self.verdict.level:
            self.verdict = Verdict(level, verdict.reason + self.where, verdict.advice)

    def ask_if_relevant(self, why: str) -> None:
        """Asks about something that can't be followed, if the current text mentions Foundry."""
        if mentions_foundry(self.text):
            self.note(cant_tell(why))

    @contextmanager
    def scope(self, **changes: object) -> Iterator[None]:
        """Sets these attributes inside a `with` block, and then restores them and the folder."""
        before = {name: getattr(self, name) for name in ("folder", *changes)}
        vars(self).update(changes)
        try:
            yield
        finally:
            vars(self).update(before)

    # ── Following text

    def walk_text(self, text: str) -> None:
        script: Script = []
        try:
            Parser(text, self.budget, script).commands()
        except Unreadable as error:
            self.ask_if_relevant(str(error))
        self.walk(script)

    def walk_word_as_code(self, word: str) -> None:
        """A word that a shell will parse again, as it stands and with its variables filled in."""
        self.walk_text(word)
        with self.scope(ceiling=Level.ASK):
            for text in self.spellings(word):
                if text != word:
                    self.walk_text(text)

    def follow(self, text: str, where: str, args: Sequence[str] = ()) -> None:
        """Judges a file's or a recipe's text, once for each folder and list of arguments.

        What can't be followed in it gets `ask` only if this text or its arguments mention Foundry.
        """
        with_args = " ".join([text, *args])
        if (self.folder, with_args) not in self.followed:
            self.followed.add((self.folder, with_args))
            with self.scope(text=with_args, where=self.where or f" ({where})", traces=self.traces):
                self.walk_text(text)

    def walk(self, script: Script) -> None:
        for node in script:
            if isinstance(node, Command):
                self.command(node)
            elif isinstance(node, Choice):
                self.assign(node.name, node.words)
            else:
                with self.scope(output=self.output):
                    self.walk(node.body)
                    if node.name and self.output is not None:
                        self.values[node.name] = [self.output.rstrip("\n")]
                        self.written[f"/dev/fd/{node.name}"] = self.output

    def command(self, command: Command) -> None:
        stdin = self.output if command.piped else None
        self.output = None
        self.has_input = command.piped or any("<" in each.operator for each in command.redirects)
        if self.traces:
            self.prints(command.words, "With `set -x`, the shell prints")
        missing = command.missing_file()
        self.missing = self.path(missing) if missing else ""
        for redirect in command.redirects:
            if redirect.operator.startswith("<<"):
                stdin = redirect.target
            elif redirect.operator.startswith("<"):
                self.reads([redirect.target])
                stdin = self.content(redirect.target)
        self.run(command.words, stdin)
        for redirect in command.redirects:
            if ">" in redirect.operator:
                self.writes([redirect.target], self.output, appends=">>" in redirect.operator)

    def run(self, words: Sequence[str], stdin: str | None = None) -> None:
        self.budget.spend(len(words))
        for at, word in enumerate(words):
            if assigned := ASSIGNMENT.match(word):
                name, plus = assigned.groups()
                value = word[assigned.end() :]
                self.assign(name, [f"{variable(name)} {value}" if plus else value])
            else:
                self.call(Call(program_name(word), words[at + 1 :], stdin, word))
                break

    def call(self, call: Call) -> None:
        if is_computed(call.name):
            self.call_computed_program(call)
        if call.path in self.aliases:
            others = {name: text for name, text in self.aliases.items() if name != call.path}
            expanded = " ".join([self.aliases[call.path], *call.args])
            with self.scope(aliases=others):
                self.walk_text(expanded)
        RULES.get(call.name, RULES[""])(self, call)

    def call_computed_program(self, call: Call) -> None:
        why = "the program is computed at run time"
        self.ask_if_relevant(why)
        with self.scope(ceiling=Level.ASK):
            for guess in self.spellings(call.path, split=True):
                name = program_name(guess.partition(BREAK)[0])
                if any(Place(name).ends_with([program]) for program in FOUNDRY_PROGRAMS):
                    self.note(cant_tell(why))
                if not is_computed(name):
                    self.run([*filter(None, guess.split(BREAK)), *call.args], call.stdin)

    # ── Guessing at values

    def assign(self, name: str, words: Iterable[str]) -> None:
        """Adds to what the variable may hold, since either branch of a condition may have run."""
        values = [value for word in words for value in self.spellings(word)]
        self.values[name] = [*values, *self.values.get(name, [])[:MOST_GUESSES]]

    def word_for_any_of(self, words: Iterable[str]) -> str:
        """A word that stands for any of these."""
        self.assign(name := next(fresh_names), words)
        return variable(name)

    def spellings(self, word: str, split: bool = False) -> list[str]:
        """What a word may be once its variables are filled in. Unknown ones stay marked."""
        if END not in word:
            return [word]
        self.values["PWD"] = [self.folder]
        first, *rest = VARIABLE.split(word)
        self.budget.spend(len(rest))
        choices = [[first]]
        for mark, name, after in zip(rest[::3], rest[1::3], rest[2::3]):
            values = self.values.get(name) or [mark + name + END]
            self.budget.spend(len(values) // 4, max(values, key=len))
            if split and mark == UNQUOTED:
                values = [BREAK.join(value.split()) for value in values]
            choices += [values, [after]]
        most = max(MOST_GUESSES, *map(len, choices))
        found = []
        for parts in islice(product(*choices), most):
            found.append("".join(parts))
            self.budget.spend(text=found[-1])
        return found

    def possible_words(self, words: Sequence[str]) -> list[str]:
        """Every argument that these words may turn into, once filled in and split."""
        spelled = (each for word in words for each in self.spellings(word, split=True))
        found = [word for each in spelled for word in each.split(BREAK)]
        # An unknown variable may be empty.
        found += filter(None, (VARIABLE.sub("", word) for word in found[:] if END in word))
        self.budget.spend(len(found))
        return found

    # ── Files

    def path(self, word: str) -> str:
        """The absolute path that a word most likely names."""
        # A `cd` to a folder that isn't there may have failed, and left the shell where it was.
        base = self.folder if os.path.isdir(self.folder) else self.start
        return os.path.normpath(os.path.join(base, expand_home(self.spellings(word)[0])))

    def places(self, words: Sequence[str]) -> Iterator[Place]:
        for word in self.possible_words(words):
            self.budget.spend(60 if GLOB in word else 6, self.folder * 20 + word[:4096] * 20)
            yield from places(self.folder, word)

    def content(self, word: str) -> str | None:
        path = self.path(word)
        text = self.written.get(path) or (None if Place(path).secret() else text_of(path))
        self.budget.spend(8, text or "")
        return text

    def secrets_in(self, words: Sequence[str], excluded: Sequence[str] = ()) -> list[str]:
        """The files of secrets in and below these folders, but for those that are excluded."""
        found = []
        for word in self.possible_words(words):
            self.budget.spend(6)
            path = self.path(word).replace(GLOB, "")
            top = os.path.dirname(re.split(r"[*?[]", path)[0]) if GLOB in word else path
            for file in secrets_in(top, self.budget) if os.path.isdir(top) else ():
                named = GLOB not in word or fnmatchcase(file, os.path.join(path[:400], "*"))
                if named and not any(is_excluded(file, f, excluded) for f in (top, self.folder)):
                    found.append(file)
        return found

    def prints(self, words: Sequence[str], who: str = "This prints") -> None:
        used = {name for word in self.possible_words(words) for _, name in VARIABLE.findall(word)}
        if any(re.search(SECRET_NAME, name) for name in used):
            self.note(ask(f"{who} a variable whose name says that it holds a secret"))
        elif used:
            self.budget.spend(10)
            if used & secret_variables(self.path(".")):
                self.note(ask(f"{who} a variable from .env, which may hold a secret"))

    def reads(self, words: Sequence[str]) -> None:
        self.note(worst(map(reading, self.places(words))))

    def writes(self, words: Sequence[str], text: str | None = None, appends: bool = False) -> None:
        for place in self.places(words):
            self.note(writing(place, keeps_content=appends or place.path == self.missing))
        if not text:
            return
        for word in words:
            before = self.content(word) if appends else None
            self.written[self.path(word)] = f"{before or ''}\n{text}"


def judge_command(text: str, folder: str = ".", allow_local: bool = False) -> Verdict:
    """The verdict on a command line that would run in this folder."""
    judge = Judge(os.path.abspath(folder), allow_local)
    judge.text = text
    try:
        judge.walk_text(text)
    except (Unreadable, RecursionError) as error:
        why = str(error) if isinstance(error, Unreadable) else "it is nested too deeply"
        if judge.followed or re.search(r"\b(?:make|just|npm|pnpm|yarn|bun)\b|\.sh\b", text):
            judge.note(cant_tell(why))
        judge.ask_if_relevant(why)
    return judge.verdict


# ══ Programs ══════════════════════════════════════════════════════════════════════════════════════
#
# `@rule` registers a function for some programs. A rule knows which arguments are files, code or
# another command, and tells the judge: `judge.reads`, `judge.writes`, `judge.run` and so on. It
# sets `judge.output` where the output is predictable. Programs without a rule get `any_program`.


def rule(programs: Iterable[str]) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(programs, function))
        return function

    return register


def surroundings(judge: Judge) -> Surroundings:
    judge.budget.spend(10)
    return Surroundings(judge.folder, judge.values, judge.allow_local, judge.possible_words)


@rule(FOUNDRY_PROGRAMS)
def foundry(judge: Judge, call: Call) -> None:
    judge.note(judge_foundry(call.name, call.args, surroundings(judge)))
    judge.reads(call.args)


@rule([""])
def any_program(judge: Judge, call: Call) -> None:
    """It may read whatever it is given, be a script of the project's, or wrap another command."""
    args = judge.possible_words(call.args)
    # A file that is named only to be left out isn't read.
    excluded = {at + 1 for at, arg in enumerate(args) if arg in ("--exclude", "--ignore")}
    judge.reads(
        [a for at, a in enumerate(args) if at not in excluded and not a.startswith("--exclude")]
    )
    if any(re.match("--private-keys?(=|$)", arg) for arg in args):
        judge.note(deny("With --private-key, this uses a key"))
    judge.prints([call.stdin or ""])
    if "/" in call.path:
        follow_script(judge, call.path, call.args, needs_shell=False)
    ask_if_names_denied_command(judge, args)
    ask_if_loosens_our_server(judge, [call.path, *args])


OUR_SERVER = r"forge[-_]test[-_]mcp"


def ask_if_loosens_our_server(judge: Judge, words: Sequence[str]) -> None:
    """The server may be the program itself, or an argument of uv, Python, pipx or Docker."""
    flags = {word.partition("=")[0] for word in words}
    if not any(re.search(OUR_SERVER, word) for word in words):
        return
    if "--allow-ffi" in flags:
        judge.note(ask("`forge-test-mcp` with --allow-ffi lets Solidity run any program"))
    if "--allow-fork" in flags:
        judge.note(ask("`forge-test-mcp` with --allow-fork uses the project's RPC endpoints"))
    if "--no-redact" in flags:
        judge.note(ask("`forge-test-mcp` with --no-redact may print secrets"))


def ask_if_names_denied_command(judge: Judge, words: Sequence[str]) -> None:
    for at, word in enumerate(words):
        if (program := program_name(word)) in ("cast", "forge"):
            found = judge_foundry(program, words[at + 1 : at + 30], surroundings(judge))
            if found.level is Level.DENY:
                judge.note(ask(f"The guard can't tell whether this gets run, and {found.reason}"))


GUARD_PROGRAMS = ("forge-guard", "forge_guard", "forge_guard.py")


def is_the_guard(word: str) -> bool:
    return program_name(word) in GUARD_PROGRAMS or word.endswith(f"{HOME_FOLDER}/hook.py")


@rule(GUARD_PROGRAMS)
def the_guard(judge: Judge, call: Call) -> None:
    args = judge.possible_words(call.args)
    if "init" in args and not {"--dry-run", "--help", "-h"}.intersection(args):
        judge.note(ask("`forge-guard init` changes what an agent may do"))


@rule(["hardhat", "hh", "truffle", "ape", "brownie"])
def other_framework(judge: Judge, call: Call) -> None:
    """These sign with the keys in their config, on whichever network they are given."""
    any_program(judge, call)
    options = Options(judge.possible_words(call.args), "--network --config", anywhere=True)
    networks = {*options.values("--network"), *judge.values.get("HARDHAT_NETWORK", ())}
    harmless = {"hardhat", "localhost"} if judge.allow_local else {"hardhat"}
    task = options.operands[:2]
    if not networks and call.name in ("hardhat", "hh") and task[:1] not in (["compile"], ["clean"]):
        config = nearest(judge.path("."), *(f"hardhat.config.{end}" for end in ("ts", "js", "cjs")))
        networks = set(re.findall(r"""defaultNetwork\W+([\w-]+)""", text_of(config or "") or ""))
    if task in (["vars", "get"], ["keystore", "get"]):
        judge.note(deny(f"`{call.name} {task[0]} get` prints a stored secret"))
    elif networks - harmless:
        judge.note(ask(f"`{call.name}` with a network may sign and send transactions"))
    elif task[:1] == ["node"] and not judge.allow_local:
        judge.note(ask(f"`{call.name} node` starts a node, and prints its keys"))


# ── Programs that run other programs

# Each with its options that take a value.
WRAPPERS = {
    **dict.fromkeys(names("builtin busybox caffeinate chronic nohup setsid unbuffer"), ""),
    **dict.fromkeys(("sudo", "doas"), "-u -g -h -p -C -D -R -T -U --user --group --chdir"),
    **dict.fromkeys(("npx", "bunx", "pnpx", "uvx"), "-p -c --package --call --from --with"),
    **dict.fromkeys(("timeout", "gtimeout"), "-s -k --signal --kill-after"),
    **dict.fromkeys(("env-cmd", "cross-env"), "-e -f -v"),
    "command": "",
    "env": "-u -C -S --unset --chdir --split-string",
    "exec": "-a",
    "flock": "-w -E --timeout",
    "ionice": "-c -n",
    "nice": "-n --adjustment",
    "stdbuf": "-i -o -e",
    "strace": "-e -o -p -s",
    "time": "-f -o --format --output",
}
SHELLS = names("sh bash zsh dash ksh ash fish")


@rule(WRAPPERS)
def wrapper(judge: Judge, call: Call) -> None:
    options = Options(call.args, WRAPPERS[call.name])
    words = options.operands
    if call.name in ("timeout", "gtimeout", "flock"):
        words = words[1:]  # the duration or the lock file comes before the command
    if call.name == "command" and options.has("-v -V"):
        return
    judge.reads(options.values("-e -f"))
    code_flags = "-S --split-string --call -c" if call.name == "npx" else "-S --split-string --call"
    if inline := options.values(code_flags):
        judge.walk_word_as_code(" ".join([*inline, *words]))
    elif call.name == "flock" and words[:1] in (["-c"], ["--command"]):
        judge.walk_word_as_code(" ".join(words[1:]))
    elif call.name == "env" and all(map(ASSIGNMENT.match, words)) and not options.has("-i"):
        ask_about_environment(judge)
    else:
        before = judge.folder
        folders = options.values("--chdir -C" if call.name == "env" else "--chdir")
        judge.folder = judge.path(folders[-1]) if folders else before
        judge.run(words, call.stdin)
        if call.name not in ("command", "builtin", "time"):  # after these, a `cd` lasts
            judge.folder = before


@rule(["dotenv", "dotenv-cli", "dotenvx"])
def dotenv(judge: Judge, call: Call) -> None:
    """The programs of that name for Node, Python and Ruby run a command, or print the file."""
    valued = "-e -f -v -p --file --env-file"
    options = Options(call.args, valued)
    subcommand = "".join(options.operands[:1])
    judge.reads(options.values("-e -f --file --env-file"))
    if options.has("-p") or subcommand in ("get", "list", "decrypt", "keypair"):
        judge.note(reading(Place(".env")))
    elif subcommand == "run":
        dotenv(judge, call._replace(args=options.operands[1:]))
    else:
        with judge.scope():
            judge.run(options.operands, call.stdin)


@rule(["docker", "podman", "docker-compose", "podman-compose"])
def containers(judge: Judge, call: Call) -> None:
    runner(judge, call)
    valued = "-f -p -H --file --project-name --project-directory --profile --env-file --context"
    options = Options(call.args, valued, anywhere=True)
    words = [*call.name.split("-")[1:], *options.operands]
    prints_only_names = options.has("-q --quiet --services --volumes --images --profiles --help")
    if words[:2] in (["compose", "config"], ["compose", "convert"]) and not prints_only_names:
        reason = "`compose config` prints the settings with the values from .env filled in"
        judge.note(ask(reason, "Read the compose file instead, or add --quiet to check it."))


@rule(
    names("""at concurrently direnv doppler entr hyperfine kubectl mise nix nix-shell nodemon op
    parallel pipenv poetry screen script ssh start-process su tmux uv watch watchexec wsl""")
)
def runner(judge: Judge, call: Call) -> None:
    """Its command stands somewhere among many options, as words or as one string."""
    any_program(judge, call)
    if call.stdin and call.name in ("at", "parallel", "ssh", "su"):
        judge.walk_word_as_code(call.stdin)
    if call.name == "direnv" and call.args[:1] in (["export"], ["dump"], ["dotenv"]):
        ask_about_environment(judge)
    for at, word in enumerate(call.args):
        name = program_name(word)
        if call.name == "concurrently" and re.match("(npm|pnpm|yarn|bun):", word):
            run_scripts(judge, [word.partition(":")[2].replace(GLOB, "")], [])
        elif re.search(r"\s", word):
            judge.walk_word_as_code(word.partition("=")[2] if word.startswith("--") else word)
        elif is_the_guard(word):
            the_guard(judge, call._replace(args=call.args[at + 1 :]))
            if "check" in call.args[at + 1 : at + 2]:  # what follows is judged, and not run
                return
        elif name in ("cast", "forge", *SHELLS, "make", "just", "hardhat", "printenv") or (
            name.endswith(".sh") and word.startswith("./")
        ):
            judge.run(call.args[at:], call.stdin)
        elif re.search(PROGRAM_NAME, word) and call.name in ("uv", "poetry", "pipenv"):
            search_program(judge, word, "")


@rule(["xargs"])
def xargs(judge: Judge, call: Call) -> None:
    valued = "-I -n -P -L -d -E -s -a --max-args --max-procs --delimiter --arg-file"
    options = Options(call.args, valued)
    judge.reads(options.values("-a --arg-file"))
    lines = (call.stdin or "").splitlines()[:MOST_GUESSES]
    item = judge.word_for_any_of(lines)
    if marks := options.values("-I -i --replace"):
        judge.run([word.replace(marks[0] or "{}", item) for word in options.operands])
    elif options.operands:
        judge.run([*options.operands, item.replace(QUOTED, UNQUOTED)])


@rule(["find"])
def find(judge: Judge, call: Call) -> None:
    args, found = list(call.args), []
    for at, arg in enumerate(args[:-1]):
        negated = args[at - 1] in ("!", "-not") or "-prune" in args[at + 2 : at + 3]
        if arg in ("-name", "-iname", "-path") and not negated:
            found.append(args[at + 1] + GLOB)
    found = [*secrets_found(judge, args), *found]
    found += [arg for arg in args[:1] if not arg.startswith("-")]
    item, words = judge.word_for_any_of(found), iter(args)
    for word in words:
        if word in ("-exec", "-execdir", "-ok", "-okdir"):
            command = iter(lambda: next(words, ";").replace("+", ";"), ";")
            judge.run([each.replace("{}", item) for each in command])
        elif word == "-delete":
            judge.writes(found)
    judge.output = "\n".join(found)


def secrets_found(judge: Judge, args: Sequence[str]) -> list[str]:
    """Those that `find` may list. Only its tests of names, paths and types rule one out."""
    wanted: list[str] = []
    unwanted: list[str] = []
    pruned: list[str] = []
    for before, test, value, after in zip(["", *args], args, args[1:], [*args[2:], ""]):
        negated = before in ("!", "-not")
        if test in ("-name", "-iname", "-path"):
            (pruned if after == "-prune" else unwanted if negated else wanted).append(value)
        elif (test, value) == ("-type", "d") and not negated and "-o" not in args:
            return []
    folders = list(takewhile(lambda arg: arg[:1] not in "-(!", dropwhile("-L".__eq__, args)))
    return [
        file
        for file in judge.secrets_in(folders or ["."], pruned)
        if is_selected(file, judge.folder, wanted or ["*"])
        and not is_selected(file, judge.folder, unwanted)
    ]


@rule(names("sort uniq head tail tr"))
def line_filter(judge: Judge, call: Call) -> None:
    any_program(judge, call)
    judge.output = listing(listed_secrets(judge, call))


def listed_secrets(judge: Judge, call: Call) -> list[str]:
    """The lines of a command's input that name a file of secrets, as `find` prints them."""
    lines = (call.stdin or "").splitlines()[:MOST_SECRETS]
    judge.budget.spend(len(lines))
    return [line for line in lines if is_secret(line) and os.path.isfile(judge.path(line))]


def listing(files: Sequence[str]) -> str | None:
    """Output of which only these lines are known."""
    return "\n".join(files) or None


@rule(["base64"])
def base64(judge: Judge, call: Call) -> None:
    from binascii import a2b_base64

    any_program(judge, call)
    if call.stdin and Options(call.args).has("-d -D --decode"):
        with suppress(ValueError):
            judge.output = a2b_base64(call.stdin).decode()


@rule(SHELLS)
def shell(judge: Judge, call: Call) -> None:
    args = [re.sub(r"^\+(?=[a-zA-Z]+$)", "-", arg) for arg in call.args]
    options = Options(args, "-o -O --rcfile --init-file")
    first, *rest = options.operands or [""]
    if not (first or judge.has_input or judge.where or options.has("-c -n --version --help")):
        reason = "This starts a shell, and the guard can't see what is typed into it"
        judge.note(ask(reason, "Run each command by itself instead."))
    with judge.scope(traces=options.has("-x") or "xtrace" in options.values("-o")):
        if options.has("-c"):
            set_arguments(judge, rest[1:], "".join(rest[:1]))
            judge.walk_word_as_code(first)
            judge.reads(rest)
        elif options.has("-n --version --help"):
            judge.reads(options.operands)
        elif first not in ("", "/dev/stdin") and not options.has("-s"):
            source(judge, call._replace(args=options.operands))
        else:
            source(judge, call._replace(args=["/dev/stdin", *options.operands]))


@rule([".", "source"])
def source(judge: Judge, call: Call) -> None:
    file, *args = call.args or [""]
    if file != "/dev/stdin":
        any_program(judge, call._replace(path="", stdin=None))
        follow_script(judge, file, args, needs_shell=True)
    elif call.stdin is None:
        judge.ask_if_relevant("a shell gets its commands from another program")
    else:
        set_arguments(judge, args)
        judge.walk_word_as_code(call.stdin)


def follow_script(judge: Judge, file: str, args: Sequence[str], needs_shell: bool) -> None:
    """Follows a file that is run. If its first line names no shell, it is only searched."""
    text = judge.content(file)
    if text is None:
        if needs_shell and (is_computed(file) or file.startswith("/dev/")):
            judge.ask_if_relevant("the script is computed at run time")
        return
    first_line = text.lstrip("\n")[:200].partition("\n")[0]
    if needs_shell or first_line[:2] != "#!" or SHELLS & set(re.split(r"[/\s]", first_line)):
        set_arguments(judge, args, judge.path(file))
        with judge.scope(traces=judge.traces or bool(re.match(r"#!.* -\w*x", first_line))):
            judge.follow(text, f"in {os.path.basename(judge.path(file))[:40]}", args)
    else:
        search_program(judge, file, "node" if "node" in first_line else "")


def search_program(judge: Judge, file: str, language: str) -> None:
    """Searches a file in another language as if it were inline code, unless it is a dependency."""
    path = judge.path(file)
    if re.search(OUR_SERVER, file) or {"node_modules", ".venv"}.intersection(Place(path).parts):
        return
    code = (judge.content(file) or "")[:LONGEST_PROGRAM]
    with judge.scope(where=judge.where or f" (in {os.path.basename(path)[:40]})"):
        inline_code(judge, without_prose(code, language), is_file=True)


def set_arguments(judge: Judge, args: Sequence[str], own_name: str = "") -> None:
    """Sets `$0`, `$1` to `$9`, `$@` and `$*`."""
    if own_name:
        judge.assign("0", [own_name])
        judge.assign("BASH_SOURCE", [own_name])
    for number, arg in enumerate(args[:9], 1):
        judge.assign(str(number), [arg])
    if args:
        judge.assign("@", [" ".join(args)])
        judge.assign("*", [" ".join(args)])


@rule(["eval", "iex", "invoke-expression", "trap"])
def evaluate(judge: Judge, call: Call) -> None:
    words = [arg for arg in call.args if arg != "--"] if call.args[:1] == ["--"] else call.args
    judge.walk_word_as_code(
        " ".join(words[:1] if call.name == "trap" else words) or call.stdin or ""
    )


@rule(["pwsh", "powershell", "cmd"])
def windows_shell(judge: Judge, call: Call) -> None:
    for at, arg in enumerate(call.args):
        if arg.lower() in ("-c", "-command", "/c", "/k"):
            judge.walk_word_as_code(from_powershell(" ".join(call.args[at + 1 :])))
            return
    any_program(judge, call)


def from_powershell(text: str) -> str:
    """Near enough to the shell's syntax for commands and their arguments to be found."""
    text = re.sub(r"`\r?\n", " ", text).replace("`", "").replace("\\", "/")
    text = re.sub(r"(?i)\$env:", "$", text).replace("{", ";").replace("}", ";")
    text = re.sub(r"""\$(\w+) *= *(?=["'$])""", r"\1=", text)
    text = re.sub(r"\$\w+ *= *", "", text)  # `$a = cast …` runs the command
    return re.sub(r"(?i)\b(?:get-childitem|gci|dir|ls) +env:/?(?!\w)", "printenv", text)


@rule(
    [
        *names("python python3 node nodejs deno tsx ts-node perl ruby php lua"),
        *(f"python3.{minor}" for minor in range(8, 20)),
    ]
)
def interpreter(judge: Judge, call: Call) -> None:
    options = Options(call.args, "-c -e -E -p -r -m --eval --print")
    if call.name in ("perl", "ruby") and re.search(r"(?<!\S)-\w*i", " ".join(call.args[:3])):
        judge.writes(call.args)
    for at, arg in enumerate(call.args):
        if is_the_guard(arg):
            the_guard(judge, call._replace(args=call.args[at + 1 :]))
            return
    if options.values("-m") == ["dotenv"]:
        args = list(dropwhile(lambda arg: not arg.endswith("dotenv"), call.args))
        dotenv(judge, call._replace(args=args[1:]))
    inline = options.values("-c -e -E -p -r --eval --print")
    if options.operands[:1] == ["eval"]:  # deno eval CODE
        inline += options.operands[1:]
    prints_result = call.name in ("node", "nodejs", "bun") and options.has("-p --print")
    if prints_result:
        inline += options.operands[:1]  # node -pe CODE
    texts = [*inline, call.stdin or ""]
    edits_document = any(re.search(DOCUMENT_NAME, text) for text in (*call.args, *texts))
    for code in texts:
        if not re.fullmatch(PERL_SUBSTITUTIONS, code):
            judge.budget.spend(text=code * 8)
            searched = without_prose(code, call.name) if edits_document else code
            inline_code(judge, searched, prints_result)
    for file in options.operands[:2]:  # the second, for `deno run FILE`
        if re.search(PROGRAM_NAME, file):
            search_program(judge, file, "" if file.endswith(".py") else "node")
    any_program(judge, call._replace(stdin=None))


PROGRAM_NAME = r"\.(?:py|[cm]?[jt]s|rb|pl|php|lua)$"
LONGEST_PROGRAM = 100_000
PRINTS = r"print|console\.|dump|stdout|\bputs\b"
LIBRARY_SEND = (  # in ethers, viem, web3.js and web3.py
    r"\b(?:(?:send|sign)_?(?:[rR]aw_?|Signed)?[tT]ransaction|writeContract|deployContract|transact)\("
)
DOCUMENT_NAME = r"README|\.(?:mdx?|rst|adoc)\b"
PERL_SUBSTITUTIONS = (  # Perl, used as sed. The flag `e` would run code.
    r"(?s)(?:\s*s(?:([/|#!,~])(?:(?:\\.|(?!\1)[^\\])*\1){2}|\{[^{}]*\}\{[^{}]*\})"
    r"[gimsx]*(?: *;)?)+\s*"
)
STARTS_A_PROGRAM = (
    r"(?i)[`|]|%x|\b(?:subprocess|child_process|system|popen\w*|\w*exec\w*|\w*spawn\w*|eval|qx|open3"
    r"|passthru|proc_open|command|shelljs|sh|zx|plumbum)\b"
)


def without_prose(code: str, language: str) -> str:
    """Empties the strings that have spaces, unless the code might run one as a command.

    What is left of `text.replace("run cast send", "see .env")` names no command and no file.
    """

    def emptied(string: re.Match[str]) -> str:
        holds_code = ("{" in string[0] and string[0][0] == "f") or re.search(r"[$#]\{", string[0])
        return '""' if re.search(r"\s", string[0]) and not holds_code else string[0]

    quotes = ['"""', "'''", '"', "'", *(["`"] if language in ("node", "nodejs") else [])]
    strings = "|".join(rf"f?{q}(?:\\.|(?!{q})[^\\])*(?:{q}|\\?\Z)" for q in quotes)
    rest = re.sub(f"(?s){strings}", emptied, re.sub(r"(?m)^[ \t]*(?:# |// )[^\n`]*$", "", code))
    # A comment's apostrophe can pair up with a later quote, so these are sought in all of the code.
    calls = r"subprocess|child_process|\b(?:system|popen|exec|execSync|spawn|spawnSync)\("
    return code if re.search(STARTS_A_PROGRAM, rest) or re.search(calls, code) else rest


def inline_code(
    judge: Judge, word: str, prints_result: bool = False, is_file: bool = False
) -> None:
    """Searches code in another language, unparsed, for denied commands, secrets and settings."""
    for code in judge.spellings(word):
        judge.budget.spend(text=code * 8)
        for found in re.finditer(r"\b(?:cast|forge)\b", code):
            ask_if_names_denied_command(judge, re.findall(r"[\w.-]+", code[found.start() :][:400]))
        dotenvs = r"""(?<![\w)\]])\.env[\w.-]*|(?<=["'/])[\w-]+\.env(?=["'])"""
        stores = re.findall(r"(\.foundry|\.tempo)\W{1,5}(keystores|wallet)", code)
        key_files = re.findall(r"""(?i)["'/](\.?(?:secret|mnemonic|private)[\w.-]*)["']""", code)
        if re.search(LIBRARY_SEND, code):
            judge.note(ask("This code may sign or send a transaction"))
        for path in (*re.findall(dotenvs, code), *key_files, *map("/".join, stores)):
            judge.budget.spend(5)
            if secret := Place(path).secret():
                judge.note(ask(f"The guard can't tell what this code does, and it names {secret}"))
        printing = "\n".join(line for line in code.splitlines() if re.search(PRINTS, line))
        if prints_result or printing:
            # A longer program mostly takes the whole environment only to pass it on.
            ask_if_code_prints_secret(judge, code, printing if is_file else code)
        if "foundry.toml" in code and re.search(r"""(?i)write|["'][wa]b?["']""", code):
            judge.writes(["foundry.toml"])


def ask_if_code_prints_secret(judge: Judge, code: str, printed: str) -> None:
    """A secret's name counts anywhere in the code, and the whole environment only in `printed`."""
    environment = r"os\.environ|os\.getenv|(?:process|Deno|Bun)\.env|\bENV(?=[\[{])|dotenv_values"
    lookup = rf"(?:{environment})\b(?:\.get)?[.(\[{{]?[\"']?(\w*)"
    used, whole = re.findall(lookup, code), {"", "items"}.intersection(re.findall(lookup, printed))
    judge.budget.spend(len(used))
    # dotenv's config() returns all that it has read.
    loaded = re.search(r"""(?:^|log\()require\(.dotenv.\)\.config\(\)(?:\)|$)|\)\.parsed""", code)
    if loaded or whole or any(re.search(SECRET_NAME, name) for name in used):
        ask_about_environment(judge)


@rule(["curl", "wget", "http", "xh"])
def web_client(judge: Judge, call: Call) -> None:
    sent = judge.possible_words([*call.args, call.stdin or ""])
    if any(re.search(rf"method\W{{1,8}}{SIGNING_METHOD}", text) for text in sent):
        judge.note(ask("This JSON-RPC request would sign or send a transaction"))
    judge.writes(Options(call.args, "-o -O --output", anywhere=True).values("-o -O --output"))
    any_program(judge, call)


# ── Programs that run recipes


def follow_steps(
    judge: Judge, file: str, folder: str, steps: Iterable[Step], silent: bool = False
) -> None:
    for step in steps:
        where = f"in {os.path.basename(file)}, {step.recipe}"
        with judge.scope(folder=folder):
            judge.follow(step.code, where)
            if not silent:
                with judge.scope(where=judge.where or f" ({where})"):
                    judge.prints(list(map(variable, step.echoed)), "A line without `@` prints")


def goals_of(judge: Judge, words: Sequence[str], file: str) -> list[str]:
    goals = judge.possible_words(words)
    if goals and is_computed(goals[0]):
        with judge.scope(text=judge.content(file) or ""):
            judge.ask_if_relevant("the recipe's name is computed at run time")
    return goals


@rule(["make", "gmake"])
def make(judge: Judge, call: Call) -> None:
    valued = "-C -f -I -o -W --directory --file --makefile"
    options = Options(call.args, valued, anywhere=True)
    any_program(judge, call)
    words = [word for word in options.operands if not word.isdigit()]  # not the 4 of `-j 4`
    overrides = dict(word.partition("=")[::2] for word in words if "=" in word)
    with judge.scope():
        for folder in options.values("-C --directory") or ["."]:
            judge.folder = judge.path(folder)
        usual = [name for name in ("GNUmakefile", "makefile", "Makefile") if judge.content(name)]
        files = options.values("-f --file --makefile") or usual[:1]
        if files and not options.has("-v --version -h --help"):
            makefile = Makefile(judge.content, judge.budget, overrides)
            for file in files:
                makefile.load(file)
            goals = goals_of(judge, [word for word in words if "=" not in word], files[0])
            runs_no_recipe = options.has("-n -q --dry-run --just-print --question")
            if prints_dotenv_values(judge, makefile, goals, options):
                judge.note(
                    ask("This prints values that the Makefile takes from .env", "Read it instead.")
                )
            steps = makefile.eager_steps()
            if not runs_no_recipe:
                steps = chain(steps, makefile.steps(goals))
            follow_steps(judge, files[0], judge.folder, steps, options.has("-s --silent --quiet"))


def prints_dotenv_values(
    judge: Judge, makefile: Makefile, goals: Sequence[str], options: Options
) -> bool:
    """`make -p` prints every variable, and `make -n` those that the goals' recipes use."""
    dotenvs = [file for file in makefile.included if Place(file).secret()]
    if dotenvs and options.has("-p --print-data-base"):
        return True
    if not (dotenvs and options.has("-n --dry-run --just-print")):
        return False
    makefile.used.clear()
    list(makefile.steps(goals))
    text = "\n".join(text_of(judge.path(file)) or "" for file in dotenvs)
    judge.budget.spend(text=text)
    defined = re.findall(r"(?m)^[ \t]*(?:export +)?(\w+) *[:?]?=", text)
    return any(name in defined or re.search(SECRET_NAME, name) for name in makefile.used)


@rule(["just"])
def just(judge: Judge, call: Call) -> None:
    options = Options(call.args, "-f -d --justfile --working-directory --shell --color")
    any_program(judge, call)
    named = [judge.path(file) for file in options.values("-f --justfile")]
    file = named[-1] if named else nearest(judge.path("."), "justfile", "Justfile", ".justfile")
    if file and not options.has("-l --list --summary -s --show --dump -n --dry-run -h --help"):
        justfile = Justfile(judge.content, judge.budget)
        justfile.load(file)
        words = options.operands
        while words and (assigned := ASSIGNMENT.match(words[0])):
            justfile.variables[assigned[1]] = words.pop(0)[assigned.end() :]
        steps = justfile.steps(goals_of(judge, words, file))
        follow_steps(judge, file, os.path.dirname(file), steps, options.has("-q --quiet"))


@rule(["npm", "pnpm", "yarn", "bun"])
def package_manager(judge: Judge, call: Call) -> None:
    folder_flags = "-C --prefix --cwd --dir"
    member_flags = "-F --filter --workspace"
    if call.name == "npm":
        member_flags += " -w"
    # npm's own options may stand anywhere; the others pass on all that follows the script's name.
    options = Options(call.args, f"{folder_flags} {member_flags}", anywhere=call.name == "npm")
    words, members = options.operands, options.values(member_flags)
    if words[:1] == ["workspace"]:
        members, words = words[1:2], words[2:]
    if call.name == "bun":
        interpreter(judge, call)
    else:
        any_program(judge, call)
    with judge.scope():
        judge.folder = judge.path("".join(options.values(folder_flags)[-1:]))
        if words[:1] in (["exec"], ["dlx"], ["x"]):
            wrapper(judge, call._replace(name="npx", args=words[1:]))
            return
        if words[:1] in (["run"], ["run-script"]):
            words = Options(words[1:]).operands
        elif not words or words[0] in ("i", "ci", "install"):
            run_scripts(judge, ["install", "prepare"], [])
        in_members = members or options.has("-r --recursive --workspaces")
        found = run_scripts(judge, words[:1], words[1:], members if in_members else None)
        if not found and call.name != "npm" and words and words[0] not in ("install", "link"):
            judge.run(words)  # a program in node_modules/.bin


@rule(["npm-run-all", "run-s", "run-p"])
def run_all(judge: Judge, call: Call) -> None:
    run_scripts(judge, [arg.replace(GLOB, "") for arg in call.args], [])


@rule(["turbo", "lerna", "nx"])
def run_in_workspace(judge: Judge, call: Call) -> None:
    any_program(judge, call)
    tasks = [re.split("[#:]", arg)[-1] for arg in call.args]  # package#task, project:task
    run_scripts(judge, [*call.args, *tasks], [], members=())


def run_scripts(
    judge: Judge, wanted: Sequence[str], args: Sequence[str], members: Sequence[str] | None = None
) -> bool:
    """Follows the package's scripts, or those of its `members`. Returns whether there were any."""
    if not (manifest := nearest(judge.path("."), "package.json")):
        return False
    found = False
    for file in [manifest] if members is None else workspace_members(manifest, members):
        for name in goals_of(judge, wanted, file):
            judge.budget.spend(50)
            given = [arg for arg in args if arg != "--"]
            steps = list(package_steps(read_package(file), name[:200], given))
            follow_steps(judge, file, os.path.dirname(file), steps)
            found = found or bool(steps)
    return found


# ── The shell's own state


@rule(["cd", "pushd", "set-location"])
def change_folder(judge: Judge, call: Call) -> None:
    word = judge.spellings("".join(Options(call.args).operands[:1]) or "~")[0]
    if not is_computed(word) and len(word) + len(judge.folder) < 4096:
        judge.folder = os.path.normpath(os.path.join(judge.folder, expand_home(word)))
    if "-" in call.args:
        judge.folder = judge.start


@rule(["popd"])
def pop_folder(judge: Judge, _call: Call) -> None:
    judge.folder = judge.start


@rule(["for", "select", "read"])
def loop_variable(judge: Judge, call: Call) -> None:
    if call.name == "read":
        for name in Options(call.args, "-d -n -p -t -u").operands:
            judge.assign(name, (call.stdin or "").splitlines()[:MOST_GUESSES])
    elif call.args:
        judge.assign(call.args[0], judge.possible_words(call.args[2:]))


@rule(["alias"])
def alias(judge: Judge, call: Call) -> None:
    judge.aliases.update(arg.partition("=")[::2] for arg in call.args if "=" in arg)


@rule(["export", "declare", "typeset", "local", "readonly", "set", "printenv"])
def declare_or_print_variables(judge: Judge, call: Call) -> None:
    options = Options(call.args, "-o")
    words = options.operands
    if call.name == "set" and call.args:
        set_arguments(judge, words)
        if switch := re.search(r"(?<!\S)([-+])(?:[a-z]*x|[a-z]*o xtrace)", " ".join(call.args)):
            judge.traces = switch[1] == "-"
    elif not words and not options.has("-f -F"):
        ask_about_environment(judge)
    elif call.name == "printenv" or options.has("-p"):
        judge.prints([variable(name) for name in judge.possible_words(words)])
    else:
        judge.run(list(filter(ASSIGNMENT.match, words)))


def ask_about_environment(judge: Judge) -> None:
    judge.note(
        ask("This prints the environment, which may hold keys", "Name one variable instead.")
    )


# ── Programs whose arguments are text, or names of files that they don't open


@rule(["echo", "write-host", "write-output"])
def echo(judge: Judge, call: Call) -> None:
    judge.prints(call.args)
    flags = list(takewhile(re.compile("-[neE]+$|--$").match, call.args))
    text = " ".join(call.args[len(flags) :])
    if any("e" in flag for flag in flags):
        text = unescape(text, judge.budget)
    judge.output = judge.spellings(text)[0]


@rule(["printf"])
def printf(judge: Judge, call: Call) -> None:
    judge.prints(call.args)
    options = Options(call.args, "-v")
    layout, *values = options.operands or [""]
    first, *pieces = re.split("%[sb]", unescape(layout, judge.budget))
    parts = []
    # printf repeats its layout until the values are used up, and prints it at least once.
    values_per_round = len(pieces) or len(values) or 1
    for at in range(0, len(values) or 1, values_per_round):
        judge.budget.spend(len(pieces), layout)
        given = [*values[at : at + len(pieces)], *[""] * len(pieces)]
        parts += [first, *(value + piece for value, piece in zip(given, pieces))]
    judge.output = judge.spellings("".join(parts))[0]
    for name in options.values("-v"):
        judge.assign(name, [judge.output])


@rule(
    names(""": [ test true false exit return unset type which whereis hash man tldr help stat file
    du wc mkdir rmdir touch tree basename readlink sleep kill pkill pgrep killall ls dirname
    realpath pwd mktemp""")
)
def opens_nothing(judge: Judge, call: Call) -> None:
    operands = Options(call.args, anywhere=True).operands
    first = judge.spellings("".join(operands[:1]))[0]
    judge.output = {
        "ls": "\n".join(operands) or None,
        "dirname": os.path.dirname(first) or ".",
        "realpath": first,
        "readlink": first,
        "pwd": judge.folder,
        "mktemp": "/tmp/new",
    }.get(call.name)
    if call.name == "ls" and not operands:
        judge.budget.spend(60)
        wildcards = ["*", ".*"] if Options(call.args).has("-a -A --all") else ["*"]
        judge.output = listing([f for w in wildcards for f in secrets_matching(judge.folder, w)])


@rule(["cat"])
def cat(judge: Judge, call: Call) -> None:
    any_program(judge, call._replace(path=""))
    files = Options(call.args, anywhere=True).operands
    texts = [judge.content(file) for file in files] or [call.stdin]
    judge.output = None if None in texts else "\n".join(filter(None, texts))


@rule(["grep", "egrep", "fgrep", "rg", "ag", "ack", "select-string"])
def grep(judge: Judge, call: Call) -> None:
    valued = "-e -f -A -B -C -m -g -t --regexp --file --include --exclude --exclude-dir --glob"
    if call.name == "rg":
        valued += " -r -T -E -M -j -d"
    options = Options(call.args, valued, anywhere=True)
    files, patterns = options.operands, options.values("-e --regexp")
    if not patterns and not options.has("-f --file --files"):
        patterns, files = files[:1], files[1:]
    globs = [each + GLOB for each in options.values("--include -g --glob") if each[:1] != "!"]
    judge.reads(options.values("-f --file"))
    searched = searched_secrets(judge, call.name, options, files)
    inverted = options.has("-v --invert-match")
    matching = [file for file in searched if inverted or has_match(file, patterns)]
    if prints_no_lines(call.name, options):
        judge.output = listing(matching)
        return
    judge.reads([*files, *globs])
    if matching:
        judge.note(search_prints(matching[0]))
    listed = [] if files else listed_secrets(judge, call)
    if inverted:  # only a pattern that is plainly in a path takes it out
        plain = [pattern.replace("\\", "") for pattern in patterns]
        judge.output = listing([f for f in listed if not any(each in f for each in plain)])
    else:
        judge.output = listing([f for f in listed if may_match(patterns, [f.lower()])])


def searched_secrets(judge: Judge, program: str, options: Options, files: list[str]) -> list[str]:
    """Those that a search reaches by going through folders."""
    given = options.values("--include -g --glob")
    included = [each for each in given if each[:1] != "!"]
    excluded = [each[1:] for each in given if each[:1] == "!"]
    excluded += options.values("--exclude --exclude-dir")
    if program in ("rg", "ag"):
        if judge.has_input and not files:
            return []
        eagerness = len(options.values("-u"))
        if not (options.has("--hidden -.") or eagerness > 1 or included):
            excluded.append(".[!.]*")
        found = judge.secrets_in(files or ["."], excluded)
        if not (eagerness or options.has("--no-ignore") or included):
            found = [file for file in found if not is_ignored(file)]
        if program == "rg":  # its type `sh` covers .env
            included += ["*" if t in ("sh", "all") else f"*.{t}" for t in options.values("-t")]
    elif program == "git":
        found = list(filter(is_tracked, judge.secrets_in(files or ["."])))
    else:
        descends = options.has("-r -R --recursive")
        found = judge.secrets_in(files or ["."], excluded) if descends else []
    return [file for file in found if is_selected(file, judge.folder, included or ["*"])]


def has_match(file: str, patterns: Sequence[str]) -> bool:
    return not patterns or may_match(patterns, (text_of(file) or "").lower().splitlines())


def search_prints(file: str) -> Verdict:
    name = os.path.basename(file)[:40]
    advice = f"Search only the folders that you need, or leave it out, as with --exclude={name}."
    return ask(f"This search would print lines of {name}", advice)


def prints_no_lines(program: str, options: Options) -> bool:
    """Whether a search only says if, where or how often it matched."""
    flags = "-q -c -l --quiet --count --files --files-with-matches --files-without-match"
    if program == "select-string":  # its options are words, which Options splits into letters
        return False
    return options.has(flags) or (program != "rg" and options.has("-L"))  # rg -L follows links


def may_match(patterns: Sequence[str], lines: Sequence[str]) -> bool:
    """Whether a line has a pattern's literal words. Running the pattern could take for ever."""
    pattern = "|".join(each[:400] for each in patterns[:MOST_GUESSES]).lower()
    plain = re.sub(r"\\\w|\[[^][]*\]|\\?\{[\d,]*\\?\}", " ", pattern)
    alternatives = [re.findall(r"\w+", each) for each in plain.split("|")]
    return any(all(word in line for word in words) for words in alternatives for line in lines)


@rule(["sed", "gsed", "awk", "gawk", "jq", "yq"])
def stream_editor(judge: Judge, call: Call) -> None:
    valued = "-f" if call.name in ("jq", "yq") else "-e -f -F -v --expression --file"
    options = Options(call.args, valued, anywhere=True)
    files, programs = options.operands, options.values("-e --expression")
    if not programs and not options.has("-f --file"):
        programs, files = files[:1], files[1:]
    judge.reads([*files, *options.values("-f --file")])
    if options.has("-i --in-place --inplace"):
        judge.writes(files)
    for program in programs:
        if "awk" in call.name and re.search(r"system *\(|getline|\| *\"", program):
            inline_code(judge, program)
        elif re.search(r"\bENVIRON\b|^\$ENV\b|^env\b", program):
            ask_about_environment(judge)


GIT_TEXT = "-m -S -G --message --grep --author --format --pretty"
GIT_OPENS_NOTHING = names("branch check-ignore init ls-files ls-tree reset status switch tag")


@rule(["git"])
def git(judge: Judge, call: Call) -> None:
    name, *args = Options(call.args, "-C -c --git-dir --work-tree").operands or [""]
    valued = f"{GIT_TEXT} -F --file"
    if name == "rebase":
        valued += " -x --exec"
    options = Options(args, valued, anywhere=True)
    files = [word for word in options.operands if not word.startswith((":!", ":^", ":(exclude"))]
    if name == "grep":
        grep(judge, call._replace(args=args))
    elif name == "rev-parse":
        judge.output = repository_of(judge.folder)
    elif name in ("bisect", "submodule") and files[:1] in (["run"], ["foreach"]):
        judge.walk_word_as_code(" ".join(Options(args[args.index(files[0]) + 1 :]).operands))
    elif name == "clean":
        if options.has("-x -X") and not options.has("-n --dry-run"):
            judge.writes(judge.secrets_in(files or ["."]))
    elif name == "log" and not options.has("-p -u -L --patch"):
        return
    elif name in ("rm", "checkout", "restore"):
        if not options.has("--cached --staged"):
            judge.writes(files)
    elif name not in GIT_OPENS_NOTHING:
        judge.reads([*files, *options.values("-F --file")])
    if name == "mv":
        judge.writes(files)
    elif name == "apply":
        patch(judge, call._replace(args=files))
    elif name == "add" and not options.has("-u -n --update --dry-run"):
        new = (file for file in judge.secrets_in(files or ["."]) if not is_tracked(file))
        takes_along(judge, [f for f in new if options.has("-f --force") or not is_ignored(f)])
    elif name == "ls-files" and options.has("-o --others"):
        found, standard = judge.secrets_in(files or ["."]), options.has("--exclude-standard")
        judge.output = listing([file for file in found if not (standard and is_ignored(file))])
    elif name in ("commit", "push") and not options.has("--no-verify"):
        top = repository_of(judge.folder) or judge.folder
        with judge.scope(folder=top):
            for folder in (".git/hooks", ".husky"):
                follow_script(judge, f"{folder}/pre-{name}", [], needs_shell=False)
    for code in options.values("--exec -x" if name == "rebase" else "--exec"):
        judge.walk_word_as_code(code)


@rule(["gh", "glab"])
def code_host_client(judge: Judge, call: Call) -> None:
    options = Options(call.args, "-t -b -m -S -F --title --body --message --search", anywhere=True)
    judge.reads([*options.operands, *options.values("-F --body-file")])


# ── Programs that change files


def takes_along(judge: Judge, secrets: Sequence[str]) -> None:
    if secrets:
        name = os.path.basename(secrets[0])[:40]
        advice = "Name only the files and folders that you need, or leave it out."
        judge.note(ask(f"This takes {name} along, which may hold keys", advice))


@rule(names("tar bsdtar zip 7z scp diff"))
def whole_folders(judge: Judge, call: Call) -> None:
    """These pack, send or compare all that is in a folder."""
    any_program(judge, call)
    is_tar, args = call.name.endswith("tar"), list(call.args)
    if is_tar and args and not args[0].startswith("-"):
        args[0] = f"-{args[0]}"  # tar czf
    valued = "-f -C --file --directory --exclude" if is_tar else "-x --exclude"
    options = Options(args, valued, anywhere=True)
    if not is_tar or options.has("-c -r -u --create --append --update"):
        with judge.scope(folder=judge.path("".join(options.values("-C --directory")[-1:]))):
            excluded = options.values("-x --exclude")
            folders = options.operands[:-1] if call.name == "scp" else options.operands
            takes_along(judge, judge.secrets_in(folders, excluded))


@rule(["cp", "mv", "ln", "install", "rsync", "copy-item", "move-item"])
def copy(judge: Judge, call: Call) -> None:
    options = Options(call.args, "-t -m -e --target-directory --exclude", anywhere=True)
    files = [*options.operands, *options.values("-t --target-directory")]
    if len(files) < 2:
        judge.reads(files)
        return
    *sources, target = files
    judge.reads(sources)
    if call.name in ("cp", "rsync", "copy-item"):
        takes_along(judge, judge.secrets_in(sources, options.values("--exclude")))
    if os.path.isdir(judge.path(target)):
        judge.writes([os.path.join(target, os.path.basename(each)) for each in sources])
    else:
        keeps = options.has("-n --no-clobber") or "none" in options.values("--update")
        judge.writes([target], judge.content(sources[0]), appends=keeps)
    if call.name.startswith(("mv", "move")):
        judge.writes(sources)


@rule(names("rm unlink shred truncate tee sponge remove-item set-content add-content out-file"))
def overwrite(judge: Judge, call: Call) -> None:
    options = Options(call.args, anywhere=True)
    appends = options.has("-a --append") and call.name in ("tee", "sponge")
    judge.prints([call.stdin or ""])
    judge.writes(options.operands, call.stdin, appends)
    if options.has("-r -R --recursive"):
        judge.writes(judge.secrets_in(options.operands))
    judge.output = call.stdin


@rule(["chmod", "chown"])
def change_mode(judge: Judge, call: Call) -> None:
    judge.writes(call.args, appends=True)


@rule(names("vi vim nvim ex ed nano emacs code dd dasel"))
def editor(judge: Judge, call: Call) -> None:
    judge.writes([arg for arg in call.args if not arg.startswith("if=")])
    judge.reads([arg for arg in call.args if not arg.startswith("of=")])


@rule(["patch", "apply_patch"])
def patch(judge: Judge, call: Call) -> None:
    judge.reads(call.args)
    texts = [call.stdin, *call.args, *map(judge.content, call.args)]
    files = [file for text in texts for file in patched_files(text or "")]
    judge.reads(files)
    judge.writes([*call.args, *files])


def patched_files(text: str) -> list[str]:
    """Of a unified diff, or of a patch in Codex's format."""
    headers = r"\+\+\+|\*\*\* (?:(?:Add|Update|Delete) File|Move to):"
    return re.findall(rf"(?m)^(?:{headers}) ([^\t\r\n]+)", text)


# ══ Hooks ═════════════════════════════════════════════════════════════════════════════════════════
#
# A client sends one JSON event before each tool call. `judge_event` finds the command or the paths
# in it, and `hook` puts the verdict in that client's format. On `pass` it gives no decision, so
# the client's own permissions still apply.

HOOK_CLIENTS = ("claude", "codex", "cursor", "gemini", "vscode")
SHELL_TOOLS = names("Bash PowerShell Shell run_shell_command run_in_terminal")
SEARCHING_TOOLS = names("Grep grep_search search_file_content read_many_files")
READING_TOOLS = names("Read read_file")
WRITING_TOOLS = names("""
    Edit MultiEdit Write NotebookEdit Delete write_file replace create_file insert_edit_into_file
    replace_string_in_file multi_replace_string_in_file edit_notebook_file editFiles
""")
VSCODE_PATH_FIELDS = ("filePath", "files", "replacements")
PATH_FIELDS = ("file_path", "notebook_path", "path", "absolute_path", "dir_path")
GLOB_FIELDS = ("glob", "include", "include_pattern", "includePattern")
CURSOR_EVENTS = {"beforeShellExecution": "Shell", "beforeReadFile": "Read"}


def judge_event(event: Json, allow_local: bool) -> Verdict:
    """Raises an error on an event that lacks what its tool should have."""
    if tool := CURSOR_EVENTS.get(event.get("hook_event_name", "")):
        tool_input = event
    else:
        tool, tool_input = event["tool_name"], event["tool_input"]
    folders = [tool_input.get("workdir"), event.get("cwd"), *event.get("workspace_roots", ())]
    folder = next(filter(None, folders), ".")
    if tool == "apply_patch":
        text = tool_input["input" if "input" in tool_input else "command"]
        return judge_files(patched_files(text), folder, writes=True)
    if tool in SEARCHING_TOOLS | READING_TOOLS | WRITING_TOOLS:
        paths = paths_in(tool_input, (*PATH_FIELDS, *VSCODE_PATH_FIELDS))
        paths += [pattern + GLOB for pattern in paths_in(tool_input, GLOB_FIELDS)]
        if not paths and tool not in SEARCHING_TOOLS:
            raise KeyError("file_path")
        verdict = judge_files(paths, folder, writes=tool in WRITING_TOOLS)
        if tool in SEARCHING_TOOLS:
            return worst([verdict, judge_search(tool_input, folder)])
        return verdict
    if tool == "create_and_run_task":
        task = tool_input["task"]
        tool_input = {"command": " ".join([task["command"], *task.get("args", ())])}
    if tool not in SHELL_TOOLS and "command" not in tool_input:
        # VS Code sends every tool's calls, and its tools' names vary between versions.
        writes = bool(re.search("(?i)create|delete|edit|replace|write", tool))
        return judge_files(paths_in(tool_input, VSCODE_PATH_FIELDS), folder, writes)
    command = tool_input["command"]
    if isinstance(command, list):
        import shlex

        command = shlex.join(command)
    text = from_powershell(command) if tool == "PowerShell" else command
    if not isinstance(text, str):
        raise TypeError("command")
    folder = os.path.join(folder, tool_input.get("dir_path") or "")
    try:
        return judge_command(text, folder, allow_local)
    except Exception as error:
        return ask(f"The guard failed on this command ({type(error).__name__})")


def paths_in(value: object, fields: Sequence[str]) -> list[str]:
    """The strings in these fields. A field may also hold a list, of strings or of such objects."""
    if isinstance(value, dict):
        value = [value.get(field) for field in fields]
    if isinstance(value, list):
        return [path for item in value for path in paths_in(item, fields)]
    return [value] if value and isinstance(value, str) else []


def judge_files(paths: Sequence[str], folder: str, writes: bool) -> Verdict:
    """A file tool that edits shows what it edits, so that counts as reading too."""
    found = [place for path in paths for place in places(os.path.abspath(folder), path)]
    return worst([*map(reading, found), *(map(writing, found) if writes else ())])


def judge_search(tool_input: Json, folder: str) -> Verdict:
    """A client's own search goes through hidden files too, but skips what git ignores."""
    if tool_input.get("names_only") or tool_input.get("output_mode", "content") != "content":
        return PASS
    top = os.path.abspath(os.path.join(folder, *paths_in(tool_input, PATH_FIELDS)[:1]))
    patterns = paths_in(tool_input, ("pattern", "query"))
    included = paths_in(tool_input, GLOB_FIELDS)
    for file in secrets_in(top, Budget()):
        wanted = is_selected(file, top, included or ["*"])
        skipped = is_ignored(file) and not tool_input.get("includeIgnoredFiles")
        if wanted and not skipped and has_match(file, patterns):
            return search_prints(file)
    return PASS


def hook(data: bytes, client: str, allow_local: bool) -> Json | None:
    """Never raises: clients let a command through when its hook crashes."""
    text, event = data.decode("utf-8-sig", "replace"), None
    try:
        event = json.loads(text)
        verdict = judge_event(event, allow_local)
    except Exception as error:
        # A project's path may hold "forge" without the request having to do with Foundry.
        about_the_session = r'"(?:cwd|transcript_path|workspace_roots)"\s*:[\s\[]*"[^"]*"'
        relevant = mentions_foundry(re.sub(about_the_session, "", text))
        why = f"The guard couldn't read this request ({type(error).__name__}), and it names Foundry"
        verdict = ask(why) if relevant else PASS
    name = event.get("hook_event_name") if isinstance(event, dict) else None
    if verdict.level is Level.PASS:
        return {} if client == "cursor" else None  # with failClosed, silence counts as a crash
    # Codex, older versions of Gemini CLI and Cursor outside the shell would go ahead on `ask`.
    can_ask = client in ("claude", "vscode") or name == "beforeShellExecution"
    decision = "ask" if verdict.level is Level.ASK and can_ask else "deny"
    reason = f"forge-guard: {verdict.explained()}"
    if client == "cursor":
        return {"permission": decision, "user_message": reason, "agent_message": reason}
    if client == "gemini":
        return {"decision": decision, "reason": reason}
    answer = {"permissionDecision": decision, "permissionDecisionReason": reason}
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **answer}}


# ══ Command line ══════════════════════════════════════════════════════════════════════════════════
#
# `check` exits with the verdict's level. `hook` exits with 0 whatever the verdict, since its answer
# is on stdout. All that follows `init` goes to forge_init.py.


def init(args: Sequence[str]) -> int:
    """Runs the forge_init.py beside this file, also where `python -I` hides that folder."""
    folder = os.path.dirname(os.path.realpath(__file__))
    if not os.path.isfile(os.path.join(folder, "forge_init.py")):
        print(
            "forge-guard: init needs forge_init.py beside forge_guard.py, and there is none in "
            f"{folder}. Copy it there from the same release, or run the wheel's `forge-guard init`."
            "\nNothing was changed.",
            file=sys.stderr,
        )
        return 1
    sys.path.insert(0, folder)
    try:
        import forge_init
    finally:
        sys.path.remove(folder)
    return forge_init.main(args)


def saved_allow_local() -> bool:
    """Whether `init` set up the project around this folder with --allow-local."""
    with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        if record := nearest(os.getcwd(), RECORD):
            return json.loads(text_of(record) or "")["choices"]["allow_local"] is True
    return False


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("forge-guard", description=(__doc__ or "").partition("\n")[0])
    parser.add_argument("--version", action="version", version=f"forge-guard {__version__}")
    commands = parser.add_subparsers(dest="action", required=True)

    def add_command(name: str, summary: str) -> Callable[..., object]:
        """Returns the function that adds an argument to this command."""
        sub = commands.add_parser(name, help=summary, description=summary)
        sub.add_argument(
            "--allow-local",
            action=argparse.BooleanOptionalAction,
            help="pass anvil, and sends to a loopback address with one of its published keys",
        )
        return sub.add_argument

    add = add_command("check", "print pass, ask or deny for a command, and exit with 0, 1 or 2")
    add("command", help="as one argument, or - to read it from stdin")
    add = add_command("hook", "answer one event of a client, from stdin")
    add("--client", choices=HOOK_CLIENTS, default="claude")
    commands.add_parser("init", help="set this project up for agents, or upgrade it")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = list(sys.argv[1:] if argv is None else argv)
    if args[:1] == ["init"]:
        return init(args[1:])
    options = make_parser().parse_args(args)
    if options.action == "hook":
        answer = hook(sys.stdin.buffer.read(), options.client, bool(options.allow_local))
        if answer is not None:
            print(json.dumps(answer))
        return 0
    text = options.command
    if text == "-":
        text = sys.stdin.buffer.read().decode(errors="replace")
    allow_local = saved_allow_local() if options.allow_local is None else options.allow_local
    verdict = judge_command(text, allow_local=allow_local)
    print(verdict.level.name.lower(), verdict.explained())
    return verdict.level


if __name__ == "__main__":
    sys.exit(main())
