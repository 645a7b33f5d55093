"""The source's own names for what a replay saw: accounts, variables and calls."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, cached_property

from forge_analysis.replay.artifacts import Program
from forge_analysis.replay.decoding import Spelling, head_size
from forge_analysis.replay.opcodes import SSTORE
from forge_analysis.replay.replay import Replay
from forge_analysis.replay.values import CallContext, Value
from forge_analysis.replay.variables import (
    StorageNames,
    Variable,
    first_slot_of_content,
    undeclared,
)
from forge_analysis.solidity.known_layouts import KnownLayouts
from forge_analysis.solidity.layouts import Layout
from forge_test_mcp import FRAMEWORK, Json

# `address constant ANN = address(0xA1);` and `Feed constant FEED = Feed(address(0xFEED));`
ADDRESS_CONSTANT = re.compile(
    r"\b(?:constant|immutable)(?:\s+\w+)*\s+(\w+)\s*=\s*(?:\w+\(\s*)*?"
    r"(?:address\(\s*(0x[0-9a-fA-F]+|[1-9]\d*)|(0x[0-9a-fA-F]{40}))[\s)]*;"
)


class Names:
    def __init__(self, replay: Replay, layouts: KnownLayouts) -> None:
        self.replay, self.layouts, self.artifacts = replay, layouts, replay.artifacts
        self.storage_names = cache(self.make_storage_names)
        self.variables_in = cache(self.find_variables)

    def layout_of(self, program: Program) -> Layout | None:
        return self.layouts.of(*self.artifacts.contracts[program.path])

    @cached_property
    def exact(self) -> Spelling:
        programs = {each.program for each in self.replay.machine.contexts if each.program}
        enums: dict[str, list[str]] = {}
        for layout in filter(None, map(self.layout_of, programs)):
            for label, members in layout.enums.items():
                enums[label] = [*members] if enums.get(label, members) == members else []
        return Spelling(self.account, enums)

    @cached_property
    def brief(self) -> Spelling:
        return replace(self.exact, is_brief=True)

    # ── Accounts

    def account(self, address: int | str) -> str:
        address = address if isinstance(address, str) else f"0x{address:040x}"
        return self.accounts.get(address, address)

    @cached_property
    def accounts(self) -> dict[str, str]:
        """By address: its label, or else the suite's name for it, or else its contract's name."""
        trace, names = self.replay.trace, {f"0x{0:040x}": "address(0)"}
        programs = ((each, self.artifacts.with_code(code)) for each, code in trace.deployed.items())
        candidates = [
            *trace.labels.items(),
            (trace.suite_address, "test"),
            *self.variables_of_the_suite(),
            *self.constants_of_the_tests(),
            *((address, program.name) for address, program in programs if program),
        ]
        uses: Counter[str] = Counter()
        for address, name in candidates:
            if address not in names:
                uses[name] += 1
                names[address] = f"{name}#{uses[name]}" if uses[name] > 1 else name
        return names

    def is_the_name_of_its_value(self, variable: Variable, word: int) -> bool:
        """Then there is nothing to say of it: `vault` holds `vault`."""
        return self.accounts.get(f"0x{variable.bits_of(word):040x}") == variable.name

    def variables_of_the_suite(self) -> Iterator[tuple[str, str]]:
        """Those that only ever held one address."""
        held: dict[str, set[int]] = {}
        for write in self.replay.machine.accesses:
            access, program = write.detail, write.detail.context.program
            is_own = write.kind == SSTORE and access.address == self.replay.trace.suite_address
            if is_own and program and (layout := self.layout_of(program)):
                names = StorageNames(layout, layout.variables, {}, Spelling())
                for each in names.variables_in(access.slot):
                    if each.type["label"].startswith(("address", "contract ")):
                        held.setdefault(each.name, set()).add(each.bits_of(write.number))
        for name, numbers in held.items():
            if len(addresses := numbers - {0}) == 1:
                yield f"0x{addresses.pop():040x}", name

    def constants_of_the_tests(self) -> Iterator[tuple[str, str]]:
        tree, own = self.artifacts.tree, self.replay.trace.result.id.file
        for file in sorted(tree.reach(own) & tree.files.keys(), key=lambda f: (f != own, f)):
            if self.artifacts.is_test(file) and not FRAMEWORK.search(file):
                for name, short, whole in ADDRESS_CONSTANT.findall(tree.files[file].code):
                    yield f"0x{int(short or whole, 0):040x}", name

    # ── Storage

    @cached_property
    def preimages(self) -> dict[int, bytes]:
        """The optimizer works out where an array's elements are, so no step hashes its slot."""
        machine = self.replay.machine
        slots = {each.detail.slot for each in machine.accesses} if self.artifacts.optimized else ()
        return {first_slot_of_content(s): s.to_bytes(32) for s in slots} | machine.preimages

    def make_storage_names(self, program: Program, is_transient: bool) -> StorageNames | None:
        if not (layout := self.layout_of(program)):
            return None
        declared = layout.transient if is_transient else layout.variables
        return StorageNames(layout, declared, self.preimages, self.exact)

    def programs_on(self, account: str) -> list[Program]:
        """All that ran on its storage, the latest first, and then its own code."""
        ran = (c.program for c in reversed(self.replay.machine.contexts) if c.address == account)
        own = self.artifacts.with_code(self.replay.trace.deployed.get(account, b""))
        return list(dict.fromkeys(filter(None, (*ran, own))))

    def find_variables(
        self, program: Program | None, account: str, slot: int, is_transient: bool
    ) -> list[Variable]:
        for each in filter(None, (program, *self.programs_on(account))):
            names = self.storage_names(each, is_transient)
            if names and (variables := names.variables_in(slot)):
                return variables
        return [undeclared(slot)]

    def variables(self, access: Value, mask: int = -1) -> list[Variable]:
        """Those in some bits of a slot, by the layout of the code that read or wrote it."""
        at = access.detail
        found = self.variables_in(at.context.program, at.address, at.slot, at.is_transient)
        return [each for each in found if each.mask & mask]

    # ── Calls

    def function(self, account: str, data: bytes) -> Json | None:
        """Its entry in an ABI: best in that of the code behind the account, as for a proxy."""
        selector = f"0x{data[:4].hex()}"
        own = (each.path for each in self.programs_on(account))
        return self.artifacts.function(selector, own) if len(data) >= 4 else None

    def call(self, account: str, data: bytes, spelling: Spelling, value: int = 0) -> str:
        """Such as `vault.deposit{value: 5}(ann)`."""
        ether = f"{{value: {spelling.number(value)}}}" if value else ""
        if entry := self.function(account, data):
            text = spelling.applied(entry | {"name": entry["name"] + ether}, data[4:])
        else:
            text = f"call{ether}({spelling.text('bytes', data) if data else ''})"
        return f"{self.account(account)}.{text}"

    def mocked(self, account: str, prefix: bytes) -> str:
        """The calls whose data starts like this. A selector alone stands for any arguments."""
        entry = self.function(account, prefix)
        if entry and len(prefix) < 4 + sum(map(head_size, entry["inputs"])):
            given = self.brief.decode(entry["inputs"][: (len(prefix) - 4) // 32], prefix[4:])
            return f"{self.account(account)}.{entry['name']}({', '.join([*given, '…'])})"
        return self.call(account, prefix, self.brief)

    def call_of(self, context: CallContext, spelling: Spelling) -> str:
        call, program = context.call, context.program
        data = bytes.fromhex(call.data[2:])
        if not call.creates:
            return self.call(call.address, data, spelling, call.value)
        if not program:
            return f"new {self.account(call.address)}"
        inputs = [
            p for each in program.abi if each["type"] == "constructor" for p in each["inputs"]
        ]
        ether = f"{{value: {spelling.number(call.value)}}}" if call.value else ""
        entry = {"name": f"new {program.name}{ether}", "inputs": inputs}
        text, name = spelling.applied(entry, data[len(program.code) :]), self.account(call.address)
        return f"{name} = {text}" if call.ok and name != program.name else text

    def result_of(self, context: CallContext, spelling: Spelling) -> str:
        """What it returned, if its ABI says."""
        call = context.call
        entry = None if call.creates else self.function(call.address, bytes.fromhex(call.data[2:]))
        if not entry or call.output == "0x":
            return ""
        values = spelling.decode(entry.get("outputs", ()), bytes.fromhex(call.output[2:]))
        return f"({', '.join(values)})" if len(values) > 1 else "".join(values)

    def error(self, data: bytes, spelling: Spelling) -> str:
        if not (entry := self.artifacts.errors.get(data[:4])):
            return spelling.text("bytes", data) if data else "no data"
        if entry["name"] == "Panic":
            return f"Panic({int.from_bytes(data[4:]):#04x})"
        return spelling.applied(entry, data[4:])
