"""Suites that make forge record the steps that it otherwise wouldn't."""

from __future__ import annotations

import bisect
import json
import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from forge_analysis.replay.steps import ETCH, VM_ADDRESS, ExecutionTrace
from forge_test_mcp import (
    TEST_NAMES,
    BuildCopy,
    FuzzedCall,
    Json,
    TestId,
    TestKind,
    TestResult,
    artifacts_in,
    keccak,
    read_json,
    selectors,
    with_another_selector,
)


def is_starved(test: TestResult) -> bool:
    return test.kind is TestKind.FUZZ and "rejected too many inputs" in test.reason


class Bytecode:
    """EVM code in hex, put together from a few kinds of step."""

    # Pass on what the last call gave: its revert, or else its result.
    PASS_ON = "3d600060003e 6007 58 01 57 3d6000fd 5b 3d6000f3"

    @staticmethod
    def push(number: int) -> str:
        return f"7f{number:064x}"

    @classmethod
    def call(cls, target: str, size: int, value: int = 0) -> str:
        """With the first `size` bytes of memory. It leaves whether the call succeeded."""
        return (
            f"6000 6000 {cls.push(size)} 6000 {cls.push(value)} {cls.push(int(target, 16))} 5a f1"
        )

    @classmethod
    def store(cls, data: bytes) -> str:
        """At the start of memory."""
        words = ((at, data[at : at + 32].ljust(32, b"\0")) for at in range(0, len(data), 32))
        return " ".join(f"7f{word.hex()} {cls.push(at)} 52" for at, word in words)

    @classmethod
    def cheat(cls, signature: str, *arguments: str) -> str:
        """Each argument is code that pushes it."""
        selector = cls.store(bytes.fromhex(selectors(signature)[0][2:]))
        stores = (f"{each} {cls.push(4 + 32 * n)} 52" for n, each in enumerate(arguments))
        return f"{selector} {' '.join(stores)} {cls.call(VM_ADDRESS, 4 + 32 * len(arguments))} 50"

    @classmethod
    def etch(cls, address: int, load: str, size: str) -> str:
        """`load` puts the code at offset 100 of memory, and `size` pushes its length."""
        head = bytes.fromhex(f"{ETCH[0][2:]}{address:064x}{64:064x}")
        call = f"6000 6000 {size} 6084 01 6000 6000 {cls.push(int(VM_ADDRESS, 16))} 5a f1 50"
        return f"{cls.store(head)} {size} 6044 52 {load} {call}"

    @classmethod
    def sequence(cls, calls: Sequence[FuzzedCall]) -> str:
        """Make the calls of an invariant's sequence as forge did, and fail if the last does."""
        steps = []
        for call in calls:
            data, sender = bytes.fromhex(call.calldata[2:]), cls.push(int(call.sender or "0", 16))
            if call.warp:
                steps.append(cls.cheat("warp(uint256)", f"42 {cls.push(int(call.warp))} 01"))
            if call.roll:
                steps.append(cls.cheat("roll(uint256)", f"43 {cls.push(int(call.roll))} 01"))
            if value := int(call.value or 0):
                funds = f"{sender} 31 {cls.push(value)} 01"
                steps.append(cls.cheat("deal(address,uint256)", sender, funds))
            steps += [cls.cheat("prank(address,address)", sender, sender), cls.store(data)]
            steps += [cls.call(call.target or "0", len(data), value), "50"]
        return " ".join([*steps[:-1], cls.PASS_ON])


class StandIns:
    """Suites made from the bytecode of real ones, in the copy of the build. Nothing is compiled.

    forge records no steps in a constructor, in `setUp`, for an input that `vm.assume` rejects, or
    from 1.8 for an assertion that fails in a handler. A stand-in runs the same code at the same
    address, as an ordinary test.
    """

    SET_UP = selectors("setUp()")[0][2:]
    LOADER = "63{size:08x}80600e6000396000f3"  # returns the code that follows it
    NAMES_TRIED = 3000
    CREATION_CODE_AT, RUNTIME_CODE_AT = 0xC0DE0001, 0xC0DE0002  # addresses that no test uses

    def __init__(self, copy: BuildCopy) -> None:
        self.copy = copy
        self.originals: dict[TestId, TestId] = {}

    def add(self, test: TestId, calls: Sequence[FuzzedCall] = ()) -> TestId | None:
        """One for a constructor, a setUp, a sequence or a starved fuzz test, if it can be made."""
        artifact = self.artifact_of(test)
        makers = {"constructor": self.for_constructor, "setUp": self.for_set_up}
        make = (
            partial(self.for_sequence, calls) if calls else makers.get(test.name, self.for_assume)
        )
        return self.register(test, artifact, make(test, artifact)) if artifact else None

    def add_script(self, script: TestId, calldata: bytes) -> TestId | None:
        """One whose test makes this call of the script, from the test's own sender."""
        if not (artifact := self.artifact_of(script)):
            return None
        target, size = Bytecode.push(self.RUNTIME_CODE_AT), Bytecode.push(len(calldata))
        call = f"{Bytecode.store(calldata)} 6000 6000 {size} 6000 {target} 5a f4 {Bytecode.PASS_ON}"
        return self.register(script, artifact, self.with_a_test_that_runs(call, artifact))

    def register(self, test: TestId, artifact: Json, signature: str) -> TestId | None:
        if not signature:
            return None
        stand_in = TestId(test.file, f"{test.contract}_standIn{len(self.originals)}", signature)
        self.add_suite(test, stand_in.contract, artifact)
        self.originals[stand_in] = test
        return stand_in

    def artifact_of(self, test: TestId) -> Json:
        """That of its suite; empty if there is none."""
        artifacts = artifacts_in(self.copy.cache, self.copy.folder / "out")
        own = (each for each in artifacts if (each.file, each.name) == (test.file, test.contract))
        return next((read_json(each.path) for each in own), {})

    def add_suite(self, beside: TestId, name: str, artifact: Json) -> None:
        """Make forge believe that the file of a test also holds this contract."""
        path = f"stand-ins/{zlib.crc32(beside.file.encode()):08x}/{name}.json"
        (self.copy.folder / "out" / path).parent.mkdir(parents=True, exist_ok=True)
        (self.copy.folder / "out" / path).write_text(json.dumps(artifact), encoding="utf-8")
        files = {file.replace("\\", "/"): entry for file, entry in self.copy.cache["files"].items()}
        contracts = files[beside.file]["artifacts"]
        contracts[name] = {
            version: {profile: record | {"path": path} for profile, record in profiles.items()}
            for version, profiles in contracts[beside.contract].items()
        }
        self.copy.save()

    def for_constructor(self, _test: TestId, artifact: Json) -> str:
        """A contract whose runtime code is the suite's creation code."""
        size = len(artifact["bytecode"]["object"].removeprefix("0x")) // 2
        self.put_in_front(artifact, self.LOADER.format(size=size))
        return self.with_only_test(artifact, "test_constructor")

    def for_sequence(self, calls: Sequence[FuzzedCall], _test: TestId, artifact: Json) -> str:
        return self.with_a_test_that_runs(Bytecode.sequence(calls), artifact)

    def with_a_test_that_runs(self, code: str, artifact: Json) -> str:
        """A proxy for the suite, with one test of its own."""
        push, [selector] = Bytecode.push, selectors("test_sequence()")
        forward = f"36 6000 6000 37 6000 6000 36 6000 {push(self.RUNTIME_CODE_AT)} 5a f4"
        forward = bytes.fromhex(f"{forward} {Bytecode.PASS_ON}").hex()
        choose = f"6000 35 60e0 1c 63{selector[2:]} 14 61{len(forward) // 2 + 16:04x} 57"
        proxy = bytes.fromhex(f"{choose} {forward} 5b {code}")
        size = push(len(artifact["bytecode"]["object"].removeprefix("0x")) // 2)
        # Run the suite's own constructor here, and keep the code that it gives elsewhere.
        steps = [
            Bytecode.etch(self.CREATION_CODE_AT, f"{size} {size} 38 03 6064 39", size),
            f"6000 6000 6000 6000 {push(self.CREATION_CODE_AT)} 5a f4 50",
            Bytecode.etch(self.RUNTIME_CODE_AT, "3d 6000 6064 3e", "3d"),
            f"{Bytecode.store(proxy)} {push(len(proxy))} 6000 f3",
        ]
        self.put_in_front(artifact, bytes.fromhex(" ".join(steps)).hex())
        set_up = [entry for entry in artifact["abi"] if entry.get("name") == "setUp"]
        signature = self.with_only_test(artifact, "test_sequence")
        artifact["abi"] += set_up
        return signature

    @staticmethod
    def put_in_front(artifact: Json, code: str) -> None:
        bytecode = artifact["bytecode"]
        bytecode["object"] = f"0x{code}{bytecode['object'].removeprefix('0x')}"
        for libraries in bytecode.get("linkReferences", {}).values():
            for reference in (each for places in libraries.values() for each in places):
                reference["start"] += len(code) // 2

    def for_set_up(self, _test: TestId, artifact: Json) -> str:
        """Give setUp the selector of a test. It must sort alike: solc's dispatcher bisects."""
        others = sorted(set(artifact["methodIdentifiers"].values()) - {self.SET_UP})
        if len(others) == len(artifact["methodIdentifiers"]):
            return ""
        for number in range(self.NAMES_TRIED):
            selector = keccak(f"test_setUp{number}()".encode())[:4].hex()
            if bisect.bisect(others, selector) == bisect.bisect(others, self.SET_UP):
                bytecode = artifact["bytecode"]
                bytecode["object"] = bytecode["object"].replace(f"63{self.SET_UP}", f"63{selector}")
                return self.with_only_test(artifact, f"test_setUp{number}")
        return ""

    def for_assume(self, test: TestId, artifact: Json) -> str:
        """Turn each `vm.assume` into an assertion."""
        code = artifact["bytecode"]
        code["object"] = with_another_selector(code["object"], "assume(bool)", "assertTrue(bool)")
        others = [
            each
            for each in artifact["abi"]
            if each.get("name", "").startswith(TEST_NAMES) and each["name"] != test.name
        ]
        artifact["abi"] = [each for each in artifact["abi"] if each not in others]
        return test.signature

    @staticmethod
    def with_only_test(artifact: Json, name: str) -> str:
        entry = {"type": "function", "name": name, "stateMutability": "nonpayable"}
        artifact["abi"] = [entry | {"inputs": [], "outputs": []}]
        return f"{name}()"

    def as_original(self, trace: ExecutionTrace) -> ExecutionTrace:
        """A stand-in's trace, as if it were that of the real suite."""
        if not (original := self.originals.get(trace.result.id)):
            return trace
        for root in trace.calls[:1]:
            if original.name == "setUp":
                root.data = f"0x{self.SET_UP}"
            elif original.name == "constructor":
                root.creates, root.data = True, f"0x{trace.deployed[root.address].hex()}"
        return trace._replace(result=replace(trace.result, id=original))
