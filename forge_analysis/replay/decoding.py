"""Values as text, by their declared types: words of storage, ABI-encoded data and events."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from forge_analysis.replay.opcodes import WORD_MASK, signed
from forge_analysis.replay.steps import Log
from forge_test_mcp import Json

Parameter = Json  # as in an ABI: its `type`, and maybe `name`, `indexed` and `components`
ITEMS_SHOWN = 8
LONGEST_BRIEF_BYTES = 36


def parts_of(parameter: Parameter) -> list[Parameter] | None:
    """The members of a tuple or of an array of fixed length."""
    if array := re.fullmatch(r"(.*)\[(\d+)\]", parameter["type"]):
        return [parameter | {"type": array[1]}] * int(array[2])
    return parameter["components"] if parameter["type"] == "tuple" else None


def is_dynamic(parameter: Parameter) -> bool:
    has_a_length = parameter["type"] in ("bytes", "string") or parameter["type"].endswith("[]")
    return has_a_length or any(map(is_dynamic, parts_of(parameter) or ()))


def head_size(parameter: Parameter) -> int:
    parts = None if is_dynamic(parameter) else parts_of(parameter)
    return sum(map(head_size, parts)) if parts else 32


def label_of(parameter: Parameter) -> str:
    """As a storage layout would name its type."""
    declared = parameter.get("internalType", "").partition("[")[0]
    return str(declared if declared.startswith("enum ") else parameter["type"])


def brief_number(number: int) -> str:
    """Exact, and shorter where it is round: 1400e18, 2.5e18."""
    if number == WORD_MASK:
        return "type(uint256).max"
    if not 10**15 <= abs(number) < 10**30 or number % 10**12:
        return str(number)
    whole, fraction = divmod(abs(number), 10**18)
    digits = f"{whole}.{fraction:018}".rstrip("0").rstrip(".")
    return f"{'-' if number < 0 else ''}{digits}e18"


@dataclass(frozen=True)
class Spelling:
    """No value is ever cut in the middle: the redactor wouldn't know half of a secret."""

    account: Callable[[int], str] = "0x{:040x}".format
    enums: Mapping[str, Sequence[str]] = field(default_factory=dict)
    is_brief: bool = False
    names_arguments: bool = False

    def number(self, number: int) -> str:
        return brief_number(number) if self.is_brief else str(number)

    def text(self, label: str, content: bytes) -> str:
        """Of a `string` or a `bytes`."""
        if label == "string":
            return json.dumps(content.decode(errors="replace"), ensure_ascii=False)
        is_long = self.is_brief and len(content) > LONGEST_BRIEF_BYTES
        return f"<{len(content)} bytes>" if is_long else f"0x{content.hex()}"

    def value(self, label: str, bits: int, size: int = 32) -> str:
        """`size` bytes that hold a value of a type such as `int8`, `bool` or `enum Side`."""
        if label.startswith(("address", "contract ")):
            return self.account(bits)
        if label == "bool":
            return "true" if bits else "false"
        if label.startswith("enum "):
            members = self.enums.get(label, ())
            return members[bits] if bits < len(members) else str(bits)
        if re.fullmatch(r"u?int\d*", label):
            return self.number(signed(bits, 8 * size) if label[0] == "i" else bits)
        return f"0x{bits:0{2 * size}x}"

    def word(self, label: str, word: int) -> str:
        """As the stack and the ABI hold it: `bytes4` is on the left."""
        if (size := label.removeprefix("bytes")).isdigit():
            return self.value(label, word >> 8 * (32 - int(size)), int(size))
        return self.value(label, word % 2**160 if label == "address" else word)

    def decode(self, parameters: Sequence[Parameter], data: bytes) -> list[str]:
        """ABI-encoded values. Data that is too short counts as zeros."""
        texts, offset = [], 0
        for parameter in parameters:
            start = int.from_bytes(data[offset : offset + 32]) if is_dynamic(parameter) else offset
            texts.append(self.decode_one(parameter, data[min(start, len(data)) :]))
            offset += head_size(parameter)
        return texts

    def decode_one(self, parameter: Parameter, data: bytes) -> str:
        type_, number = parameter["type"], int.from_bytes(data[:32].ljust(32, b"\0"))
        if type_.endswith("[]"):
            shown = [parameter | {"type": type_[:-2]}] * min(number, ITEMS_SHOWN)
            more = f", … {number - ITEMS_SHOWN} more" if number > ITEMS_SHOWN else ""
            return f"[{', '.join(self.decode(shown, data[32:]))}{more}]"
        if parts := parts_of(parameter):
            items = ", ".join(self.decode(parts, data))
            return f"({items})" if type_ == "tuple" else f"[{items}]"
        if type_ in ("string", "bytes"):
            return self.text(type_, data[32 : 32 + min(number, len(data))])
        return self.word(label_of(parameter), number)

    def applied(self, entry: Json, data: bytes) -> str:
        """A call or an error, given its entry in an ABI and the data after its selector."""
        texts = self.decode(entry["inputs"], data)
        if self.names_arguments:
            pairs = zip((each.get("name") for each in entry["inputs"]), texts, strict=True)
            texts = [f"{name}: {text}" if name else text for name, text in pairs]
        return f"{entry['name']}({', '.join(texts)})"

    def event_fields(self, log: Log, events: Mapping[int, Json]) -> tuple[str, dict[str, str]]:
        """Its name, and each field as text."""
        entry = declaration_of(log, events)
        plain = iter(self.decode([p for p in entry["inputs"] if not p["indexed"]], log.data))
        topics, fields = iter(log.topics[1:]), {}
        for number, parameter in enumerate(entry["inputs"]):
            if parameter["indexed"]:
                is_hashed = is_dynamic(parameter) or parts_of(parameter)
                text = self.word("bytes32" if is_hashed else label_of(parameter), next(topics))
            else:
                text = next(plain)
            fields[parameter["name"] or str(number)] = text
        return entry["name"], fields

    def event(self, log: Log, events: Mapping[int, Json]) -> str:
        name, fields = self.event_fields(log, events)
        return f"{name}({', '.join(f'{field}: {text}' for field, text in fields.items())})"


def declaration_of(log: Log, events: Mapping[int, Json]) -> Json:
    """Its entry among these of an ABI; or else one for its raw topics and data."""
    entry = events.get(log.topics[0]) if log.topics else None
    if entry and sum(each["indexed"] for each in entry["inputs"]) == len(log.topics) - 1:
        return entry
    topics = [
        {"name": f"topic{n}", "type": "bytes32", "indexed": True} for n in range(1, len(log.topics))
    ]
    words = [
        {"name": f"word{n}", "type": "bytes32", "indexed": False}
        for n in range(len(log.data) // 32)
    ]
    return {
        "name": f"0x{log.topics[0]:064x}" if log.topics else "anonymous",
        "inputs": topics + words,
    }
