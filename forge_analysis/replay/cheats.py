"""What cheatcodes have put in force. forge's trace shows the cheatcodes, but not their effects."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from forge_analysis.replay.opcodes import CHAINID, NUMBER, TIMESTAMP
from forge_analysis.replay.steps import NOT_CONTRACTS, VM_ADDRESS, EvmCall
from forge_test_mcp import CURVE_PRIME, Json, keccak, public_key, selectors

SETS_THE_BLOCK = {"warp": TIMESTAMP, "roll": NUMBER, "chainId": CHAINID}
SNAPSHOTS = ("snapshot", "snapshotState")
ROLLBACKS = ("revertTo", "revertToAndDelete", "revertToState", "revertToStateAndDelete")
FORKS = ("createSelectFork", "selectFork", "rollFork")
# After these, what a slot was last seen to hold says nothing about what it holds.
REPLACES_STORAGE = (*FORKS, "loadAllocs", "copyStorage", "cloneAccount", "transact")
ONE_CALL_PRANKS, LASTING_PRANKS = ("prank", "broadcast"), ("startPrank", "startBroadcast")
EXPECTS_A_REVERT = ("expectRevert", "expectPartialRevert")
PRANK_PARAMETERS = ("address", "address,address", "address,bool", "address,address,bool")
MOCK_PARAMETERS = ("address,bytes,bytes", "address,bytes4,bytes", "address,uint256,bytes,bytes")
PARAMETERS = {
    **dict.fromkeys((*SETS_THE_BLOCK, *ROLLBACKS, "selectFork", "fee"), ("uint256",)),
    **dict.fromkeys((*SNAPSHOTS, "stopPrank", "stopBroadcast", "clearMockedCalls"), ("",)),
    **dict.fromkeys(("prank", "startPrank"), PRANK_PARAMETERS),
    **dict.fromkeys(("broadcast", "startBroadcast"), ("", "address", "uint256")),
    **dict.fromkeys(("mockCall", "mockCallRevert"), MOCK_PARAMETERS),
    **dict.fromkeys(("copyStorage", "cloneAccount"), ("address,address",)),
    "createSelectFork": ("string", "string,uint256", "string,bytes32"),
    "rollFork": ("uint256", "bytes32", "uint256,uint256", "uint256,bytes32"),
    "transact": ("bytes32", "uint256,bytes32"),
    "loadAllocs": ("string",),
    "deal": ("address,uint256",),
    "etch": ("address,bytes",),
    "load": ("address,bytes32",),
    "store": ("address,bytes32,bytes32",),
    "expectRevert": ("", "bytes", "bytes4", "address", "bytes,address", "bytes4,address"),
    "expectPartialRevert": ("bytes4", "bytes4,address"),
    "expectEmit": ("", "address", "bool,bool,bool,bool", "bool,bool,bool,bool,address"),
    "expectCall": ("address,bytes", "address,bytes,uint64", "address,uint256,bytes"),
}
SIGNATURES = {
    selectors(f"{name}({types})")[0]: (name, types.split(",") if types else [])
    for name, overloads in PARAMETERS.items()
    for types in overloads
}


class Cheatcode(NamedTuple):
    name: str = ""  # empty for any other call
    types: list[str] = []  # noqa: RUF012 (never changed)
    data: bytes = b""

    def word(self, index: int) -> int:
        return int.from_bytes(self.data[32 * index : 32 * index + 32])

    def bytes_argument(self) -> bytes:
        """The first one of type `bytes` or `bytes4`."""
        index = next((n for n, type_ in enumerate(self.types) if type_.startswith("bytes")), None)
        if index is None:
            return b""
        if self.types[index] == "bytes4":
            return self.data[32 * index :][:4]
        start = self.word(index) + 32
        return self.data[start : start + int.from_bytes(self.data[start - 32 : start])]

    @property
    def account(self) -> str:
        return f"0x{self.word(0):040x}"


def cheatcode_of(call: EvmCall) -> Cheatcode:
    if call.address == VM_ADDRESS.lower() and (known := SIGNATURES.get(call.data[:10])):
        return Cheatcode(*known, bytes.fromhex(call.data[10:]))
    return Cheatcode()


def address_of(key: int) -> int:
    parity, x = public_key(key)[0] % 2, int.from_bytes(public_key(key)[1:])
    y = pow(x**3 + 7, (CURVE_PRIME + 1) // 4, CURVE_PRIME)
    y = y if y % 2 == parity else CURVE_PRIME - y
    return int.from_bytes(keccak(x.to_bytes(32) + y.to_bytes(32))[12:])


def block_in(config: Json) -> dict[int, int]:
    """By opcode, what a test's first block holds. On a fork it is unknown."""
    settings = {
        TIMESTAMP: config.get("block_timestamp"),
        NUMBER: config.get("block_number"),
        CHAINID: config.get("chain_id") or 31337,
    }
    known = {opcode: value for opcode, value in settings.items() if isinstance(value, int)}
    return {} if config.get("eth_rpc_url") else known


class Prank(NamedTuple):
    """Or a broadcast. It applies to the calls that its maker makes at its own depth."""

    cheatcode: str
    maker: str
    sender: int


class Cheats:
    def __init__(self, block: dict[int, int], default_sender: int, earlier: Iterable[EvmCall]):
        self.block, self.default_sender = dict(block), default_sender
        self.blocks: dict[int, dict[int, int]] = {}  # by the id of a snapshot
        self.pranks: dict[int, Prank] = {}  # by depth
        self.expects_a_revert_at: int | None = None  # a depth
        self.knows_the_block = True
        self.used: list[Cheatcode] = []
        for call in earlier:
            self.prank_of(call, call.depth)
            self.takes_the_expectation(call)
            self.apply(call)

    def prank_of(self, call: EvmCall, depth: int) -> Prank | None:
        prank = self.pranks.get(depth)
        if not prank or call.address in NOT_CONTRACTS:
            return None
        if call.caller not in (prank.maker, f"0x{prank.sender:040x}"):
            return None
        return self.pranks.pop(depth) if prank.cheatcode in ONE_CALL_PRANKS else prank

    def takes_the_expectation(self, call: EvmCall) -> bool:
        if call.depth != self.expects_a_revert_at or call.address in NOT_CONTRACTS:
            return False
        self.expects_a_revert_at = None
        return True

    def apply(self, call: EvmCall) -> None:
        cheatcode = cheatcode_of(call)
        if not (call.ok and (name := cheatcode.name)):
            return
        self.used.append(cheatcode)
        if name in SETS_THE_BLOCK:
            self.block[SETS_THE_BLOCK[name]] = cheatcode.word(0)
        elif name in SNAPSHOTS:
            self.blocks[int(call.output, 16)] = dict(self.block)
        elif name in ROLLBACKS:
            self.block = dict(self.blocks.get(cheatcode.word(0), {}))
        elif name in FORKS:
            self.block = {}
        elif name in (*ONE_CALL_PRANKS, *LASTING_PRANKS):
            sender = cheatcode.word(0) if cheatcode.types else self.default_sender
            sender = address_of(sender) if cheatcode.types == ["uint256"] else sender
            self.pranks[call.depth] = Prank(name, call.caller, sender)
        elif name in ("stopPrank", "stopBroadcast"):
            self.pranks.pop(call.depth, None)
        elif name in EXPECTS_A_REVERT:
            self.expects_a_revert_at = call.depth
