"""What logs and receipts say: events by name, and whose balances change."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, cast

from eth_abi.abi import decode
from eth_utils.address import to_checksum_address

from web3_wallet_tester.abi import UNDECODABLE, Decoded
from web3_wallet_tester.artifacts import Artifacts
from web3_wallet_tester.errors import WalletError
from web3_wallet_tester.node import Node
from web3_wallet_tester.results import Receipt
from web3_wallet_tester.simulation import ETHER, failure_in
from web3_wallet_tester.values import ZERO_ADDRESS, Json, hex_bytes, units

SYMBOL, DECIMALS = "0x95d89b41", "0x313ce567"
MOST_EVENTS = 50


def events_in(logs: Sequence[Json], artifacts: Artifacts) -> list[Json]:
    def described(log: Json) -> Json:
        event, source = artifacts.event(log), {"address": to_checksum_address(log["address"])}
        if event:
            return source | {"name": event.name, "args": event.args}
        return source | {"topics": log["topics"], "data": log["data"]}

    real = [log for log in logs if log["address"].lower() != ETHER]
    omitted = [{"omitted": len(real) - MOST_EVENTS}] * (len(real) > MOST_EVENTS)
    return [*map(described, real[:MOST_EVENTS]), *omitted]


def movements(event: Decoded, is_nft: bool) -> Iterator[tuple[str, str, str | None, int]]:
    """From, to, the token's id if it has one, and the amount."""
    values = event.values
    if event.signature == "Transfer(address,address,uint256)":
        yield values[0], values[1], values[2] if is_nft else None, 1 if is_nft else int(values[2])
    elif event.signature == "TransferSingle(address,address,address,uint256,uint256)":
        yield values[1], values[2], values[3], int(values[4])
    elif event.signature == "TransferBatch(address,address,address,uint256[],uint256[])":
        for token_id, amount in zip(values[3], values[4], strict=False):
            yield values[1], values[2], token_id, int(amount)


async def balance_changes(logs: Sequence[Json], node: Node, artifacts: Artifacts) -> list[Json]:
    """By the transfers that the logs announce. The fee for gas is not among them."""
    totals: Counter[tuple[str, str, str | None]] = Counter()
    for log in logs:
        if event := artifacts.event(log):
            for giver, taker, token_id, amount in movements(event, len(log["topics"]) == 4):
                totals[giver, log["address"].lower(), token_id] -= amount
                totals[taker, log["address"].lower(), token_id] += amount
    moved = [key for key in totals if totals[key] and (key[0] != ZERO_ADDRESS or key[1] == ETHER)]
    del moved[MOST_EVENTS:]
    tokens = {token: await token_info(node, token) for token in {key[1] for key in moved}}
    changes = []
    for owner, token, token_id in moved:
        (symbol, decimals), amount = tokens[token], totals[owner, token, token_id]
        change = "+" * (amount > 0) + units(amount, decimals if token_id is None else 0)
        details = {"token": token != ETHER and to_checksum_address(token), "tokenId": token_id}
        changes.append(
            {"address": owner, "asset": symbol, "change": change}
            | {name: value for name, value in details.items() if value}
        )
    return changes


async def token_info(node: Node, token: str) -> tuple[str, int]:
    """Its symbol and its decimals, as far as it tells."""
    if token == ETHER:
        return "ETH", 18
    symbol, decimals = await symbol_and_decimals(node, token)
    return (symbol or "token")[:32], decimals or 0


async def symbol_and_decimals(node: Node, token: str) -> tuple[str | None, int | None]:
    calls = [("eth_call", [{"to": token, "data": data}, "latest"]) for data in (SYMBOL, DECIMALS)]
    symbol, decimals = await node.batch(calls)
    return value_in(symbol, "string"), value_in(decimals, "uint8")


def value_in(reply: object, kind: str) -> Any:
    with suppress(WalletError, *UNDECODABLE):
        return decode([kind], hex_bytes(reply, "The reply"))[0]
    return None


async def describe_receipt(receipt: Json, node: Node, artifacts: Artifacts) -> Receipt:
    succeeded, hash_ = receipt["status"] == "0x1", receipt["transactionHash"]
    parties = ("from", "to", "contractAddress")
    described = {
        "transactionHash": hash_,
        "status": "success" if succeeded else "reverted",
        "blockNumber": int(receipt["blockNumber"], 16),
        "gasUsed": str(int(receipt["gasUsed"], 16)),
        **{name: to_checksum_address(receipt[name]) for name in parties if receipt.get(name)},
        "events": events_in(receipt["logs"], artifacts),
    }
    if not succeeded:
        trace = await node.call("debug_traceTransaction", hash_, {"tracer": "callTracer"})
        described["revertReason"] = failure_in(trace, artifacts)
    return cast(Receipt, described)
