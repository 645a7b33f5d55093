"""Which variables a storage slot holds, by solc's layout and the hashes that a test computed."""

from __future__ import annotations

import bisect
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from forge_analysis.replay.decoding import Spelling
from forge_analysis.solidity.layouts import Layout
from forge_test_mcp import Json, keccak

FARTHEST = 2**64  # slots from a hash; two hashes are never this close
Path = tuple[str, ...]  # such as ("orders", "[3]", ".price")


def word_type(label: str, size: int = 32) -> Json:
    return {"label": label, "encoding": "inplace", "numberOfBytes": str(size)}


class Variable(NamedTuple):
    """One value in a slot, such as `orders[3].price`."""

    path: Path
    type: Json
    offset: int = 0  # in bytes, from the right
    head: int | None = None  # for a `string` or a `bytes`, the slot with its length

    @property
    def name(self) -> str:
        return "".join(self.path)

    @property
    def under_any_key(self) -> Path:
        return tuple("[]" if part[0] == "[" else part for part in self.path)

    @property
    def size(self) -> int:
        return min(int(self.type["numberOfBytes"]), 32)

    @property
    def mask(self) -> int:
        return (1 << 8 * self.size) - 1 << 8 * self.offset

    @property
    def is_text(self) -> bool:
        """Whether it is a `string` or a `bytes`."""
        return bool(self.type["encoding"] == "bytes")

    def bits_of(self, word: int) -> int:
        return (word & self.mask) >> 8 * self.offset

    def text_in(self, word: int, spelling: Spelling) -> str:
        if not self.is_text:
            return spelling.value(self.type["label"], self.bits_of(word), self.size)
        if word & 1:
            return f"<{word >> 1} bytes>"
        return spelling.text(self.type["label"], word.to_bytes(32)[: (word & 0xFF) >> 1])


ERC_1967 = {
    int.from_bytes(keccak(f"eip1967.proxy.{name}".encode())) - 1: name
    for name in ("implementation", "admin", "beacon")
}


def undeclared(slot: int) -> Variable:
    if slot in ERC_1967:
        return Variable((f"ERC-1967 {ERC_1967[slot]}",), word_type("address", 20))
    return Variable((f"slot {slot}" if slot < 2**32 else f"slot {slot:#066x}",), word_type("word"))


def first_slot_of_content(slot: int) -> int:
    return int.from_bytes(keccak(slot.to_bytes(32)))


def slots_of(type_: Json) -> int:
    return (int(type_["numberOfBytes"]) + 31) // 32


class StorageNames:
    """`declared` are the layout's variables, or its transient ones."""

    def __init__(
        self,
        layout: Layout,
        declared: Sequence[Json],
        preimages: Mapping[int, bytes],
        spelling: Spelling,
    ) -> None:
        self.types, self.declared, self.spelling = layout.types, declared, spelling
        self.preimages, self.hashes = preimages, sorted(preimages)

    def variables_in(self, slot: int) -> list[Variable]:
        variables = []
        for each in self.values_at(slot):
            if each.type["encoding"] == "dynamic_array":
                variables.append(Variable((*each.path, ".length"), word_type("uint256")))
            elif each.is_text and each.head is None:
                variables.append(each._replace(head=slot))
            elif each.type["encoding"] != "mapping":
                variables.append(each)
        return variables

    def values_at(self, slot: int) -> Iterator[Variable]:
        for each in self.declared:
            distance = slot - int(each["slot"])
            yield from self.within((each["label"],), each["type"], distance, each["offset"])
        index = bisect.bisect(self.hashes, slot) - 1
        if index < 0 or (distance := slot - self.hashes[index]) > FARTHEST:
            return
        hashed = self.preimages[self.hashes[index]]
        key, parent = hashed[:-32], int.from_bytes(hashed[-32:])
        for path, type_, *_ in self.values_at(parent):
            if type_["encoding"] == "mapping":
                key_text = self.key_text(self.types[type_["key"]], key)
                yield from self.within((*path, f"[{key_text}]"), type_["value"], distance)
            elif type_["encoding"] == "dynamic_array" and not key:
                yield from self.elements(path, type_["base"], distance, FARTHEST)
            elif type_["encoding"] == "bytes" and not key:
                yield Variable(path, type_, head=parent)

    def within(
        self, path: Path, type_id: str, distance: int, offset: int = 0
    ) -> Iterator[Variable]:
        """The parts of a value that lie this many slots after its start."""
        type_ = self.types[type_id]
        if not 0 <= distance < slots_of(type_):
            return
        if "members" in type_:
            for each in type_["members"]:
                member, inside = (*path, f".{each['label']}"), distance - int(each["slot"])
                yield from self.within(member, each["type"], inside, each["offset"])
        elif "base" in type_ and type_["encoding"] == "inplace":
            length = int(type_["label"].rpartition("[")[2].rstrip("]"))
            yield from self.elements(path, type_["base"], distance, length)
        else:
            yield Variable(path, type_, offset)

    def elements(self, path: Path, type_id: str, distance: int, length: int) -> Iterator[Variable]:
        type_ = self.types[type_id]
        size = int(type_["numberOfBytes"])
        if size > 16:
            index, inside = divmod(distance, slots_of(type_))
            yield from self.within((*path, f"[{index}]"), type_id, inside)
            return
        first = distance * (32 // size)
        for index in range(first, min(first + 32 // size, length)):
            yield Variable((*path, f"[{index}]"), type_, (index - first) * size)

    def key_text(self, type_: Json, key: bytes) -> str:
        if type_["encoding"] == "bytes":
            return self.spelling.text(type_["label"], key)
        return self.spelling.word(type_["label"], int.from_bytes(key))
