"""The compiled contracts of a project, and the source point of each instruction.

The optimizer shares and inlines code, so a source map can't be taken at its word: the other files
of this folder decide when to believe it.
"""

from __future__ import annotations

import bisect
import json
import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache, cached_property, lru_cache
from itertools import chain, filterfalse
from operator import eq
from pathlib import Path
from typing import NamedTuple

from forge_analysis.replay.opcodes import PUSH0, PUSH32
from forge_analysis.replay.source_points import UNKNOWN, SourcePoint, Stack
from forge_analysis.replay.steps import EvmCall
from forge_analysis.solidity.outline import Outline, Statement, outline_of
from forge_analysis.solidity.paths import MOCK
from forge_analysis.solidity.tokens import Span
from forge_test_mcp import (
    FRAMEWORK,
    Json,
    SourceTree,
    TestId,
    artifacts_in,
    bytecode_of,
    cache_file,
    holds_tests,
    keccak,
    methods_of,
    read_json,
    read_text,
    search_file,
    source_hashes,
)

DEPLOYS = re.compile(r"\bnew\s+(?!bytes\b|string\b)[\w.]+\s*[({]|\.creationCode\b")


def decode_source_map(source_map: str) -> Iterator[tuple[int, int, int]]:
    """The start, length and file of each instruction. An empty field repeats the one before."""
    last = 0, 0, -1
    for entry in source_map.split(";"):
        if entry:
            start, length, file, *_ = f"{entry}::".split(":")
            last = int(start or last[0]), int(length or last[1]), int(file or last[2])
        yield last


def instruction_starts(code: bytes) -> Iterator[int]:
    pc = 0
    while pc < len(code):
        yield pc
        pc += 1 + (code[pc] - PUSH0 if PUSH0 <= code[pc] <= PUSH32 else 0)  # a PUSH carries data


@lru_cache(maxsize=24)  # from one call to the next, most contracts stay as they are
def ranges_by_pc(code: bytes, source_map: bytes) -> dict[int, tuple[int, int, int]]:
    ranges = decode_source_map(source_map.decode())
    return dict(zip(instruction_starts(code), ranges, strict=False))


SHIFTS_TRIED, RANGES_TO_CONFIRM_A_SHIFT = 5, 3


class Stretch(NamedTuple):
    """A part of a file that forge moved by `shift` bytes, but didn't change."""

    start: int
    end: int
    shift: int


def relinking(outline: Outline, ranges: set[tuple[int, int]]) -> Callable[[int], int]:
    """Translate offsets in a test file that `dynamic_test_linking` rewrote for the compiler.

    forge lengthens each statement that deploys, which shifts all the text after it. For each
    stretch between two such statements, guess the shift by matching the lengths of the source map's
    ranges with those of the statements. An offset that can't be placed becomes -1.
    """
    statements = [each for member in outline.members for each in outline.statements(member)]
    spans = [Span(each.start, each.end) for each in statements]
    sites = [span for span in spans if DEPLOYS.search(outline.text, *span)]
    spans += [member.span for member in outline.members]
    tokens, starts = {token.start for token in outline.tokens}, {start for start, _ in ranges}
    by_length: dict[int, list[int]] = {}
    for start, length in ranges:
        by_length.setdefault(length, []).append(start)

    def shift_of(begin: int, end: int, least: int) -> int | None:
        votes = Counter(
            start - span.start
            for span in spans
            if begin <= span.start and span.end <= end
            for start in by_length.get(span.end - span.start, ())
            if start - span.start >= least
        )
        for shift, _ in votes.most_common(SHIFTS_TRIED):
            inside = [start - shift for start in starts if begin <= start - shift < end]
            if len(inside) >= RANGES_TO_CONFIRM_A_SHIFT and tokens.issuperset(inside):
                return shift
        return None

    edges = [0, *(edge for site in sites for edge in site), len(outline.text)]
    pieces = [Stretch(0, edges[1], 0)]
    for begin, end in zip(edges[2::2], edges[3::2], strict=True):
        if (shift := shift_of(begin, end, pieces[-1].shift)) is not None:
            pieces.append(Stretch(begin, end, shift))

    def translate(offset: int) -> int:
        index = bisect.bisect(pieces, offset, key=lambda piece: piece.start + piece.shift) - 1
        _, end, shift = pieces[index]
        if offset - shift < end:
            return offset - shift
        site = max((length for start, length in ranges if start == end + shift), default=0)
        return end if offset - shift < end + site else -1

    return translate


def signature_of(entry: Json) -> str:
    def type_of(parameter: Json) -> str:
        inner = ",".join(map(type_of, parameter.get("components", ())))
        return str(parameter["type"]).replace("tuple", f"({inner})")

    return f"{entry['name']}({','.join(map(type_of, entry['inputs']))})"


BUILT_IN_ERRORS: list[Json] = [
    {"name": "Error", "inputs": [{"type": "string"}]},
    {"name": "Panic", "inputs": [{"type": "uint256"}]},
]


def abi_in(artifact: Path) -> list[Json]:
    """Without parsing the rest, which is most of the file."""
    found = search_file(artifact, rb'(?s)\A\{\s*"abi":\s*(\[.*?\]),\s*"bytecode"')
    return list(json.loads(found or b"[]"))


class Program:
    """An artifact's creation or runtime code, and the point of each of its instructions."""

    def __init__(self, artifacts: Artifacts, path: Path, part: str, code: bytes) -> None:
        self.artifacts, self.path, self.part, self.code = artifacts, path, part, code
        self.point = cache(self.find_point)
        self.point_at = cache(self.find_point_at)
        self.translator = cache(self.find_translator)
        self.callees = cache(self.find_callees)

    @cached_property
    def source_ranges(self) -> dict[int, tuple[int, int, int]]:
        """By pc: the start, the length and the file's id."""
        pattern = rb'"%b":\s*\{[^{]*?"sourceMap":\s*"([^"]*)"' % self.part.encode()
        return ranges_by_pc(self.code, search_file(self.path, pattern) or b"")

    @cached_property
    def statements_with_code(self) -> set[Statement | None]:
        one_of_each = {where: pc for pc, where in self.source_ranges.items()}.values()
        return {point.statement for point in map(self.point, one_of_each) if point}

    @property
    def name(self) -> str:
        return self.artifacts.contracts[self.path][1]

    @property
    def abi(self) -> list[Json]:
        return self.artifacts.abi_of(self.path)

    @cached_property
    def events(self) -> dict[int, Json]:
        """By their first topic."""
        events = [entry for entry in self.abi if entry["type"] == "event"]
        return {int.from_bytes(keccak(signature_of(each).encode())): each for each in events}

    @cached_property
    def function_names(self) -> dict[str, str]:
        methods = self.artifacts.methods_of(self.path)
        return {f"0x{selector}": name.partition("(")[0] for name, selector in methods.items()}

    def find_translator(self, file_id: int, outline: Outline) -> Callable[[int], int]:
        if not (self.artifacts.relinked and self.artifacts.is_test(outline.file)):
            return lambda offset: offset
        return relinking(
            outline, {each[:2] for each in self.source_ranges.values() if each[2] == file_id}
        )

    def find_point(self, pc: int) -> SourcePoint | None:
        start, _, file_id = self.source_ranges.get(pc, (0, 0, -1))
        return self.point_at(file_id, start)

    def find_point_at(self, file_id: int, start: int) -> SourcePoint | None:
        if not (file := self.artifacts.source_of(self.path, file_id)):  # generated by the compiler
            return None
        outline = self.artifacts.outline(file)
        offset = self.translator(file_id, outline)(start)
        return self.artifacts.point(outline, offset) if offset >= 0 and outline.text else UNKNOWN

    def entry(self, call: EvmCall) -> str | None:
        """The name of the function that was called: empty if there is none, None in a creation."""
        return None if call.creates else self.function_names.get(call.data[:10], "")

    def first_frame(self, entry: str | None) -> Stack:
        """`via_ir` may map no instruction at all to the function that was called."""
        starts = self.functions.get(entry or "", []) if self.artifacts.via_ir else []
        return (starts[0],) if len(starts) == 1 else ()

    def find_callees(self, point: SourcePoint) -> list[SourcePoint]:
        """The functions that a statement may call, or the modifiers in a function's head."""
        if not point.statement:
            return [
                each
                for name in sorted(point.member.attributes)
                for each in self.functions.get(name, ())
            ]
        return [
            callee
            for call in point.statement.calls
            for callee in self.functions.get(call.name, ())
            if callee.member.owner.kind in ("library", "")
            or call.receiver in ("", "super", callee.member.owner.name)
        ]

    @property
    def source_files(self) -> Iterable[str]:
        """All that it was compiled from."""
        return source_hashes(self.path, self.artifacts.tree)

    @cached_property
    def functions(self) -> dict[str, list[SourcePoint]]:
        """By name, the start of each function in the sources of this code."""
        ids = {file_id for _, _, file_id in self.source_ranges.values()}
        files = {self.artifacts.source_of(self.path, file_id) for file_id in ids}
        if self.artifacts.optimized:  # it may inline all of a file's code without a trace
            files |= set(filter(self.artifacts.is_suspectable, self.source_files))
        found: dict[str, list[SourcePoint]] = {}
        for outline in map(self.artifacts.outline, sorted(filterfalse(FRAMEWORK.search, files))):
            for member in outline.members:
                if member.is_function:
                    start = SourcePoint(outline, member, member.tokens[0].start, None)
                    found.setdefault(member.name, []).append(start)
        return found


class Artifacts:
    """The compiled contracts of a project, and their sources."""

    def __init__(self, tree: SourceTree, since: float) -> None:
        root, config = tree.root, tree.config
        self.tree, self.root, self.config, self.since = tree, root, config, since
        built = artifacts_in(read_json(cache_file(root, config)), root / config["out"])
        self.builds = {each.path: each.record["build_id"] for each in built}
        self.contracts = {each.path: (each.file, each.name) for each in built}
        self.abi_of, self.methods_of = cache(abi_in), cache(methods_of)
        self.with_code = cache(self.find_deployed)
        self.relinked = bool(config.get("dynamic_test_linking"))
        self.via_ir = bool(config.get("via_ir"))
        self.optimized = self.via_ir or config.get("optimizer")
        self.outline = cache(self.read_outline)
        self.point = cache(self.find_point)
        self.programs = cache(self.read_programs)
        self.matching = cache(self.find_program)
        self.is_test = cache(lambda file: holds_tests(file, root, config))
        self.is_suspectable = cache(self.is_production_code)
        self.is_dependency = cache(self.is_in_a_library_folder)
        self.source_of = cache(self.find_source)
        self.build_info = cache(read_json)

    def is_production_code(self, file: str) -> bool:
        return not (self.is_test(file) or FRAMEWORK.search(file) or MOCK.search(file))

    @cached_property
    def errors(self) -> dict[bytes, Json]:
        """By selector, each one's entry in an ABI."""
        entries = (entry for path in self.builds for entry in self.abi_of(path))
        errors = (*BUILT_IN_ERRORS, *(entry for entry in entries if entry["type"] == "error"))
        return {keccak(signature_of(entry).encode())[:4]: entry for entry in errors}

    def function(self, selector: str, first: Iterable[Path] = ()) -> Json | None:
        """Its entry in the ABI of one of these artifacts, or else of any."""
        for path in chain(first, self.builds):
            for signature, known in self.methods_of(path).items():
                if known == selector[2:]:
                    entries = (each for each in self.abi_of(path) if each["type"] == "function")
                    if entry := next((e for e in entries if signature_of(e) == signature), None):
                        return entry
        return None

    def isolates(self, test: TestId) -> bool:
        """Whether `isolate` is on for a test: by a comment on it or its suite, or in the config."""
        outline = self.outline(test.file)
        members = [each for each in outline.members if each.owner.name == test.contract]
        starts = [each.owner.start for each in members[:1]]
        starts += [each.span.start for each in members if each.name == test.name]
        comments = "".join(map(outline.comments_before, starts))
        inline = re.findall(r"forge-config:\s*\w+\.isolate\s*=\s*(\w+)", comments)
        return inline[-1] == "true" if inline else bool(self.config.get("isolate"))

    def is_in_a_library_folder(self, file: str) -> bool:
        return any(
            (self.root / file).is_relative_to(self.root / lib) for lib in self.config["libs"]
        )

    def read_outline(self, file: str) -> Outline:
        """Empty for what isn't Solidity, and for a file edited since it was compiled."""
        with suppress(OSError):
            edited = self.since < (self.root / file).stat().st_mtime <= time.time()
            if file.endswith(".sol") and not edited:
                return outline_of(file, read_text(self.root / file))
        return Outline(file, "")

    def find_source(self, artifact: Path, file_id: int) -> str:
        """A file id means something only within the compilation that made the artifact."""
        folder = self.config.get("build_info_path") or Path(self.config["out"], "build-info")
        info = self.build_info(self.root / folder / f"{self.builds[artifact]}.json")
        return str(info.get("source_id_to_path", {}).get(str(file_id), "")).replace("\\", "/")

    def find_point(self, outline: Outline, offset: int) -> SourcePoint | None:
        member = outline.member_at(offset)
        return (
            SourcePoint(outline, member, offset, outline.statement_at(member, offset))
            if member
            else None
        )

    def read_programs(self, part: str) -> list[Program]:
        codes = {path: bytecode_of(path, part) for path in self.builds}
        return [Program(self, path, part, code) for path, code in codes.items() if code]

    def find_deployed(self, code: bytes) -> Program | None:
        """Immutables change some bytes of the code, but never its length."""
        alike = [each for each in self.programs("deployedBytecode") if len(each.code) == len(code)]
        return max(alike, key=lambda each: sum(map(eq, each.code, code)), default=None)

    def program_of(self, call: EvmCall, deployed: Mapping[str, bytes]) -> Program | None:
        if call.creates:
            return self.matching("bytecode", frozenset(call.steps), bytes.fromhex(call.data[2:]))
        return self.matching("deployedBytecode", frozenset(call.steps), deployed.get(call.address))

    def find_program(self, part: str, ran: frozenset[int], code: bytes | None) -> Program | None:
        """Match by the opcodes that ran, which immutables, linking and `vm.etch` don't change."""
        highest = max(ran, default=-1) >> 8
        fitting = [
            program
            for program in self.programs(part)
            if 0 <= highest < len(program.code)
            and all(program.code[step >> 8] == step & 0xFF for step in ran)
        ]
        if code and len(fitting) > 1:
            likeness = {each: sum(map(eq, each.code, code)) / len(each.code) for each in fitting}
            fitting = [each for each in fitting if likeness[each] == max(likeness.values())]
        if len(fitting) == 1:
            return fitting[0]
        readings = {tuple(each.point(step >> 8) for step in ran) for each in fitting[:8]}
        return fitting[0] if len(readings) == 1 and len(fitting) <= 8 else None
