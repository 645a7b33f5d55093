"""In any layout, each printed name has the printed values when Solidity itself evaluates it."""

import os
import re
from decimal import Decimal
from random import Random
from typing import NamedTuple

import eth_abi
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from replayed import BUILDS, told, with_traces
from support import Project

from devtools import toolchain
from forge_analysis.diagnosis.storage import StorageHistory
from forge_analysis.questions.variables import writes_to
from forge_analysis.solidity.layouts import namespace_slot

EXAMPLES = int(os.environ.get("LAYOUT_EXAMPLES", "1"))
VARIABLES, WRITES = 10, 24
WRITES_ON_OTHER_FORGES = 5  # older ones print far more for each step
LEVELS = ("Low", "Mid", "High")
ACCOUNTS = {0: "address(0)", 0xA11: "ANN", 0xB0B: "BOB"}
PRELUDE = """enum Level { Low, Mid, High } type Tick is int24;
Level constant Low = Level.Low; Level constant High = Level.High;
address constant ANN = address(0xA11); address constant BOB = address(0xB0B);"""
# Each is written as it is printed, but for what `WRAPPING` removes.
KEYS = {
    "address": ("ANN", "BOB"),
    "uint256": ("0", "7", str(2**200)),
    "int8": ("-128", "5"),
    "bool": ("true", "false"),
    "Level": ("Low", "High"),
    "Tick": ("Tick.wrap(-3)", "Tick.wrap(9)"),
    "bytes4": ("0x00c0ffee", "0xdead0000"),
    "string": ('""', '"k"', f'"{"long key" * 5}"'),
}
WRAPPING = re.compile(r"space\(\)\.|Tick\.wrap\((-?\d+)\)")
LEAVES = (
    *("uint8", "uint40", "uint128", "uint256", "int8", "int72", "int136", "int256", "bool"),
    *("address", "bytes1", "bytes12", "bytes32", "Level", "Tick", "string", "bytes"),
)
CHANGE = re.compile(r"(?:^|⇒ |; |, )([vn]\d+[^:⇒]*): (\S+) → ([^\s,]+)")


class Type(NamedTuple):
    text: str
    kind: str = "leaf"
    parts: tuple = ()
    index: object = None  # an array's length, or a mapping's key type


def some_type(random, structs, depth=0):
    kind = random.choice(("leaf",) * (1 + 2 * depth) + ("struct", "fixed", "dynamic", "mapping"))
    if kind == "leaf" or depth == 3:
        return Type(random.choice(LEAVES))
    if kind == "struct":
        parts = tuple(some_type(random, structs, depth + 1) for _ in range(random.randint(1, 4)))
        members = "".join(f"{each.text} m{n}; " for n, each in enumerate(parts))
        structs.append(f"struct S{len(structs)} {{ {members}}}")
        return Type(f"S{len(structs) - 1}", kind, parts)
    part = some_type(random, structs, depth + 1)
    if kind == "mapping":
        key = random.choice(list(KEYS))
        return Type(f"mapping({key} => {part.text})", kind, (part,), key)
    length = random.choice((1, 3, 40)) if kind == "fixed" else ""
    return Type(f"{part.text}[{length}]", kind, (part,), length)


def some_literal(random, leaf):
    if number := re.fullmatch(r"(u?)int(\d+)", leaf):
        low = 0 if number[1] else -(2 ** (int(number[2]) - 1))
        high = low + 2 ** int(number[2]) - 1
        return str(random.choice((low, high, 1, random.randint(low, high))))
    if leaf == "string":
        return f'"{"".join(random.choices("abc", k=random.choice((0, 1, 31, 32, 70))))}"'
    if leaf.startswith("bytes"):
        return f'hex"{random.randbytes(int(leaf[5:] or random.choice((0, 5, 31, 32, 36)))).hex()}"'
    return random.choice(KEYS[leaf])


def some_writes(random, name, type_, lengths):
    """Each one's statement, and the name and type of what it sets. An array may have to grow."""
    while type_.kind != "leaf":
        part = random.randrange(len(type_.parts))
        if type_.kind == "struct":
            name += f".m{part}"
        elif type_.kind == "mapping":
            name += f"[{random.choice(KEYS[type_.index])}]"
        else:
            index = random.randrange(type_.index or lengths.setdefault(name, 0) + 1)
            if index == lengths.get(name):
                lengths[name] += 1
                yield f"{name}.push();", f"{name}.length", "uint256"
            name += f"[{index}]"
        type_ = type_.parts[part]
    yield f"{name} = {some_literal(random, type_.text)};", name, type_.text


def some_contract(random, count):
    structs, lengths = [], {}
    plain = {f"v{n}": some_type(random, structs, n // 5 * 3) for n in range(VARIABLES)}
    spaced = {f"n{n}": some_type(random, structs, n % 2) for n in range(3)}
    roots = [*plain.items(), *((f"space().{name}", each) for name, each in spaced.items())]
    writes = [
        each for _ in range(count) for each in some_writes(random, *random.choice(roots), lengths)
    ]
    lines, numbers = "\n".join, range(len(writes))
    getter = "function get{}() external view returns (bytes memory) {{ return abi.encode({}); }}"
    logged = 'emit log_bytes(call("get{0}()")); call("set{0}()"); emit log_bytes(call("get{0}()"));'
    source = f"""{PRELUDE} {lines(structs)}
    contract Subject {{
        {lines(f"{each.text} {name};" for name, each in plain.items())}
        /// @custom:storage-location erc7201:any.space
        struct Space {{ {lines(f"{each.text} {name};" for name, each in spaced.items())} }}
        function space() private pure returns (Space storage s) {{
            assembly {{ s.slot := {namespace_slot("any.space")} }}
        }}
        {lines(f"function set{n}() external {{ {w[0]} }}" for n, w in enumerate(writes))}
        {lines(getter.format(n, w[1]) for n, w in enumerate(writes))}
    }}
    contract SubjectTest {{
        event log_bytes(bytes);
        Subject s = new Subject();
        function call(string memory name) private returns (bytes memory data) {{
            (, data) = address(s).call(abi.encodeWithSignature(name));
        }}
        function test_truth() public {{
            {lines(map(logged.format, numbers))}
        }}
        function test_told() public {{
            {lines(f'call("set{n}()");' for n in numbers)}
            bytes32 all;
            {lines(f'all ^= keccak256(call("get{n}()"));' for n in numbers)}
            require(all == bytes32(uint256(5)));
        }}
    }}"""
    return source, writes, [*plain, *spaced]


def as_printed(leaf, logged):
    [encoded] = eth_abi.decode(["bytes"], bytes.fromhex(logged))
    [value] = eth_abi.decode([{"Level": "uint8", "Tick": "int24"}.get(leaf, leaf)], encoded)
    if leaf == "address":
        return ACCOUNTS[int(value, 16)]
    if leaf == "Level":
        return LEVELS[value]
    if leaf == "string":
        return f'"{value}"'
    return f"0x{value.hex()}" if leaf.startswith("bytes") else str(value).lower()


def changes_in(lines):
    def in_full(text):
        text = text.replace("type(uint256).max", str(2**256 - 1))
        return f"{Decimal(text):f}" if re.fullmatch(r"-?[\d.]+e18", text) else text

    found = [tuple(map(in_full, each)) for line in lines for each in CHANGE.findall(line)]
    assert len(found) == "".join(lines).count("→")
    return found


def effective(changes):
    return [each for each in changes if each[1] != each[2]]


@pytest.mark.parametrize("build", BUILDS)
@settings(
    max_examples=EXAMPLES,
    phases=[Phase.generate],
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.differing_executors],
)
@given(seed=st.integers(0, 2**32))
def test_every_write_is_printed_and_every_printed_one_is_true(
    tmp_path_factory, each_forge, build, seed
):
    count = WRITES if each_forge == toolchain.forge() else WRITES_ON_OTHER_FORGES
    source, writes, roots = some_contract(Random(f"{build} {seed}"), count)
    files = {"foundry.toml": f"[profile.default]\n{BUILDS[build]}", "test/Subject.t.sol": source}
    project = Project(tmp_path_factory.mktemp("layout"), each_forge).write(files)

    def printed(recorder, traces):
        history = StorageHistory(recorder.names(traces["test_told"]))
        return told(recorder, traces["test_told"]), {n: writes_to(n, history) for n in roots}

    failure, answers = with_traces(project, printed, "test_told")
    logs = re.findall(r"(?m)^ +0x(\w+)$", project.forge("test", "--mt=truth", "-vv").stdout)
    truth = [
        (WRAPPING.sub(r"\1", name), as_printed(leaf, before), as_printed(leaf, after))
        for (_, name, leaf), before, after in zip(writes, logs[::2], logs[1::2], strict=True)
    ]
    for root, lines in answers.items():
        own = [each for each in truth if re.match(rf"{root}\b", each[0])]
        assert effective(changes_in(lines)) == effective(own)
        assert set(changes_in(lines)) <= set(own)
    assert effective(changes_in(failure["story"])) == effective(truth)
    assert set(changes_in(failure["story"] + failure["state"])) <= set(truth)
    last = {name: after for name, _, after in truth}
    for line in failure["state"]:
        if "→" not in line:
            name, value = line.removesuffix(", never written").split(": ")
            assert last[name] == value
