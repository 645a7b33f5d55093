"""A pending transaction gives way to one with the same nonce and a higher fee."""

import asyncio
import time
from dataclasses import replace
from typing import Any

from web3_wallet_tester import limits
from web3_wallet_tester.node import Node
from web3_wallet_tester.transactions import Transaction, price_field
from web3_wallet_tester.values import Json

FEES = ("gasPrice", "maxFeePerGas", "maxPriorityFeePerGas")
SECONDS_TO_BE_SEEN = 1


class Sightings:
    """viem and ethers notice a replacement only if they have read the original.

    A person takes seconds to speed one up, and a test takes none.
    """

    def __init__(self) -> None:
        self.unseen: dict[str, float] = {}  # by hash, until when to wait for a page to read it
        self.replaced_unseen: dict[str, Json] = {}

    def clear(self) -> None:
        self.unseen.clear()
        self.replaced_unseen.clear()

    def note_sent(self, hash_: str) -> None:
        self.unseen[hash_] = time.monotonic() + SECONDS_TO_BE_SEEN
        if len(self.unseen) > limits.REMEMBERED:
            del self.unseen[next(iter(self.unseen))]

    async def prepare_to_replace(self, hash_: str, node: Node) -> None:
        """A page that reads the node by itself gets a moment. For any other, keep the original."""
        while time.monotonic() < self.unseen.get(hash_, 0):
            await asyncio.sleep(0.01)
        if hash_ in self.unseen:
            self.replaced_unseen[hash_] = await node.call("eth_getTransactionByHash", hash_)

    async def read_for_a_page(self, node: Node, method: str, params: object) -> Any:
        result = await node.request(method, params)
        if method != "eth_getTransactionByHash" or not isinstance(params, list):
            return result
        hash_ = str(params[0]).lower()
        self.unseen.pop(hash_, None)
        original = self.replaced_unseen.pop(hash_, None)
        return result or original


async def pending_of(node: Node, account: str) -> dict[str, Transaction]:
    """What the node has yet to mine, by hash, in the order of their nonces."""
    pool = await node.call("txpool_content")
    found = [
        (fields["hash"], from_pool(fields, account, node.chain_id))
        for part in ("pending", "queued")
        for sender, by_nonce in pool[part].items()
        if sender.lower() == account.lower()
        for fields in by_nonce.values()
    ]
    return dict(sorted(found, key=lambda pair: pair[1].given["nonce"]))


def from_pool(fields: Json, account: str, chain_id: int) -> Transaction:
    derived = {"gasPrice": None} if fields.get("maxFeePerGas") else {}
    return Transaction.parse(fields | derived, account, chain_id)


async def replaced_by(
    call: Transaction, node: Node
) -> tuple[Transaction, list[Transaction]] | None:
    """The pending transaction with this one's nonce, and those that will be mined before it."""
    if (nonce := call.given.get("nonce")) is None:
        return None
    pending = list((await pending_of(node, call.sender)).values())
    for at, each in enumerate(pending):
        if each.given["nonce"] == nonce:
            return each, pending[:at]
    return None


def offer(transaction: Transaction) -> int | None:
    """The most that it pays for a unit of gas, if it says."""
    fee: int | None = transaction.given.get(price_field(transaction))
    return fee


def sped_up(old: Transaction, price: int) -> Transaction:
    """Each fee an eighth higher, and at least enough for the present gas price."""
    fees = {name: old.given[name] * 9 // 8 + 1 for name in FEES if name in old.given}
    most = price_field(old)
    fees[most] = max(fees[most], price)
    return replace(old, given=old.given | fees)


def cancellation(old: Transaction, price: int) -> Transaction:
    """Nothing, sent to the account itself."""
    given = sped_up(old, price).given
    kept = {name: given[name] for name in ("nonce", *FEES) if name in given}
    return Transaction(old.sender, old.sender, given=kept)
