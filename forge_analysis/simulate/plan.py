"""The transactions as a person would read them: every account by its name, every call decoded."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from operator import eq

from forge_analysis.replay.artifacts import Artifacts, Program
from forge_analysis.replay.decoding import Spelling
from forge_analysis.simulate.answer import Step
from forge_analysis.simulate.anvil import Anvil
from forge_analysis.simulate.execution import Creation, Transaction, from_hex
from forge_test_mcp import WORD, Json, keccak

CREATE2_FACTORY = "0x4e59b44847b379578588920ca78fbf26c0b4956c"
# The start of an ERC-1167 proxy's code.
CLONE = re.compile(rb"\x36\x3d\x3d\x37\x3d\x3d\x3d\x36\x3d\x73(.{20})\x5a\xf4", re.DOTALL)
DEFAULT_ADMIN = "DEFAULT_ADMIN_ROLE"


def without_metadata(code: bytes) -> bytes:
    """Its last two bytes give the length of solc's note, which changes with any comment."""
    return code[: max(0, len(code) - 2 - int.from_bytes(code[-2:]))] or code


@dataclass(frozen=True)
class PlanSpelling(Spelling):
    """It also reads a call that is given as `bytes`, and names a role and a stand-in."""

    plan: Plan | None = None

    def text(self, label: str, content: bytes) -> str:
        is_a_call = self.plan and label == "bytes" and len(content) % 32 == 4
        entry = is_a_call and self.plan and self.plan.function(None, content)
        return self.applied(entry, content[4:]) if entry else super().text(label, content)

    def decode_one(self, parameter: Json, data: bytes) -> str:
        assert self.plan
        type_, word = parameter["type"], data[:32]
        if type_ in ("bytes32", "uint256") and int.from_bytes(word) in self.plan.stand_ins:
            return f"<the value of {self.plan.stand_ins[int.from_bytes(word)]}>"
        if type_ == "bytes32" and "role" in parameter.get("name", "").lower():
            return self.plan.role_name(word)
        return super().decode_one(parameter, data)


class Plan:
    """`known` names accounts by address, and `stand_ins` gives the variable of each key.

    Accounts that are deployed go by their contracts' names.
    """

    def __init__(
        self,
        anvil: Anvil,
        artifacts: Artifacts,
        transactions: Sequence[Transaction],
        known: Mapping[str, str],
        stand_ins: Mapping[int | str, str],
    ) -> None:
        self.stand_ins = stand_ins
        self.anvil, self.artifacts, self.transactions = anvil, artifacts, transactions
        self.created = {c.address: c for each in transactions for c in each.creations}
        self.program_at = cache(self.find_program_at)
        self.compiled_to = cache(self.find_compiled)
        self.names = {f"0x{0:040x}": "address(0)", CREATE2_FACTORY: "the CREATE2 factory", **known}
        uses = Counter(self.names.values())
        for address, made in self.created.items():
            if address in known:
                continue
            unknown = "clone" if CLONE.match(made.code) else "contract"
            name = program.name if (program := self.program_at(address)) else unknown
            uses[name] += 1
            self.names[address] = f"{name}#{uses[name]}" if uses[name] > 1 else name
        for address in {each.target for each in transactions if each.target and each.data}:
            if address not in self.names and (program := self.program_at(address)):
                self.names[address] = f"{program.name} {address}"
        self.implementations: dict[str, str] = {}  # by proxy, at the end
        self.spelling = PlanSpelling(self.name_of, is_brief=True, names_arguments=True, plan=self)

    def name_of(self, address: int | str) -> str:
        address = address if isinstance(address, str) else f"0x{address:040x}"
        return self.names.get(address, address)

    def find_program_at(self, address: str) -> Program | None:
        made = self.created.get(address)
        return self.compiled_to(
            made.code if made else from_hex(self.anvil.ask("eth_getCode", address, "latest"))
        )

    def find_compiled(self, code: bytes) -> Program | None:
        """Only immutables, libraries' addresses and the metadata may differ from the artifact."""
        alike = [
            program
            for program in self.artifacts.programs("deployedBytecode")
            if len(program.code) == len(code)
            and all(
                ours in (0, byte)
                for ours, byte in zip(without_metadata(program.code), code, strict=False)
            )
        ]
        return max(alike, key=lambda each: sum(map(eq, each.code, code)), default=None)

    def logic_of(self, address: str) -> Program | None:
        """Behind a proxy, that of its implementation."""
        return self.program_at(self.implementations.get(address, address))

    def function(self, address: str | None, data: bytes) -> Json | None:
        own = [self.logic_of(address)] if address else map(self.logic_of, self.implementations)
        paths = [each.path for each in own if each]
        return self.artifacts.function(f"0x{data[:4].hex()}", paths) if len(data) >= 4 else None

    def role_name(self, role: bytes) -> str:
        return self.roles.get(role, f"0x{role.hex()}")

    @property
    def roles(self) -> dict[bytes, str]:
        """A role is usually the hash of its constant's name."""
        programs = filter(None, map(self.logic_of, {*self.created, *self.implementations}))
        getters = {name for each in programs for name in each.function_names.values()}
        names = (name for name in getters if name.isupper() and WORD.fullmatch(name))
        return {bytes(32): DEFAULT_ADMIN} | {keccak(name.encode()): name for name in names}

    def creation_text(self, creation: Creation) -> str:
        if clone := CLONE.match(creation.code):
            return f"new clone of {self.name_of(int.from_bytes(clone[1]))}"
        if not (program := self.program_at(creation.address)):
            return f"new <{len(creation.code)} bytes>"
        inputs = [
            p for each in program.abi if each["type"] == "constructor" for p in each["inputs"]
        ]
        creation_code = next(
            each.code for each in self.artifacts.programs("bytecode") if each.path == program.path
        )
        entry = {"name": f"new {program.name}", "inputs": inputs}
        return self.spelling.applied(entry, creation.init_code[len(creation_code) :])

    def step(self, transaction: Transaction) -> Step:
        target, data, made = transaction.target, transaction.data, transaction.creations
        if made and target in (None, CREATE2_FACTORY):
            call = self.creation_text(made[0])
            call += f" with salt {int.from_bytes(data[:32]):#x}" if target else ""
            target, made = made[0].address, made[1:]
        elif not target:
            call = f"new <{len(data)} bytes>"
        elif entry := self.function(target, data):
            call = self.spelling.applied(entry, data[4:])
        else:
            call = f"0x{data[:4].hex()} with {len(data)} bytes of data" if data else ""
        return Step(
            self.name_of(transaction.sender),
            self.name_of(target) if target else "",
            call,
            transaction.value,
            transaction.gas,
            creates=[self.name_of(each.address) for each in made],
            failure=self.failure_of(transaction),
        )

    def failure_of(self, transaction: Transaction) -> str:
        if not transaction.reverted:
            return transaction.refusal
        data = transaction.revert_data
        entry = self.artifacts.errors.get(data[:4])
        error = self.spelling.applied(entry, data[4:]) if entry else f"0x{data.hex()}"
        return f"it reverts with {error if data else 'no data'}"

    def names_of(self, addresses: Iterable[str]) -> list[str]:
        return list(map(self.name_of, addresses))
