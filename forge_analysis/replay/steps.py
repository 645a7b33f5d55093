"""forge's `--json -vvvvv`, which lists every instruction that a test ran, as records."""

from __future__ import annotations

import re
from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from forge_test_mcp import (
    MIB,
    Json,
    ProcessLimits,
    ProcessOutput,
    TestResult,
    expecting_a_report,
    load_suites,
    read_report,
    selectors,
)

VM_ADDRESS = "0x7109709ECfa91a80626fF3989D68f67F5b1DD12D"
CONSOLE_ADDRESS = "0x000000000000000000636F6e736F6c652e6c6f67"
NOT_CONTRACTS = (VM_ADDRESS.lower(), CONSOLE_ADDRESS.lower())


# Nine tenths of that output, dropped as it arrives. Whatever this misses is still valid JSON.
STEP_NOISE = re.compile(
    rb',"stack":null,"push_stack":null,"memory":null,"returndata":"0x","gas_remaining":\d+,'
    rb'"gas_refund_counter":\d+,"gas_used":\d+,"gas_cost":\d+,"storage_change":null,"status":null,'
    rb'"immediate_bytes":null,"decoded":null'
)
STEP_LIMITS = ProcessLimits(32 * MIB, 640 * MIB, STEP_NOISE)


SOFT_FAILURE_LOG = re.compile(
    f"0x(?:.{{64}}){{2,3}}(?:{b'Error'.hex()}|{b'assertion failed'.hex()})"
)
MARKS_FAILED = re.compile(f"0x70ca10bb.{{64}}{b'failed'.hex()}")  # vm.store(vm, "failed", 1)
EXPECT_EMIT = selectors(
    "expectEmit()",
    "expectEmit(address)",
    "expectEmit(bool,bool,bool,bool)",
    "expectEmit(bool,bool,bool,bool,address)",
)

ETCH = selectors("etch(address,bytes)")


class Log(NamedTuple):
    topics: Sequence[int]
    data: bytes


@dataclass(eq=False)
class EvmCall:
    """A call or a creation, with the instructions that it ran itself."""

    depth: int
    address: str
    creates: bool
    data: str
    output: str
    ok: bool
    status: str  # forge's word for how it ended, such as `Revert` or `OutOfFunds`
    steps: Sequence[int]  # pc << 8 | opcode
    caller: str
    value: int
    delegates: bool
    is_static: bool
    # By step: what a slot holds, and held before. forge reports first reads, and changes.
    storage: Mapping[int, tuple[int, int | None]]
    slots: Mapping[int, int] = field(default_factory=dict)  # by step: which slot that is
    logs: dict[int, Log] = field(default_factory=dict)  # by step
    calls: dict[int, EvmCall] = field(default_factory=dict)  # by the step that made each
    soft_failure_step: int | None = None  # where an assertion failed without reverting


class ExecutionTrace(NamedTuple):
    result: TestResult
    calls: Sequence[EvmCall]  # in the order in which they began
    deployed: Mapping[str, bytes]  # runtime code by address
    set_up_gas: tuple[int, ...] = ()  # of the suite's constructor and setUp
    labels: Mapping[str, str] = {}  # by address
    earlier: Sequence[EvmCall] = ()  # those of the deployment and of setUp, which have no steps
    suite_address: str = ""


def parse_steps(output: ProcessOutput, root: Path) -> list[ExecutionTrace]:
    def compact(node: Json) -> object:
        if isinstance(node.get("pc"), int):
            step = node["pc"] << 8 | node["op"]
            return (step, change) if (change := node.get("storage_change")) else step
        return node["Step"] if isinstance(node.get("Step"), int) else node

    with expecting_a_report(output, root):
        suites = load_suites(output, compact)
    found = []
    results = [result for suite in suites.values() for result in suite["test_results"].values()]
    for test, result in zip(read_report(suites).tests, results, strict=True):
        arenas = [(phase, read_arena(trace["arena"])) for phase, trace in result["traces"]]
        made = [call for _, calls in arenas for call in calls if call.creates and call.ok]
        deployed = {call.address: bytes.fromhex(call.output[2:]) for call in made}
        for call in (call for _, calls in arenas for call in calls if call.data.startswith(ETCH)):
            arguments = bytes.fromhex(call.data[10:])
            length = int.from_bytes(arguments[64:96])
            deployed[f"0x{arguments[12:32].hex()}"] = arguments[96 : 96 + length]
        calls = [call for phase, calls in arenas if phase == "Execution" for call in calls]
        arenas_before = (trace for phase, trace in result["traces"] if phase != "Execution")
        gas = tuple(node["trace"]["gas_used"] for each in arenas_before for node in each["arena"])
        earlier = [call for phase, calls in arenas if phase != "Execution" for call in calls]
        # Its libraries are deployed before the suite.
        roots = [calls[0].address for phase, calls in arenas if phase == "Deployment" and calls]
        labels = {key.lower(): name for key, name in result.get("labeled_addresses", {}).items()}
        found.append(
            ExecutionTrace(test, calls, deployed, gas, labels, earlier, "".join(roots[-1:]))
        )
    return found


def read_call(node: Json) -> EvmCall:
    trace, steps, storage, slots = node["trace"], array("Q"), {}, {}
    for number, step in enumerate(trace["steps"]):
        if isinstance(step, tuple):
            step, change = step
            before = change["had_value"] and int(change["had_value"], 16)
            storage[number] = int(change["value"], 16), before
            slots[number] = int(change["key"], 16)
        steps.append(step)
    # forge puts a bare string of its own in the place of some empty reverts.
    is_forges_own = not trace["success"] and trace["output"].startswith("0x00000000")
    return EvmCall(
        depth=0 if node["parent"] is None else trace["depth"],
        address=trace["address"],
        creates=trace["kind"].startswith("CREATE"),
        data=trace["data"],
        output="0x" if is_forges_own else trace["output"],
        ok=trace["success"],
        status=trace.get("status") or "",
        steps=steps,
        caller=trace["caller"],
        value=int(trace["value"], 16),
        delegates=trace["kind"] in ("DELEGATECALL", "CALLCODE"),
        is_static=trace["kind"] == "STATICCALL",
        storage=storage,
        slots=slots,
    )


def read_arena(nodes: Sequence[Json]) -> list[EvmCall]:
    calls = list(map(read_call, nodes))
    for node, call in zip(reversed(nodes), reversed(calls), strict=True):  # callees first
        step = -1
        for event in node["ordering"]:
            if isinstance(event, int):
                step = event
                continue
            if "Call" in event:
                callee = calls[node["children"][event["Call"]]]
                if step < 0 or step in call.calls:  # a cheatcode has no steps: use a free key
                    step += 1
                call.calls[step] = callee
                failed = callee.soft_failure_step is not None or MARKS_FAILED.match(callee.data)
            else:
                log = node["logs"][event["Log"]]["raw_log"]
                topics = [int(topic, 16) for topic in log["topics"]]
                call.logs[step] = Log(topics, bytes.fromhex(log["data"][2:]))
                failed = SOFT_FAILURE_LOG.match(log["data"])
            if failed and call.soft_failure_step is None:
                call.soft_failure_step = step
    return calls
