"""The machine computes what the EVM did, and the decoder reads what the ABI wrote."""

import json
import time
from itertools import pairwise

import eth_abi
from hypothesis import given
from hypothesis import strategies as st

import forge_test_mcp as server
from forge_analysis.diagnosis.data_flow import EVERY_BIT, shifted, writers_of
from forge_analysis.replay.artifacts import Artifacts
from forge_analysis.replay.decoding import Spelling
from forge_analysis.replay.opcodes import JUMPI, PUSH0
from forge_analysis.replay.replay import Replay
from forge_analysis.replay.steps import parse_steps
from forge_analysis.replay.values import Buffer, Region, Value

words = st.integers(0, 2**256 - 1)
ARITHMETIC = """contract A { function test_a() public pure { uint256 a = 3; uint256 b = 2**255 + 5;
    for (uint256 i; i < 40; i++) { (a, b) = (b >> (i * 7), uint256(keccak256(abi.encode(a, i))));
    assembly { %s } } revert(); } }"""
BINARY = "add mul sub div sdiv mod smod exp signextend lt gt slt sgt eq and or xor byte shl shr sar"


def test_every_branch_goes_where_its_computed_condition_says(project):
    calls = [f"{name}({x})" for name in BINARY.split() for x in ("a, b", "b, a", "i, b")]
    calls += ["addmod(a, b, i)", "mulmod(a, b, i)", "not(a)"]
    checks = " ".join(
        f"if and({call}, {1 << bit}) {{ mstore(0, 1) }}" for call in calls for bit in (0, 255)
    )
    project.write({"test/A.t.sol": ARITHMETIC % checks})
    output = server.ProcessOutput(1, project.forge("test", "--json", "-vvvvv").stdout, "")
    config = json.loads(project.forge("config", "--json").stdout)
    [trace] = parse_steps(output, project.root)
    replay = Replay(trace, Artifacts(server.SourceTree(project.root, config), time.time()))
    steps = trace.calls[0].steps
    taken = [b >> 8 != (a >> 8) + 1 for a, b in pairwise(steps) if a & 0xFF == JUMPI]
    visits = (visit for each in replay.machine.activations for visit in each.visits)
    branches = sorted(
        (branch for visit in visits for branch in visit.branches), key=lambda b: b.time
    )
    assert len(branches) > 5000
    assert [bool(branch.number) for branch in branches] == taken[-len(branches) :]


@given(
    st.lists(st.tuples(st.integers(0, 80), st.integers(1, 40), words), max_size=6),
    st.integers(0, 80),
)
def test_each_byte_of_a_read_comes_from_its_last_write(writes, offset):
    buffer = Buffer()
    for time_, (start, size, number) in enumerate(writes):
        buffer.write(start, size, Value(number % 256**size, PUSH0, (), None, time_))
    rebuilt, region = 0, Region(buffer, len(writes), offset, 32)
    for value, mask in writers_of(region, EVERY_BIT):
        start, size, _ = writes[value.time]
        rebuilt += shifted(value.number & mask, 8 * (offset + 32 - start - size))
    assert rebuilt.to_bytes(32) == buffer.read(offset, 32)


@given(
    st.integers(-(2**23), 2**23 - 1),
    st.text(max_size=40),
    st.lists(words, max_size=8),
    st.booleans(),
)
def test_decoding(tick, note, amounts, flag):
    pair = {"type": "tuple", "components": [{"type": "int24"}, {"type": "string"}]}
    parameters = [{"type": "bool[2]"}, pair, {"type": "uint256[]"}]
    data = eth_abi.encode(
        ["bool[2]", "(int24,string)", "uint256[]"], [[flag, True], (tick, note), amounts]
    )
    assert Spelling().decode(parameters, data) == [
        json.dumps([flag, True]),
        f"({tick}, {json.dumps(note, ensure_ascii=False)})",
        str(amounts),
    ]


@given(st.binary(max_size=200))
def test_any_data_decodes(data):
    types = ["bytes", "string[]", "address", "uint8[2][]", "bytes4"]
    assert len(Spelling().decode([{"type": each} for each in types], data)) == len(types)
