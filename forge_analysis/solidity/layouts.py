"""Where solc puts each contract's variables, and the members of each ERC-7201 namespace."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from forge_analysis.solidity.outline import Outline
from forge_analysis.solidity.syntax import analysed
from forge_test_mcp import FRAMEWORK, Contract, Json, Project, SourceTree, keccak, lineage

NAMESPACE_TAG = re.compile(r"@custom:storage-location\s+erc7201:([^\s*]+)")
DECLARES_A_TYPE = re.compile(r"\benum\s|\btype\s+[\w$]+\s+is\b")
PROBE_FILE = "forge-test-mcp/Namespaces.sol"
# The shortest bodies that solc accepts. A constructor keeps its own, which may set immutables.
EMPTY_BODIES = {"modifier": "{_;}"} | dict.fromkeys(
    ("function", "fallback", "receive"), "{revert();}"
)


class Layout(NamedTuple):
    """As in solc's `storageLayout`: a variable has a `label`, `slot`, `offset` and `type`.

    A user-defined value type has the label of its underlying type.
    """

    variables: Sequence[Json]
    transient: Sequence[Json]
    types: Mapping[str, Json]
    enums: Mapping[str, Sequence[str]]  # the members, by a label such as `enum Pool.Tranche`


def namespace_slot(name: str) -> int:
    first = int.from_bytes(keccak(name.encode())) - 1
    return int.from_bytes(keccak(first.to_bytes(32))) & ~0xFF


def namespaces_in(file: str, text: str) -> Iterator[tuple[str, str, str]]:
    """Each one's id, the name that the file exports it under, and the rest of its struct's name."""
    if not NAMESPACE_TAG.search(text):
        return
    outline = Outline(file, text)
    for member in outline.members:
        tag = NAMESPACE_TAG.search(outline.comments_before(member.span.start))
        if tag and member.tokens[0].text == "struct":
            name, owner = member.tokens[1].text, member.owner.name
            yield tag[1], owner or name, f".{name}" if owner else ""


def without_bodies(file: str, text: str) -> str:
    """solc takes far less time for this, and gives the same layouts."""
    outline, pieces, done = Outline(file, text), [], 0
    for member in outline.members:
        empty = EMPTY_BODIES.get(member.tokens[0].text)
        if empty and member.tokens[-1].text == "}":
            pieces += [outline.text[done : member.tokens[len(member.head)].start], empty]
            done = member.span.end
    return "".join([*pieces, outline.text[done:]]).encode("latin-1").decode()


class Namespace(NamedTuple):
    id: str
    file: str
    exported: str  # its contract or library, or else the struct itself
    rest: str  # of the struct's name


def storage_layouts(
    project: Project, tree: SourceTree, files: Sequence[str]
) -> dict[str, dict[str, Layout]]:
    """By file and contract.

    solc lays out only what is declared, so one more file declares a variable of each namespace.
    """
    texts = {file: tree.files[file].text for file in sorted(tree.reach(*files) & tree.files.keys())}
    namespaces = [
        Namespace(name, file, exported, rest)
        for file, text in texts.items()
        for name, exported, rest in namespaces_in(file, text)
    ]
    sources = {file: without_bodies(file, text) for file, text in texts.items()}
    sources[PROBE_FILE] = "".join(
        f"import {{{each.exported} as T{n}}} from {json.dumps(each.file)};"
        f"contract C{n} {{ T{n}{each.rest} v; }}\n"
        for n, each in enumerate(namespaces)
    )
    selection: Json = {
        file: {"*": ["storageLayout", "transientStorageLayout"]} for file in (*files, PROBE_FILE)
    }
    for file in texts:
        if DECLARES_A_TYPE.search(tree.files[file].code) and not FRAMEWORK.search(file):
            selection.setdefault(file, {})[""] = ["ast"]
    reply = analysed(project, sources, selection)
    compiled = reply.get("contracts", {})
    probes = {each: compiled[PROBE_FILE][f"C{n}"] for n, each in enumerate(namespaces)}
    declared = {
        file: list(types_in(source.get("ast", {}))) for file, source in reply["sources"].items()
    }
    layouts: dict[str, dict[str, Layout]] = {file: {} for file in files}
    for file in files:
        definitions = [each for place in tree.reach(file) for each in declared.get(place, ())]
        for contract in tree.files[file].contracts:
            if contract.kind != "interface" and contract.name in compiled.get(file, ()):
                own = {each.id: probes[each] for each in namespaces_of(contract, namespaces, tree)}
                output = compiled[file][contract.name]
                layouts[file][contract.name] = layout_from(output, own, definitions)
    return layouts


def types_in(node: Json) -> Iterator[Json]:
    """The enums and the user-defined value types of a file or a contract."""
    for child in node.get("nodes", ()):
        if child["nodeType"] in ("EnumDefinition", "UserDefinedValueTypeDefinition"):
            yield child
        yield from types_in(child)


def namespaces_of(
    contract: Contract, namespaces: Sequence[Namespace], tree: SourceTree
) -> list[Namespace]:
    """Those that it imports. Two versions may share an id: the one that it inherits comes last."""
    imported = tree.reach(contract.file)
    found = [each for each in namespaces if each.file in imported]
    if len({each.id for each in found}) == len(found):
        return found
    bases = lineage(contract, tree.contracts_by_name(contract.file))
    nearness = {(base.file, base.name): n for n, base in enumerate(reversed(bases), 1)}
    return sorted(found, key=lambda each: nearness.get((each.file, each.exported), 0))


def layout_from(output: Json, probes: Mapping[str, Json], definitions: Sequence[Json]) -> Layout:
    storage, transient = output["storageLayout"], output.get("transientStorageLayout") or {}
    variables = list(storage["storage"])
    types = (storage["types"] or {}) | (transient.get("types") or {})
    for name, probe in probes.items():
        layout, base = probe["storageLayout"], namespace_slot(name)
        types |= layout["types"]
        struct = layout["types"][layout["storage"][0]["type"]]
        variables += [each | {"slot": base + int(each["slot"])} for each in struct["members"]]
    enums: dict[str, list[str]] = {}
    for each in definitions:
        if each["nodeType"] == "EnumDefinition":
            label, members = f"enum {each['canonicalName']}", [m["name"] for m in each["members"]]
            enums[label] = members if enums.get(label, members) == members else []  # two of a name
        elif (key := f"t_userDefinedValueType({each['name']}){each['id']}") in types:
            underlying = each["underlyingType"]["typeDescriptions"]["typeString"]
            types[key] = types[key] | {"label": underlying}
    return Layout(variables, transient.get("storage", []), types, enums)
