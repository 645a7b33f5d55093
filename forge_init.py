# SPDX-License-Identifier: MIT
"""`forge-guard init`: set a Foundry project up for coding agents, upgrade it, or undo that.

forge_guard.py imports this file only for `init`. Like the guard, it needs only the standard library
of Python 3.9.

Each section has one job and uses only the sections above it:

    Documents      add to JSON, TOML and Markdown, and take out again, leaving all else as it was
    Instructions   how the project names and places its tests → what agents are told
    Init           what each client gets, and the record that lets `--remove` undo it
    Command line   the options, and what init prints
"""

from __future__ import annotations

import argparse
import json
import os
import re
import shlex
import shutil
import sys
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from difflib import unified_diff
from glob import escape, glob
from itertools import islice
from typing import Any, NamedTuple, Union

from forge_guard import (
    CURSOR_EVENTS,
    HOME_FOLDER,
    HOOK_CLIENTS,
    NOT_SEARCHED,
    RECORD,
    VSCODE_HOOKS,
    Json,
    nearest,
    repository_of,
    text_of,
)

# ══ Documents ═════════════════════════════════════════════════════════════════════════════════════
#
# The files belong to the user, so none is parsed and written out again: each edit splices the text,
# and comments and layout stay. `JsonFile.sync` and `sync_block` take what init wants in a file and
# the record of what it put there last time, and return the new record. Installing, upgrading and
# removing are that one operation: to remove, init wants nothing.


class InitError(Exception):
    """Its message names the cause and the next step."""


class Document:
    """A file's text while it is edited. `init` writes it only once every edit has succeeded."""

    def __init__(self, name: str, data: bytes | None) -> None:
        self.name, self.original = name, data
        self.exists = data is not None
        self.notes: list[str] = []
        self.bom = BOM_UTF8 if data and data.startswith(BOM_UTF8) else b""
        body = (data or b"")[len(self.bom) :]
        self.text = body.decode("utf-8", "surrogateescape")
        if wrong := re.search("[\0\udc80-\udcff]", self.text):
            raise self.error(wrong.start(), "this isn't UTF-8 text")
        crlf = self.text.count("\r\n")
        self.newline = "\r\n" if crlf > self.text.count("\n") - crlf else "\n"

    @property
    def data(self) -> bytes | None:
        return self.bom + self.text.encode() if self.exists else None

    def error(self, at: int, problem: str) -> InitError:
        line = self.text.count("\n", 0, at) + 1
        return InitError(f"{self.name}:{line}: {problem}. Mend that, and run init again.")

    def splice(self, start: int, end: int, new: str = "") -> None:
        self.text = self.text[:start] + new + self.text[end:]
        self.exists = True


def read_bytes(path: str) -> bytes | None:
    with suppress(FileNotFoundError), open(path, "rb") as file:
        return file.read()
    return None


class Scanner:
    """Reads a document token by token, and skips what matches `blanks` before each."""

    def __init__(self, document: Document, blanks: str) -> None:
        self.document, self.text, self.at = document, document.text, 0
        self.blanks = re.compile(blanks)

    def skip_blanks(self) -> None:
        if blanks := self.blanks.match(self.text, self.at):
            self.at = blanks.end()

    def take(self, pattern: str, expected: str = "") -> str | None:
        """The next token, if it matches. With `expected`, anything else is an error."""
        self.skip_blanks()
        if token := re.compile(pattern).match(self.text, self.at):
            self.at = token.end()
        elif expected:
            raise self.document.error(self.at, f"expected {expected}")
        return token[0] if token else None


# ── JSON, with comments and trailing commas

JSON_STRING = r'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"'
JSON_SCALAR = rf"{JSON_STRING}|-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?|true|false|null"
JSON_COMMENT = r"//.*|/\*[\s\S]*?\*/"
JSON_BLANKS = rf"(?:[ \t\r\n]+|{JSON_COMMENT})*"


class Node:
    """A JSON value, and where it stands in the text: a member starts at its key."""

    def __init__(self, scanner: Scanner, keyed: bool = False) -> None:
        scanner.skip_blanks()
        self.start = scanner.at
        self.comma = 0  # where the comma after it stands; 0 if there is none
        self.key: str | None = None
        if keyed:
            self.key = json.loads(scanner.take(JSON_STRING, "a quoted key") or "")
            scanner.take(":", "a colon")
        token = scanner.take(rf"[\[{{]|{JSON_SCALAR}", "a JSON value") or ""
        self.opening = scanner.at - len(token)  # where the value itself starts
        self.items: list[Node] = []
        self.value: Any
        if token == "{":
            self.items = self.read_items(scanner, keyed=True)
            self.value = {item.key: item.value for item in self.items}
        elif token == "[":
            self.items = self.read_items(scanner, keyed=False)
            self.value = [item.value for item in self.items]
        else:
            self.value = json.loads(token)
        self.end = scanner.at

    @staticmethod
    def read_items(scanner: Scanner, keyed: bool) -> list[Node]:
        items, closer = [], "}" if keyed else "]"
        while not scanner.take(re.escape(closer)):
            items.append(item := Node(scanner, keyed))
            if scanner.take(rf",|(?=\{closer})", f"a comma or {closer}"):
                item.comma = scanner.at - 1
        return items

    def member(self, key: str) -> Node | None:
        return next((item for item in reversed(self.items) if item.key == key), None)


class Entry(NamedTuple):
    """Something that `init` puts in a JSON file: a member of an object, or an item of a list."""

    path: list[str]  # of the object or list
    key: str | None  # None for an item of a list
    value: Any


def is_our_hook(value: object) -> bool:
    """Whether it runs the guard or the stop hook, or is a group of hooks with one that does."""
    signs = rf"{re.escape(HOME_FOLDER)}|stop-hook --client \w+ \|\| exit 1"
    return isinstance(value, dict) and bool(re.search(signs, str(value)))


class JsonFile:
    """Adds init's entries to a JSON document, and takes them out again.

    The record has two parts. `added` lists the entries that init put there. `hollow` has the path
    of each object or list that had no items before: with its text then, such as `[ ]`, or with
    None if init created it.
    """

    def __init__(self, document: Document, record: Json) -> None:
        self.document = document
        self.added = [Entry(*entry) for entry in record.get("added", ())]
        self.hollow: dict[str, str | None] = dict(record.get("hollow", {}))

    def sync(self, wanted: Sequence[Entry]) -> Json:
        """Adds the wanted entries, and removes init's others. Returns the new record."""
        if self.document.text.strip():
            self.find([])  # fails on a broken file, even where nothing needs doing
        for entry in [each for each in reversed(self.added) if each not in wanted]:
            self.added.remove(entry)
            newer = [each for each in wanted if each.path == entry.path and is_our_hook(each.value)]
            if not (is_our_hook(entry.value) and newer and self.upgrade_hook(entry, newer[0])):
                self.take_out(entry)
        for entry in wanted:
            self.put(entry)
        for name in sorted(self.hollow, key=len, reverse=True):
            self.prune(name)
        return {"added": self.added, "hollow": self.hollow} if self.added or self.hollow else {}

    def find(self, path: Sequence[str]) -> Node | None:
        if not self.document.text.strip():
            return None
        scanner = Scanner(self.document, JSON_BLANKS)
        node: Node | None = Node(scanner)
        scanner.take(r"\Z", "the end of the file")
        for key in path:
            node = node.member(key) if node else None
        return node

    def container(self, path: Sequence[str], kind: type) -> Node:
        """The object or list at this path, made if need be."""
        document, name = self.document, "/".join(path)
        if not (node := self.find(path)):
            if path:
                self.hollow[name] = None
                self.append(self.container(path[:-1], dict), path[-1], kind())
            else:
                self.hollow[name] = document.text if document.exists else None
                document.splice(0, len(document.text), "{}" + document.newline)
            return self.container(path, kind)
        if not isinstance(node.value, kind):
            what = "a list" if kind is list else "an object"
            raise document.error(node.start, f"expected {name or 'the file'} to be {what}")
        if not node.items:
            self.hollow.setdefault(name, document.text[node.opening : node.end])
        return node

    def put(self, entry: Entry) -> None:
        parent = self.container(entry.path, list if entry.key is None else dict)
        if not (present := [item for item in parent.items if self.is_match(item, entry)]):
            self.append(parent, entry.key, entry.value)
            if entry not in self.added:
                self.added.append(entry)
        elif entry not in self.added and entry.key is None and is_our_hook(entry.value):
            self.added.append(entry)  # a hook of ours, whose record was lost
        elif isinstance(entry.value, dict) and present[-1].value != entry.value:
            self.document.notes.append(f"kept your own {entry.key or 'version of the hook'}")

    @staticmethod
    def is_match(item: Node, entry: Entry) -> bool:
        """Members match by key, and items by value. Any two hooks of ours match too."""
        if entry.key is not None:
            return item.key == entry.key
        return item.value == entry.value or (is_our_hook(item.value) and is_our_hook(entry.value))

    def last_match(self, parent: Node | None, entry: Entry) -> Node | None:
        items = reversed(parent.items if parent else [])
        return next((item for item in items if self.is_match(item, entry)), None)

    def upgrade_hook(self, old: Entry, new: Entry) -> bool:
        """Upgrades a hook that the user has edited, and returns whether there was one.

        Its commands are replaced, and it gets the keys that are new since the last init.
        """
        item, handler = self.last_match(self.find(old.path), old), self.handler(old)
        if old.key is not None or not (item and handler) or item.value == old.value:
            return False
        if not handler.member("command"):
            return False
        before, after = (each.value.get("hooks", [each.value])[0] for each in (old, new))
        for key, value in after.items():
            handler = self.handler(old) or handler  # each edit moves what follows it
            member = handler.member(key)
            if member and key in ("command", "commandWindows", "windows"):
                self.document.splice(member.opening, member.end, json.dumps(value))
            elif not member and key not in before:
                self.append(handler, key, value)
        if (handler := self.handler(new)) and (args := handler.member("args")):
            self.delete(handler, args)  # an older init kept the arguments apart
        self.document.notes.append("replaced the hook's command, and left your other edits to it")
        return True

    def handler(self, entry: Entry) -> Node | None:
        """The object that holds a hook's command: the item itself, or one in its `hooks`."""
        item = self.last_match(self.find(entry.path), entry)
        if item and (group := item.member("hooks")):
            return next((each for each in group.items if is_our_hook(each.value)), None)
        return item

    def take_out(self, entry: Entry) -> None:
        parent = self.find(entry.path)
        item = self.last_match(parent, entry)
        if not (parent and item):
            return
        inner = item.member("hooks")
        ours = [each for each in inner.items if is_our_hook(each.value)] if inner else []
        if inner and ours and len(inner.items) > 1:  # the user added hooks to init's group
            self.delete(inner, ours[0])
        elif entry.key is None or item.value == entry.value:
            self.delete(parent, item)
        else:
            self.document.notes.append(f"kept {entry.key}, which you have edited")

    def prune(self, name: str) -> None:
        """Gives a container that is empty again its earlier text, or deletes it if it had none."""
        path, document = name.split("/") if name else [], self.document
        parent = self.find(path[:-1])
        node = parent.member(path[-1]) if parent and path else parent
        if node and node.items:
            return
        was = self.hollow.pop(name)
        if not node:
            return
        now = document.text[node.opening : node.end]
        if now.split() != (was or "").split() and now[1:-1].split() != (was or "")[1:-1].split():
            return  # it has a new comment
        if was and was.strip():
            document.splice(node.opening, node.end, was)
        elif path and parent:
            self.delete(parent, node)
        elif document.text.strip() == now:
            document.text, document.exists = was or "", was is not None

    def append(self, parent: Node, key: str | None, value: object) -> None:
        """Adds a last item, laid out like its neighbours: on the same line, or indented alike."""
        document, last = self.document, parent.items[-1] if parent.items else None
        text, newline = document.text, document.newline
        first_indent = re.search(r'(?m)^[ \t]+(?=")', text)
        unit = first_indent[0] if first_indent else "  "
        label = "" if key is None else f"{json.dumps(key)}: "
        end = len(text[: parent.end - 1].rstrip(" \t\r\n"))
        all_in_one_line = re.fullmatch(r'\s*\{ *".*\}\s*', text)
        if all_in_one_line or (last and "\n" not in text[parent.opening : parent.end]):
            space = " " if last else ""
            new = f"{space}{label}{json.dumps(value)}"
        else:
            outer = indent_at(text, parent.opening)
            on_own_line = last and "\n" in text[parent.opening : last.start]
            indent = indent_at(text, last.start) if last and on_own_line else outer + unit
            new = f"\n{label}{json.dumps(value, indent=unit)}".replace("\n", newline + indent)
            if not last and "\n" not in text[end : parent.end]:
                new += newline + outer  # the closing bracket gets a line of its own
        if last and last.comma:
            new += ","  # this container uses trailing commas
        document.splice(end, end, new)
        if last and not last.comma:
            document.splice(last.end, last.end, ",")

    def delete(self, parent: Node, item: Node) -> None:
        """The reverse of `append`."""
        document, at = self.document, parent.items.index(item)
        previous = parent.items[at - 1] if at > 0 else None
        if item.comma:
            document.splice(item.comma, item.comma + 1)
        start = len(document.text[: item.start].rstrip(" \t\r\n"))
        gap = document.text[previous.comma if previous else parent.opening : item.start]
        after_comment = "".join(re.findall(JSON_COMMENT, gap)[-1:]).startswith("//")
        ends_line = re.compile(r"[ \t]*\r?\n").match(document.text, item.end)
        if after_comment and not ends_line:
            start = item.start  # keep the line break, or the comment would swallow what follows
        document.splice(start, item.end)
        if previous and not item.comma:
            document.splice(previous.comma, previous.comma + 1)


def indent_at(text: str, at: int) -> str:
    line = text[:at].rpartition("\n")[2]
    return line[: len(line) - len(line.lstrip(" \t"))]


# ── TOML. Python 3.9 has no reader, and tomllib doesn't know TOML 1.1, which forge does.

TOML_STRING = r""""(?:[^"\\\n]|\\.)*"|'[^'\n]*'"""
TOML_SCALAR = (
    rf'"""(?:[^\\]|\\[\s\S])*?"{{3,5}}|\'\'\'[\s\S]*?\'{{3,5}}|{TOML_STRING}|true|false'
    r"|[-+]?(?:inf|nan|[0-9][\w:.+-]*(?: [0-9]{2}:[\w:.+-]*)?)"
)
TOML_LINES = r"(?:\s+|#.*)*"


def toml_keys(document: Document) -> dict[tuple[str, ...], str]:
    """Maps each `key = …` to its value as written, and each `[table]` to the empty string."""
    scanner = Scanner(document, r"[ \t]*(?:#[^\r\n]*)?")
    found: dict[tuple[str, ...], str] = {}
    table: tuple[str, ...] = ()
    while scanner.take(TOML_LINES) is not None and scanner.at < len(scanner.text):
        start, value = scanner.at, ""
        if brackets := scanner.take(r"\[\[?"):
            name = table = toml_key(scanner)
            scanner.take(r"\]" * len(brackets), "]" * len(brackets))
            if brackets == "[[":  # each element of an array starts afresh
                found = {key: found[key] for key in found if key[: len(name)] != name}
        else:
            name = table + toml_key(scanner)
            scanner.take("=", "=")
            value_start = scanner.at
            skip_toml_value(scanner)
            value = scanner.text[value_start : scanner.at].strip()
        if name in found:
            raise document.error(start, "this is defined twice")
        found[name] = value
        scanner.take(r"\r?\n|\Z", "the end of the line")
    return found


def toml_key(scanner: Scanner) -> tuple[str, ...]:
    key = (scanner.take(rf"[A-Za-z0-9_-]+|{TOML_STRING}", "a key") or "").strip("\"'")
    return (key, *toml_key(scanner)) if scanner.take(r"\.") else (key,)


def skip_toml_value(scanner: Scanner) -> None:
    token = scanner.take(rf"[\[{{]|{TOML_SCALAR}", "a TOML value")
    closer = {"[": "]", "{": "}"}.get(token or "")
    while closer and scanner.take(TOML_LINES) is not None and not scanner.take(re.escape(closer)):
        if closer == "}":
            toml_key(scanner)
            scanner.take("=", "=")
        skip_toml_value(scanner)
        scanner.take(TOML_LINES)
        scanner.take(rf",|(?=\{closer})", f"a comma or {closer}")


# ── Text between markers


class Block(NamedTuple):
    """Lines that `init` puts at the end of a file. In TOML, only where the file lacks `table`."""

    body: str
    table: tuple[str, ...] = ()


def sync_block(document: Document, record: Json, block: Block | None) -> Json:
    """Adds, rewrites or (with None) removes the lines between init's markers.

    Returns the new record: the `body` that init wrote, the number of line breaks that it put before
    the block (`gap`), and whether the file `existed`.
    """
    is_toml = document.name.endswith(".toml")
    layout = "# forge-guard: {}" if is_toml else "<!-- forge-guard: {} -->"
    begin, end = layout.format("begin"), layout.format("end")
    keys, newline = toml_keys(document) if is_toml else {}, document.newline
    marks = list(re.finditer(rf"(?m)^(?:{begin}|{end})(?=[ \t]*\r?$)", document.text))
    if marks and [mark[0] for mark in marks] != [begin, end]:
        raise document.error(marks[-1].start(), f"expected `{begin}` and then `{end}`, once each")
    if not marks:
        if not block or (block.table and has_table(document, keys, block.table)):
            return {}
        gap = 0
        if document.text:  # leave an empty line before the block
            gap = 1 if document.text.endswith("\n") else 2
        record = {"gap": gap, "existed": document.exists, "body": block.body}
        new = "\n" * gap + f"{begin}\n{block.body}{end}\n"
        document.splice(len(document.text), len(document.text), new.replace("\n", newline))
        return record
    body = document.text[marks[0].end() : marks[1].start()].replace("\r\n", "\n").lstrip("\n")
    if is_toml and body not in (record.get("body"), block and block.body):
        document.notes.append("kept the lines between the markers, which you have edited")
        return record if block else {}
    if block:
        document.splice(marks[0].end(), marks[1].start(), f"\n{block.body}".replace("\n", newline))
        return {**record, "body": block.body}
    remove_block(document, record, marks[0].start(), marks[1].end())
    return {}


def remove_block(document: Document, record: Json, start: int, end: int) -> None:
    """Also removes the gap before it. If text follows the block, only an empty line may go."""
    before = document.text[:start]
    after = document.text[end:].partition("\n")[2]
    for _ in range(min(record.get("gap", 0), 1 if after else 2)):
        if not after or re.search(r"\n\r?\n\Z", before):
            before = before.removesuffix("\n")
            if document.newline == "\r\n":
                before = before.removesuffix("\r")
    document.text = before + after
    document.exists = bool(document.text or record.get("existed", True))


def has_table(document: Document, keys: Mapping[tuple[str, ...], str], name: Sequence[str]) -> bool:
    if keys.get((name[0],)):
        at = re.search(rf"(?m)^\W*{name[0]}\W*=|\Z", document.text)
        raise document.error(at.start() if at else 0, f"init can't add to an inline {name[0]}")
    found = any([part.lower() for part in key[: len(name)]] == list(name) for key in keys)
    if found:
        document.notes.append(f"kept your own {'.'.join(name)}")
    return found


# ══ Instructions ══════════════════════════════════════════════════════════════════════════════════
#
# Agents should write tests as the project does, so one item of the instructions comes from its
# tests: their folder, file names and library, and an example of each kind of name.

INSTRUCTIONS = Block("""\
## Working with Foundry

`forge-guard init` writes this section. Put your own notes outside its markers.

- While you work, check each change with the `run_tests` tool of the `forge-test` server. For a
  failure whose cause isn't plain, call `explain_failure`.
- If a tool answers `status: "running"`, call it again with the same arguments until it finishes:
  `running` is never a pass.
- Before you fix a failure, state its cause in one line.
- When the tests are green, call `mutate`. For each survivor write the test that it asks for, or say
  why none is needed. One with `undoes` is an edit of yours that no test notices: check that it is
  right before you assert what it does.
- Then call `review`, which finds lost access checks, unsafe upgrades and changes that break the
  ABI. Fix each finding, or tell the person why it is intended.
- At the end, call `verify`, with `profile: "ci"` if foundry.toml has that profile. Fix what
  fails. If it answers `review`, tell the person what it found.
{tests}
- Give each failure path a revert test of its own.
- Shape fuzz inputs with `bound`. Use `vm.assume` only for what `bound` can't say.
- Never weaken or delete an assertion to make a test pass.
- Look a flag up with `--help` instead of trusting memory. Do that outside the project, because
  inside it the help text shows values from `.env`.
- Try a deploy script with `simulate`, and not with `forge script`. Show the person its plan, its
  findings and its command.
- Never enable FFI, read `.env` or a keystore, or sign or broadcast anything. Propose the command,
  and stop.
- End by saying what you ran, and what came of it.
""")
USUAL_NAMES = "Name them `test_`, `testFuzz_`, `test_RevertWhen_` or `invariant_`."
TEST_KINDS = ("a plain test", "a fuzz test", "a revert test", "an invariant")
TEST_FUNCTION = (
    r"(?a)\bfunction\s+((?:test(?!Fail)|invariant|statefulFuzz)\w{1,60})\s*\(\s*([^)\s]?)"
)
SOLIDITY_COMMENT_OR_STRING = r"""//.*|/\*[\s\S]*?(?:\*/|\Z)|"[^"\n]*"|'[^'\n]*'"""
LIBRARY_SIGNS = {"forge-std/": "forge-std", "ds-test/": "ds-test", "DSTest": "ds-test"}
MOST_FILES = 1000


class SuiteFile(NamedTuple):
    path: str
    library: str  # empty if the file doesn't show it
    tests: list[tuple[str, str]]  # the kind and the name of each


def instructions_for(root: str, config: str) -> Block:
    """`config` is the path of foundry.toml from `root`, where the instructions will stand."""
    project = os.path.join(root, os.path.dirname(config))
    settings = folder_settings(os.path.join(root, config))
    folder = os.path.join(project, settings.get("test", "test"))
    suites = list(suites_in(folder))
    # forge also runs the tests among the sources, and some projects keep them in src/test.
    for sources in (settings.get("src", "src"), "contracts"):
        if not suites and (suites := list(suites_in(os.path.join(project, sources)))):
            folder = os.path.commonpath([os.path.dirname(suite.path) for suite in suites])
    depth = "**/" if any(os.path.relpath(s.path, folder).count(os.sep) for s in suites) else ""
    endings = ("*.t.sol" if suite.path.endswith(".t.sol") else "*.sol" for suite in suites)
    pattern = os.path.relpath(os.path.join(folder, depth + commonest(endings, "*.t.sol")), root)
    library = commonest((suite.library for suite in suites), "" if suites else "forge-std")
    item = f"- Tests go in {code_span(pattern.replace(os.sep, '/'))}"
    if library:
        item += f", on {library}"
    return Block(INSTRUCTIONS.body.replace("{tests}", f"{item}. {naming_advice(suites)}"))


def folder_settings(config: str) -> dict[str, str]:
    """`test` and `src` of the default profile. A broken file is no reason to stop init."""
    try:
        keys = toml_keys(Document("foundry.toml", read_bytes(config)))
    except (InitError, OSError) as error:
        print(f"Warning: the instructions assume forge's usual folders. {error}", file=sys.stderr)
        return {}
    found = {}
    for name in ("test", "src"):
        value = keys.get(("profile", "default", name), "")
        if re.fullmatch(TOML_STRING, value):
            with suppress(ValueError):  # an escape that JSON lacks
                found[name] = json.loads(value) if value[0] == '"' else value[1:-1]
    return {name: value for name, value in found.items() if "\0" not in value}


def solidity_files(folder: str) -> Iterator[str]:
    for parent, folders, files in islice(os.walk(folder), MOST_FILES):
        folders[:] = sorted(set(folders) - (NOT_SEARCHED - {"lib"}))
        if "foundry.toml" in files and "lib" in folders:  # elsewhere, as in test/lib, it is ours
            folders.remove("lib")
        yield from (os.path.join(parent, name) for name in sorted(files) if name.endswith(".sol"))


def suites_in(folder: str) -> Iterator[SuiteFile]:
    for path in islice(solidity_files(folder), MOST_FILES):
        text = text_of(path) or ""
        functions = re.findall(TEST_FUNCTION, re.sub(SOLIDITY_COMMENT_OR_STRING, "", text))
        library = next((name for sign, name in LIBRARY_SIGNS.items() if sign in text), "")
        if functions and (library or path.endswith(".t.sol") or re.search(r"\bis\s.*Test", text)):
            tests = [(kind_of_test(name, bool(parameter)), name) for name, parameter in functions]
            yield SuiteFile(path, library, tests)


def kind_of_test(name: str, has_parameters: bool) -> str:
    plain, fuzz, revert, invariant = TEST_KINDS
    if not name.startswith("test"):
        return invariant
    if has_parameters:
        return fuzz
    return revert if re.search("(?i)revert|cannot", name) else plain


def naming_advice(suites: Sequence[SuiteFile]) -> str:
    """For each kind of test, the first name that is in the style that most of them have."""
    lines = []
    for kind in TEST_KINDS:
        names = [name for suite in suites for its_kind, name in suite.tests if its_kind == kind]
        usual = commonest(map(style_of, names), "")
        if example := next((name for name in names if style_of(name) == usual), None):
            lines.append(f"\n  - {kind}: `{example}`")
    return "Name them like those that are there:" + "".join(lines) if lines else USUAL_NAMES


def style_of(name: str) -> str:
    """A name without its subject: `test_RevertWhen_A`, of `test_RevertWhen_Paused`."""
    markers = r"(?i)(?:test|invariant|stateful|fuzz|reverts?(?:when|if|given|on)?|cannot|_)*"
    subject = re.sub(markers, "", name, count=1)
    return name.removesuffix(subject) + ("A" if subject[:1].isupper() else "a")


def commonest(values: Iterable[str], default: str) -> str:
    counts = Counter(filter(None, values))
    return max(counts, key=counts.__getitem__, default=default)


def code_span(text: str) -> str:
    """Markdown that shows the text on one line, whatever backticks or line breaks it has."""
    shown = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
    fence = "`" * (1 + max(map(len, re.findall("`+", shown)), default=0))
    return f"{fence} {shown} {fence}" if "`" in shown else f"`{shown}`"


# ══ Init ══════════════════════════════════════════════════════════════════════════════════════════
#
# Setup says what each client's files should hold for the user's choices. `Installation.plan` makes
# the edits in memory, so an error in any file changes none, and `Installation.write` puts them on
# disk.

# The clients that `init` sets up, each with the files that show that a project uses it.
CLIENTS = {
    "claude": (".claude", "CLAUDE.md", ".mcp.json"),
    "codex": (".codex",),
    "cursor": (".cursor", ".cursorrules"),
    "gemini": (".gemini", "GEMINI.md"),
    "vscode": (".vscode",),
    "claude-desktop": (),
    "windsurf": (".windsurf", ".windsurfrules"),
}
SERVER_NAME = "forge-test"
SERVER_FILE, SERVER_PACKAGE = "forge_test_mcp.py", "forge_analysis"
SERVER = f"{HOME_FOLDER}/{SERVER_FILE}"
RECORD_FORMAT = 2  # 1 has no `stop_hook`, and none of the files of Gemini CLI or VS Code's hooks
HOOK = f"{HOME_FOLDER}/hook.py"
HOOK_SECONDS = 30  # the least that a client gives a hook by default
# Python compiles a script at every start, but keeps the bytecode of a module that it imports.
HOOK_SOURCE = f"""\
import faulthandler
import sys

# Most clients run a command whose hook has timed out, so fail before they stop waiting.
faulthandler.dump_traceback_later({HOOK_SECONDS - 10}, exit=True)

from forge_guard import main  # noqa: E402

sys.exit(main())
"""
# Clients run the command after any failure of its hook, except status 2 with a reason on stderr.
OR_BLOCK = (
    " || { echo 'forge-guard: the guard failed, so this is blocked. Ask the person to check"
    " python3, and to run forge-guard init again.' >&2; exit 2; }"
)
GUARD_FILES = ("forge_guard.py", "forge_init.py")  # both, so that the copy can run `init --remove`
WRITTEN_FILES = {
    "hook.py": HOOK_SOURCE,
    ".gitignore": "__pycache__/\n",
    ".gitattributes": "* linguist-generated\n",  # GitHub folds these files away in a diff
}
VENDORED = [f"{HOME_FOLDER}/{name}" for name in (*GUARD_FILES, SERVER_FILE, *WRITTEN_FILES)]
# A project may still have these two from an earlier init. They are deleted.
OLD_LAUNCHER, OLD_PACKAGE = f"{HOME_FOLDER}/server.py", "forge_mutate"
PACKAGE_FOLDERS = [f"{HOME_FOLDER}/{name}" for name in (SERVER_PACKAGE, OLD_PACKAGE)]
OUTSIDE_THE_PROJECT = {
    "claude-desktop": "claude_desktop_config.json",
    "windsurf": "~/.codeium/windsurf/mcp_config.json",
}
# These clients give up on a tool call after about 60 s, and have no setting for that. With --wait,
# the server answers `running` in time, and the agent calls again. Codex's limit can be raised.
CLIENTS_THAT_NEED_WAIT = ("cursor", "claude-desktop")
WAIT_SECONDS = 45
PATIENCE_SECONDS = 330  # a little more than the server's own limit
# Claude Code sets the variable. VS Code runs the same hooks without it, in the project's folder.
CLAUDE_PROJECT = "${CLAUDE_PROJECT_DIR:-.}"
TRUSTED_SERVER = (  # in the files of Codex or of Gemini CLI
    rf'"approve"\s+# forge-guard: end|"{SERVER_NAME}"\s*:\s*\{{[^{{}}]*"trust"'
)
FIRST_STEPS = {
    "claude": "Start Claude Code here, and approve the server. /mcp lists it.",
    "codex": "Start Codex here, and trust the project and its hooks, also after they change.",
    "cursor": "Open this folder in Cursor, and turn the server on in its MCP settings.",
    "gemini": "Start Gemini CLI here, and trust the folder. /mcp lists it.",
    "vscode": "Open this folder in VS Code, and start the server from .vscode/mcp.json.",
}
JSON_FILES = (
    *(".mcp.json", ".claude/settings.json", ".codex/hooks.json"),
    *(".cursor/mcp.json", ".cursor/hooks.json", ".gemini/settings.json"),
    *(".vscode/mcp.json", VSCODE_HOOKS),
)
CODEX_CONFIG = ".codex/config.toml"
TEXT_FILES = (CODEX_CONFIG, "CLAUDE.md", "AGENTS.md", "GEMINI.md")
CI_PROFILE = Block(
    "[profile.ci.fuzz]\nruns = 10000\n\n[profile.ci.invariant]\nruns = 1000\ndepth = 1000\n",
    ("profile", "ci"),
)

Wanted = dict[str, Union[list[Entry], Block]]


class Choices(NamedTuple):
    """The user's options. They are recorded, so that a later plain `init` keeps them."""

    clients: list[str]
    server: list[str]  # empty for the vendored one
    allow_local: bool
    ci_profile: bool
    stop_hook: bool = False


class Setup:
    """What each client gets."""

    def __init__(self, root: str, choices: Choices) -> None:
        self.root, self.choices = root, choices
        self.instructions = INSTRUCTIONS
        self.with_wait = True
        self.fails_closed = True  # whether a hook that fails blocks the command
        self.trusts_server = True  # whether Codex and Gemini CLI call its tools without asking
        self.with_args = False  # whether Claude Code's hook has `args`, as an older init wrote it

    def adds_wait(self, client: str) -> bool:
        """A --wait in the user's own --server command wins."""
        has_own = any(word.partition("=")[0] == "--wait" for word in self.choices.server)
        return self.with_wait and client in CLIENTS_THAT_NEED_WAIT and not has_own

    def server_command(self) -> list[str]:
        return self.choices.server or ["uv", "run", "--quiet", "--script", SERVER]

    def holds(self, word: str) -> bool:
        """Whether a word of the server's command is the relative path of a file in the project."""
        is_file = not os.path.isabs(word) and os.path.isfile(os.path.join(self.root, word))
        return is_file or word in VENDORED

    def server(self, client: str, folder: str = "") -> Json:
        """The server's entry. `folder` names the project, for clients that start it elsewhere."""

        def with_folder(word: str) -> str:
            return f"{folder}/{word.removeprefix('./')}" if folder and self.holds(word) else word

        command, *args = map(with_folder, self.server_command())
        if self.adds_wait(client):
            args += ["--wait", str(WAIT_SECONDS)]
        if folder and not any(arg.startswith("--root") for arg in args):
            args += ["--root", folder]
        return {"command": command, "args": args}

    def hook_args(self, client: str, script: str) -> list[str]:
        # -E and -S: ignore PYTHON… variables and installed packages, for a safe, quick start.
        flags = ["--allow-local"] if self.choices.allow_local else []
        return ["-ES", script, "hook", "--client", client, *flags]

    def guard_command(self, client: str, folder: str = "") -> str:
        """`folder` is shell text for the project, if the hook starts elsewhere."""
        script = f'"{folder}/{HOOK}"' if folder else HOOK
        return " ".join(["python3", *self.hook_args(client, script)])

    def guard(self, client: str, folder: str = "") -> Json:
        """The guard's hook, which blocks the command if it fails."""
        command = self.guard_command(client, folder)
        hook = {"type": "command", "command": command}
        # On Windows, all but Claude Code start hooks with a shell that can't read OR_BLOCK.
        if not self.fails_closed or (client == "gemini" and sys.platform == "win32"):
            return hook
        blocking = {"timeout": HOOK_SECONDS, "onFailure": "block"}
        own_keys: dict[str, Json] = {
            "claude": blocking,
            "codex": {**blocking, "commandWindows": command},
            "vscode": {"windows": command},
        }
        return {**hook, "command": command + OR_BLOCK, **own_keys.get(client, {})}

    def stop_hook(self, client: str, folder: str = "") -> list[Entry]:
        """The stop hook's entry, if it is wanted. `folder` is as for `guard_command`."""
        if not self.choices.stop_hook:
            return []
        move = f'cd "{folder}" && ' if folder else ""
        # uv and argparse fail with status 2, on which a client would send the agent back for ever.
        # Gemini CLI does that on any status above 1.
        command = f"{move}{shlex.join(self.server_command())} stop-hook --client {client} || exit 1"
        hook = {"type": "command", "command": command, "timeout": PATIENCE_SECONDS}
        event, value = {
            "claude": ("Stop", {"hooks": [hook]}),
            "codex": ("Stop", {"hooks": [hook]}),
            "cursor": ("stop", {"command": command, "timeout": PATIENCE_SECONDS}),
            "gemini": ("AfterAgent", {"hooks": [{**hook, "timeout": 1000 * PATIENCE_SECONDS}]}),
            "vscode": ("Stop", hook),
        }[client]
        return [Entry(["hooks", event], None, value)]

    def permissions(self) -> dict[str, list[str]]:
        """The plain forms of the verdicts, which hold even if the hook can't start."""

        def commands(*prefixes: str) -> list[str]:
            return [f"Bash({prefix}:*)" for prefix in prefixes]

        forge = (f"forge {name}" for name in ("fmt", "lint", "build", "test", "snapshot"))
        keys = (f"cast wallet {name}" for name in ("new", "import", "private-key", "sign"))
        # Not `.env.*`, which would hide .env.example: the hook sees to the other names.
        secrets = ("**/.env", "**/.env.local", "**/.env.*.local", "~/.foundry/keystores/**")
        rules = {
            "allow": [*commands(*forge, "cast call"), f"mcp__{SERVER_NAME}__*"],
            "ask": [*commands("chisel", "forge verify-contract"), "Edit(**/foundry.toml)"],
            "deny": [*commands("cast publish", *keys), *(f"Read({each})" for each in secrets)],
        }
        if not self.choices.allow_local:  # these rules would also stop a send to Anvil
            rules["ask"] += commands("forge script", "anvil")
            rules["deny"] += commands("cast send", "cast mktx", "forge create")
            rules["deny"].append("Bash(forge script *--broadcast*)")
        rules["deny"] += ["Read(**/.envrc)", "Read(~/.tempo/wallet/**)"]
        return rules

    def claude(self) -> Wanted:
        # One string: VS Code, and Claude Code before 2.1.139, would start Python without `args`.
        handler = self.guard("claude", CLAUDE_PROJECT)
        if self.with_args:
            args = self.hook_args("claude", f"${{CLAUDE_PROJECT_DIR}}/{HOOK}")
            handler = {"type": "command", "command": "python3", "args": args}
        hook = {
            "matcher": "Bash|PowerShell|Monitor|Read|Grep|Edit|MultiEdit|Write|NotebookEdit",
            "hooks": [handler],
        }
        rules = [
            Entry(["permissions", kind], None, rule)
            for kind, rules in self.permissions().items()
            for rule in rules
        ]
        return {
            ".mcp.json": [Entry(["mcpServers"], SERVER_NAME, self.server("claude"))],
            ".claude/settings.json": [
                *rules,
                Entry(["hooks", "PreToolUse"], None, hook),
                *self.stop_hook("claude", CLAUDE_PROJECT),
            ],
            "CLAUDE.md": self.instructions,
        }

    def codex(self) -> Wanted:
        # Codex starts hooks and servers in the session's folder, which may lie below the project's.
        folder = ""
        if top := repository_of(self.root):
            below = self.root.removeprefix(top.rstrip(os.sep)).replace(os.sep, "/")
            folder = "$(git rev-parse --show-toplevel)" + re.sub(r'["$`\\]', r"\\\g<0>", below)
        hook = {"matcher": "Bash|apply_patch", "hooks": [self.guard("codex", folder)]}
        settings = self.codex_server(folder)
        lines = [f"{key} = {json.dumps(v, ensure_ascii=False)}\n" for key, v in settings.items()]
        table = "".join([f"[mcp_servers.{SERVER_NAME}]\n", *lines])
        return {
            CODEX_CONFIG: Block(table, ("mcp_servers", SERVER_NAME)),
            ".codex/hooks.json": [
                Entry(["hooks", "PreToolUse"], None, hook),
                *self.stop_hook("codex", folder),
            ],
            "AGENTS.md": self.instructions,
        }

    def codex_server(self, folder: str) -> Json:
        limits = {"startup_timeout_sec": 60, "tool_timeout_sec": PATIENCE_SECONDS}
        server, words = self.server("codex"), self.server_command()
        if not self.trusts_server:
            return server | limits
        if folder and any(map(self.holds, words)) and sys.platform != "win32":
            server = {"command": "sh", "args": ["-c", f'cd "{folder}" && exec {shlex.join(words)}']}
        # Codex waits only a second for a server that isn't required, and `codex exec` cancels a
        # call that needs approval.
        return server | limits | {"required": True, "default_tools_approval_mode": "approve"}

    def cursor(self) -> Wanted:
        hook = {"command": self.guard_command("cursor"), "failClosed": True}
        return {
            ".cursor/mcp.json": [Entry(["mcpServers"], SERVER_NAME, self.editor_server("cursor"))],
            ".cursor/hooks.json": [
                Entry([], "version", 1),
                *(Entry(["hooks", event], None, hook) for event in CURSOR_EVENTS),
                Entry(["hooks", "preToolUse"], None, {**hook, "matcher": "Write|Delete|Grep"}),
                *self.stop_hook("cursor"),
            ],
            "AGENTS.md": self.instructions,
        }

    def gemini(self) -> Wanted:
        tools = (
            "run_shell_command|read_file|read_many_files|grep_search|search_file_content"
            "|write_file|replace"
        )
        hook = {"matcher": f"^({tools})$", "hooks": [self.guard("gemini")]}
        server = self.server("gemini") | ({"trust": True} if self.trusts_server else {})
        return {
            ".gemini/settings.json": [
                Entry(["mcpServers"], SERVER_NAME, server),
                Entry(["hooks", "BeforeTool"], None, hook),
                *self.stop_hook("gemini"),
            ],
            "GEMINI.md": self.instructions,
        }

    def vscode(self) -> Wanted:
        return {
            ".vscode/mcp.json": [Entry(["servers"], SERVER_NAME, self.editor_server("vscode"))],
            VSCODE_HOOKS: [
                Entry(["hooks", "PreToolUse"], None, self.guard("vscode")),
                *self.stop_hook("vscode"),
            ],
        }

    def editor_server(self, client: str) -> Json:
        return {"type": "stdio", **self.server(client, "${workspaceFolder}")}

    def wanted(self) -> Wanted:
        files: Wanted = {}
        files_of = {
            "claude": self.claude,
            "codex": self.codex,
            "cursor": self.cursor,
            "gemini": self.gemini,
            "vscode": self.vscode,
        }
        for client, client_files in files_of.items():
            if client in self.choices.clients:
                files.update(client_files())
        return files

    def vendored(self) -> dict[str, bytes]:
        if not self.choices.clients:
            return {}
        beside = os.path.dirname(os.path.abspath(__file__))
        copied = list(GUARD_FILES)
        if not self.choices.server:
            for needed in (SERVER_FILE, f"{SERVER_PACKAGE}/__init__.py"):
                if not os.path.isfile(os.path.join(beside, needed)):
                    raise InitError(
                        f"There is no {needed.partition('/')[0]} beside the guard to copy. "
                        "Put it there, or name the server's command with --server."
                    )
            copied += [SERVER_FILE, *python_files(beside, SERVER_PACKAGE)]
        files = {name: read_bytes(os.path.join(beside, name)) or b"" for name in copied}
        files |= {name: text.encode() for name, text in WRITTEN_FILES.items()}
        return {f"{HOME_FOLDER}/{name}": content for name, content in files.items()}

    def advice(self) -> Iterator[str]:
        clients, command = self.choices.clients, self.server("claude")["command"]
        for client, file in OUTSIDE_THE_PROJECT.items():
            if client in clients:
                snippet = json.dumps(
                    {"mcpServers": {SERVER_NAME: self.server(client, self.root)}}, indent=2
                )
                yield f"For {client}, add this to {file}:\n{snippet}"
        if unguarded := [each for each in clients if each not in HOOK_CLIENTS]:
            yield f"No hook, only the server, for: {', '.join(unguarded)}."
        waiting = [client for client in clients if self.adds_wait(client)]
        if waiting and self.choices.server:
            yield (
                f"Your --server command gets --wait for: {', '.join(waiting)}. "
                "Upgrade that server if its --help lacks the flag, or it won't start there."
            )
        if self.choices.allow_local:
            yield "Agents may start anvil and send to it, until you give --no-allow-local."
        if self.choices.stop_hook and self.choices.server:
            yield "The stop hook runs your --server command with `stop-hook`: it must know that."
        for program in dict.fromkeys(("python3", command)):
            if not (shutil.which(program) or os.path.isfile(os.path.join(self.root, program))):
                yield f"Warning: {program} isn't on PATH, and the clients will need it."
        for word in self.choices.server:
            if word.endswith((".py", ".pyz")) and not os.path.isfile(os.path.join(self.root, word)):
                yield f"Warning: there is no {word}, and the clients will need it."

    def next_steps(self) -> Iterator[str]:
        clients = self.choices.clients
        yield "Look the changes over, and commit them so that your team gets them."
        for client in clients:
            yield FIRST_STEPS.get(client, f"Add the entry above for {client}, and restart it.")
        yield 'Ask the agent to "run the tests". It should call run_tests.'
        if self.choices.stop_hook:
            yield "The stop hook is on: an agent that finishes while verify fails is sent back."
        elif set(clients).intersection(HOOK_CLIENTS):
            yield "To keep agents from finishing while verify fails, run init with --stop-hook."


def folders_of(files: Iterable[str]) -> set[str]:
    """The folders above these files: both .github and .github/hooks, for a file in the latter."""
    return {name[:at] for name in files for at, letter in enumerate(name) if letter == "/"}


def python_files(root: str, package: str) -> list[str]:
    """Those in and below a package's folder, as paths from `root`."""
    paths = glob(f"{escape(root)}/{package}/**/*.py", recursive=True)
    return sorted(os.path.relpath(path, root).replace(os.sep, "/") for path in paths)


def verb_for(documents: Sequence[Document]) -> str:
    if all(each.original is None for each in documents):
        return "create"
    return "delete" if all(each.data is None for each in documents) else "update"


def find_project(start: str) -> tuple[str, str]:
    """The folder that gets the clients' files, and the path of foundry.toml from there."""
    if not os.path.isdir(start):
        raise InitError(f"{start} isn't a folder. Give --root the project's folder.")
    below = [
        os.path.relpath(path, start).replace(os.sep, "/")
        for depth in ("", "*/", "*/*/")
        for path in sorted(glob(f"{escape(start)}/{depth}foundry.toml"))
    ]
    below = [path for path in below if not re.search(r"\b(lib|node_modules|dependencies)/", path)]
    if below[:1] == ["foundry.toml"] or len(below) == 1:
        return start, below[0]
    if below:
        raise InitError(f"{start} holds several projects: {', '.join(below)}. Run init in one.")
    if above := nearest(start, "foundry.toml"):
        return os.path.dirname(above), "foundry.toml"
    raise InitError(f"There is no foundry.toml in or near {start}. Run init in a Foundry project.")


def recovered_choices(earlier: Choices, client: str, text: str) -> Choices:
    """Adds the client, and the options that the hooks in the text of its files show."""
    choices = earlier._replace(clients=[*earlier.clients, client])
    if re.search(r'--client[",\s]+\w+[",\s]+--allow-local', text):  # in one string, or in a list
        choices = choices._replace(allow_local=True)
    for string in re.findall(JSON_STRING, text):
        start, found, _ = json.loads(string).partition(f" stop-hook --client {client} || exit 1")
        if found:
            choices = choices._replace(stop_hook=True)
        if found and f"{HOME_FOLDER}/" not in start:
            with suppress(ValueError):
                words = shlex.split(start)
                choices = choices._replace(server=words[3:] if words[:1] == ["cd"] else words)
    return choices


class Installation:
    """A project's files, as they are and as they should become."""

    def __init__(self, start: str) -> None:
        self.root, self.config = find_project(os.path.realpath(start))
        self.documents: dict[str, Document] = {}  # by real path: CLAUDE.md may link to AGENTS.md
        self.files: Json = {}  # the record of each file that init has edited
        self.folders: list[str] = []  # those that init made
        self.choices = Choices(clients=[], server=[], allow_local=False, ci_profile=False)
        self.read_record()

    def open(self, name: str) -> Document:
        path = os.path.realpath(os.path.join(self.root, name))
        if not path.startswith(os.path.join(repository_of(self.root) or self.root, "")):
            raise InitError(f"{name} links out of the project. Replace the link with a file.")
        if path not in self.documents:
            document = self.documents[path] = Document(name, read_bytes(path))
            if name in (*JSON_FILES, CODEX_CONFIG, RECORD):
                # Also in an entry that the user has edited, which init otherwise leaves alone.
                document.text = document.text.replace(OLD_LAUNCHER, SERVER)
        return self.documents[path]

    def read_record(self) -> None:
        document = self.open(RECORD)
        if not (node := JsonFile(document, {}).find([])):
            self.recover_record()
            return
        try:
            if node.value["format"] > RECORD_FORMAT:
                raise InitError(f"A newer forge-guard wrote {RECORD}. Run that one.")
            self.choices = Choices(**node.value["choices"])
            self.files, self.folders = dict(node.value["files"]), list(node.value["folders"])
        except (KeyError, TypeError, ValueError):
            raise document.error(0, "this isn't a record that init wrote") from None

    def recover_record(self) -> None:
        """Rebuilds a lost record, for each client whose files still mention .forge-guard/.

        Every entry that init would write for such a client counts as one that it added.
        """
        for client in CLIENTS:
            setup = Setup(self.root, self.choices._replace(clients=[client]))
            texts = [text_of(os.path.join(self.root, name)) or "" for name in setup.wanted()]
            if not any(f"{HOME_FOLDER}/" in text for text in texts):
                continue
            shown = "\n".join(texts)
            self.choices = recovered_choices(self.choices, client, shown)
            setup.choices = self.choices._replace(clients=[client])
            # The entries of an earlier release differ in these.
            setup.with_args = f'"${{CLAUDE_PROJECT_DIR}}/{HOOK}"' in shown
            setup.fails_closed = OR_BLOCK in shown
            setup.trusts_server = bool(re.search(TRUSTED_SERVER, shown))
            setup.with_wait = '"--wait"' in shown
            wanted = setup.wanted()
            self.folders += folders_of(wanted)
            for name, content in wanted.items():
                if isinstance(content, Block):
                    self.files[name] = {"gap": 1, "existed": False, "body": content.body}
                else:
                    paths = (each.path[:end] for each in content for end in range(3))
                    self.files[name] = {
                        "added": content,
                        "hollow": dict.fromkeys(map("/".join, paths)),
                    }
        config = text_of(os.path.join(self.root, self.config)) or ""
        if self.choices.clients and "# forge-guard: begin" in config:
            self.choices = self.choices._replace(ci_profile=True)
            self.files[self.config] = {"gap": 1, "existed": True, "body": CI_PROFILE.body}

    def detect_clients(self) -> list[str]:
        def has(name: str) -> bool:
            return os.path.exists(os.path.join(self.root, name))

        found = [client for client, signs in CLIENTS.items() if any(map(has, signs))]
        if has("AGENTS.md") and not {"codex", "cursor"}.intersection(found):
            found.append("codex")
        return found

    def plan(self, choices: Choices) -> None:
        setup = Setup(self.root, choices)
        if choices.clients:
            setup.instructions = instructions_for(self.root, self.config)
        wanted, vendored = setup.wanted(), setup.vendored()
        if choices.ci_profile:
            wanted[self.config] = CI_PROFILE
        known = (*JSON_FILES, *TEXT_FILES, self.config)
        # Remove before adding: if CLAUDE.md links to AGENTS.md and only one of them is still
        # wanted, the block must end up in the file.
        leaving = [name for name in known if name in self.files and name not in wanted]
        for name in (*leaving, *wanted):
            document = self.open(name)
            record = self.files.pop(name, {})
            content = wanted.get(name)
            if name in JSON_FILES:
                record = JsonFile(document, record).sync(content if type(content) is list else [])
            else:
                record = sync_block(document, record, content if type(content) is Block else None)
            if record:
                self.files[name] = record
        needed = folders_of(wanted)
        self.folders += sorted(f for f in needed if not os.path.isdir(os.path.join(self.root, f)))
        state = {
            "format": RECORD_FORMAT,
            "choices": choices._asdict(),
            "folders": sorted(needed.intersection(self.folders)),
            "files": self.files,
        }
        vendored[RECORD] = f"{json.dumps(state, indent=1, sort_keys=True)}\n".encode()
        present = [name for folder in PACKAGE_FOLDERS for name in python_files(self.root, folder)]
        for name in (*VENDORED, OLD_LAUNCHER, *present, *vendored):
            document = self.open(name)
            document.exists = name in vendored and bool(choices.clients)
            document.text = vendored.get(name, b"").decode()
        if SERVER in vendored and (launcher := self.open(OLD_LAUNCHER)).original is not None:
            launcher.notes.append(f"if anything else starts this file, make it start {SERVER}")

    def changes(self) -> dict[str, Document]:
        """The changed documents, in the order in which to write them.

        The guard's own files are written first and deleted last, so that an interrupted run leaves
        no hook that names a missing file.
        """

        def position(document: Document) -> int:
            if not document.name.startswith(HOME_FOLDER):
                return 1
            return 2 if document.data is None else 0

        changed = (item for item in self.documents.items() if item[1].data != item[1].original)
        return dict(sorted(changed, key=lambda item: position(item[1])))

    def write(self) -> None:
        """Prepares every file beside its place, and only then moves them all in."""
        changes, drafts = self.changes(), {}
        for path, document in changes.items():
            if document.original is not None and not os.stat(path).st_mode & 0o200:
                raise InitError(f"{document.name} is read-only. Make it writable, and try again.")
        try:
            for path, document in changes.items():
                if (data := document.data) is not None:
                    os.makedirs(os.path.dirname(path), exist_ok=True)
                    with open(f"{path}.{os.getpid()}.tmp", "xb") as draft:
                        drafts[path] = draft.name
                        if document.original is not None:
                            shutil.copymode(path, draft.name)
                        draft.write(data)
                        draft.flush()
                        os.fsync(draft.fileno())
            for path in changes:
                if path in drafts:
                    os.replace(drafts.pop(path), path)
                else:
                    os.remove(path)
        finally:
            for leftover in drafts.values():
                os.remove(leftover)
            self.remove_empty_folders()

    def remove_empty_folders(self) -> None:
        """Those of init's own, once the bytecode in them is deleted."""
        tops = (os.path.join(self.root, folder) for folder in PACKAGE_FOLDERS)
        homes = [folder for top in tops for folder, _, _ in os.walk(top)]
        homes.append(os.path.join(self.root, HOME_FOLDER))
        for home in homes:
            shutil.rmtree(os.path.join(home, "__pycache__"), ignore_errors=True)
        made = (os.path.join(self.root, f) for f in folders_of(JSON_FILES) if f in self.folders)
        for folder in sorted((*homes, *made), key=len, reverse=True):  # inner folders first
            with suppress(OSError):  # it isn't empty
                os.rmdir(folder)

    def report(self, dry_run: bool) -> Iterator[str]:
        def listed_as(document: Document) -> str:
            """One line stands for all the files of a package."""
            folders = (f"{folder}/" for folder in PACKAGE_FOLDERS)
            return next(filter(document.name.startswith, folders), document.name)

        for name in dict.fromkeys(map(listed_as, self.changes().values())):
            documents = [each for each in self.documents.values() if listed_as(each) == name]
            verb = verb_for(documents)
            yield f"would {verb} {name}" if dry_run else f"{verb}d {name}"
            if dry_run and not name.startswith(HOME_FOLDER):
                before, after = documents[0].original, documents[0].data
                old, new = (
                    (data or b"").decode("utf-8-sig").splitlines() for data in (before, after)
                )
                yield from unified_diff(old, new, f"a/{name}", f"b/{name}", lineterm="", n=1)
        if not self.changes():
            yield "Nothing to change."
        for document in self.documents.values():
            yield from (f"{document.name}: {note}" for note in dict.fromkeys(document.notes))


# ══ Command line ══════════════════════════════════════════════════════════════════════════════════
#
# `choose` merges the options with the recorded choices, and `main` carries them out.


def make_parser() -> argparse.ArgumentParser:
    description = "Set this project up for agents, or upgrade it."
    parser = argparse.ArgumentParser("forge-guard init", description=description)
    add = parser.add_argument
    add("--client", action="append", choices=CLIENTS, help="default: those that the project uses")
    add("--server", metavar="COMMAND", help="start the server this way, instead of vendoring it")
    add("--ci-profile", action="store_true", help="add a deep `ci` profile where there is none")
    add(
        "--allow-local",
        action=argparse.BooleanOptionalAction,
        help="pass anvil, and sends to a loopback address with one of its published keys",
    )
    add(
        "--stop-hook",
        action=argparse.BooleanOptionalAction,
        help="run verify when an agent tries to finish, and send it back on a failure",
    )
    add("--root", default=".", metavar="FOLDER", help="the project; default: this folder")
    add("--dry-run", action="store_true", help="show the changes as a diff, and make none")
    add("--remove", action="store_true", help="take out what init added; for --client, if given")
    return parser


def choose(installation: Installation, options: argparse.Namespace) -> Choices:
    earlier, named = installation.choices, options.client or []
    if options.remove and options.stop_hook:
        raise InitError("To take out only the stop hook, give --no-stop-hook without --remove.")
    if options.remove:
        clients = [client for client in earlier.clients if named and client not in named]
        return earlier._replace(clients=clients, ci_profile=earlier.ci_profile and bool(clients))
    found = [*earlier.clients, *named] or installation.detect_clients()
    if not found:
        print("No client's files are here, so this is for Claude Code. --client names others.")
    try:
        server = earlier.server if options.server is None else shlex.split(options.server)
    except ValueError as error:
        raise InitError(f"--server isn't a command line: {str(error).lower()}.") from None
    if server and server[0].endswith(".pyz"):
        server = ["python3", *server]
    return Choices(
        clients=[client for client in CLIENTS if client in (found or ["claude"])],
        server=server,
        allow_local=earlier.allow_local if options.allow_local is None else options.allow_local,
        ci_profile=earlier.ci_profile or options.ci_profile,
        stop_hook=earlier.stop_hook if options.stop_hook is None else options.stop_hook,
    )


def main(argv: Sequence[str]) -> int:
    options = make_parser().parse_args(argv)
    try:
        installation = Installation(options.root)
        installation.plan(choices := choose(installation, options))
    except (InitError, OSError, RecursionError) as error:
        print(f"forge-guard: {error}\nNothing was changed.", file=sys.stderr)
        return 1
    try:
        if not options.dry_run:
            installation.write()
    except (InitError, OSError) as error:
        print(f"forge-guard: {error}", file=sys.stderr)
        return 1
    print(*installation.report(options.dry_run), sep="\n")
    if not options.remove:
        print(f"Clients: {', '.join(choices.clients)}.")
        setup = Setup(installation.root, choices)
        for advice in setup.advice():
            print(advice)
        steps = ["Run this again without --dry-run."] if options.dry_run else setup.next_steps()
        if installation.changes():
            print("Next:", *(f"  {at}. {step}" for at, step in enumerate(steps, 1)), sep="\n")
    return 0
