"""Tools for transactions that have been sent."""

from collections.abc import Callable
from typing import cast

from web3_wallet_tester import results
from web3_wallet_tester.accounts import Signer
from web3_wallet_tester.control.base import ControlBase, Hash, Milliseconds
from web3_wallet_tester.effects import describe_receipt
from web3_wallet_tester.errors import Code, WalletError
from web3_wallet_tester.node import Node
from web3_wallet_tester.replacement import cancellation, pending_of, sped_up
from web3_wallet_tester.tools import tool
from web3_wallet_tester.transactions import Transaction

RECEIPT_SECONDS = 10


class ReceiptTools(ControlBase):
    @tool
    async def get_transaction_receipt(self, hash: Hash) -> results.Receipt:
        """A mined transaction's receipt, with decoded events."""
        return await self.mined(hash, 0)

    @tool
    async def wait_for_tx(
        self, hash: Hash, timeout_ms: Milliseconds = 30_000
    ) -> results.MinedTransaction:
        """Wait until a transaction is mined: `confirmed` or `reverted`, with decoded events."""
        receipt = await self.mined(hash, timeout_ms / 1000)
        status = "confirmed" if receipt["status"] == "success" else "reverted"
        return cast(results.MinedTransaction, {"success": True, **receipt, "status": status})

    async def mined(self, hash_: str, seconds: float) -> results.Receipt:
        node = self.wallet.node
        if receipt := await self.receipt(node, hash_, seconds):
            return receipt
        if await node.call("eth_getTransactionByHash", hash_):
            message = "The transaction is still pending. wallet_clearFaults ends a `pending` fault."
            raise WalletError(Code.TIMED_OUT, message)
        if successor := self.wallet.history.last_successor(hash_):
            raise WalletError(Code.NOT_FOUND, f"The transaction was replaced by {successor}.")
        raise WalletError(Code.NOT_FOUND, f"Transaction not found on chain {node.chain_id}.")

    async def receipt_soon(self, node: Node, hash_: str) -> results.Receipt:
        seconds = 0 if node in self.wallet.faults.paused else RECEIPT_SECONDS
        pending: results.Receipt = {"transactionHash": hash_, "status": "pending"}
        return await self.receipt(node, hash_, seconds) or pending

    async def receipt(self, node: Node, hash_: str, seconds: float) -> results.Receipt | None:
        if not (receipt := await node.receipt(hash_, seconds)):
            return None
        await self.wallet.refresh_artifacts()
        return await describe_receipt(receipt, node, self.wallet.artifacts)

    @tool
    async def speed_up_transaction(self, hash: Hash | None = None) -> results.Replacement:
        """Resend a pending transaction, by default the oldest, with higher fees."""
        answer = await self.replace(hash, sped_up)
        self.wallet.batches.follow(answer["replaced"], answer["hash"])
        return answer

    @tool
    async def cancel_transaction(self, hash: Hash | None = None) -> results.Replacement:
        """Replace one with an empty transaction."""
        return await self.replace(hash, cancellation)

    async def find_pending(self, hash_: str | None) -> tuple[str, Transaction, Signer]:
        """Without a hash, the oldest of the first account that has any."""
        node = self.wallet.node
        for signer in self.wallet.signers:
            pending = await pending_of(node, signer.address)
            if (found := (hash_ or next(iter(pending), "")).lower()) in pending:
                return found, pending[found], signer
        if successor := self.wallet.history.last_successor(hash_ or ""):
            raise WalletError(Code.NOT_FOUND, f"The transaction was replaced by {successor}.")
        raise WalletError(
            Code.NOT_FOUND,
            f"The account has no {'such ' if hash_ else ''}pending transaction on chain "
            f"{node.chain_id}. To keep one pending, inject the `pending` fault first.",
        )

    async def replace(
        self, hash_: str | None, successor: Callable[[Transaction, int], Transaction]
    ) -> results.Replacement:
        wallet, node = self.wallet, self.wallet.node
        wallet.require_unlocked()
        old_hash, _, _ = await self.find_pending(hash_)
        await self.world.sightings.prepare_to_replace(old_hash, node)
        async with self.world.turn:
            _, old, signer = await self.find_pending(old_hash)
            new = successor(old, int(await node.call("eth_gasPrice"), 16))
            new_hash = await self.world.senders[node].send(signer, new)
        wallet.history.successors[old_hash] = new_hash
        return {
            "success": True,
            "hash": new_hash,
            "replaced": old_hash,
            "nonce": new.given["nonce"],
        }
