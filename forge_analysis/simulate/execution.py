"""Runs a script's transactions on our Anvil, one in each block, with no key."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from forge_analysis.simulate.anvil import Anvil
from forge_test_mcp import Code, Json, ToolError

GAS_LIMIT = hex(2**32)


@dataclass(frozen=True, eq=False)
class Creation:
    address: str
    init_code: bytes
    code: bytes
    transaction: Transaction


@dataclass(eq=False)
class Transaction:
    number: int  # from 1
    sender: str
    target: str | None
    data: bytes
    value: int
    hash: str = ""
    block: int = 0
    reverted: bool = False
    gas: int = 0
    logs: Sequence[Json] = ()
    creations: list[Creation] = field(default_factory=list)
    revert_data: bytes = b""
    refusal: str = ""  # why the chain didn't take it

    @property
    def failed(self) -> bool:
        return self.reverted or bool(self.refusal)


def from_hex(text: str | None) -> bytes:
    return bytes.fromhex((text or "0x")[2:])


def send(anvil: Anvil, transaction: Transaction, request: Json) -> None:
    fields = {
        name: request[name]
        for name in ("from", "to", "value", "input", "nonce", "authorizationList")
        if request.get(name)
    }
    fields |= {"gas": GAS_LIMIT, "maxFeePerGas": "0x0", "maxPriorityFeePerGas": "0x0"}
    [reply] = anvil.replies_to([("eth_sendTransactionSync", [fields])])
    if "error" in reply:
        transaction.refusal = reply["error"]["message"]
        return
    receipt = reply["result"]
    transaction.block, transaction.gas = (int(receipt[n], 16) for n in ("blockNumber", "gasUsed"))
    transaction.hash, transaction.logs = receipt["transactionHash"], receipt["logs"]
    transaction.reverted = int(receipt["status"], 16) == 0


def read_trace(transaction: Transaction, calls: Sequence[Json]) -> None:
    if transaction.reverted:
        transaction.revert_data = from_hex((calls[0].get("result") or {}).get("output"))
        return
    failed = [each["traceAddress"] for each in calls if each.get("error")]
    for each in calls:
        is_undone = any(each["traceAddress"][: len(path)] == path for path in failed)
        if each["type"] == "create" and not is_undone:
            codes = from_hex(each["action"]["init"]), from_hex(each["result"]["code"])
            transaction.creations.append(Creation(each["result"]["address"], *codes, transaction))


def execute(anvil: Anvil, requests: Sequence[Json]) -> list[Transaction]:
    """Up to the first that fails."""
    if len({(each["from"], each["nonce"]) for each in requests}) < len(requests):
        hint = "Let the script take its chain from an argument or a variable, and simulate each."
        raise ToolError(Code.SCRIPT_REFUSED, "The script sends to several chains.", hint)
    first_nonces = {each["from"]: each["nonce"] for each in reversed(requests)}
    # A `vm.rpc` may have sent from one of these, and a fork starts with its node's fee.
    settings = [("anvil_setNonce", each) for each in first_nonces.items()]
    anvil.results_of([*settings, ("anvil_setNextBlockBaseFeePerGas", ["0x0"])])
    transactions: list[Transaction] = []
    for number, request in enumerate(requests, 1):
        data, value = from_hex(request.get("input")), int(request.get("value") or "0", 16)
        transactions.append(Transaction(number, request["from"], request.get("to"), data, value))
        send(anvil, transactions[-1], request)
        if transactions[-1].failed:
            break
    mined = [each for each in transactions if each.hash]
    traces = anvil.results_of(("trace_transaction", [each.hash]) for each in mined)
    for transaction, calls in zip(mined, traces, strict=True):
        read_trace(transaction, calls)
    return transactions
