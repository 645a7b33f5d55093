"""Tools that set the scene: faults, snapshots, balances and time."""

from decimal import Decimal
from typing import Annotated

from pydantic import Field, StrictBool

from web3_wallet_tester import results
from web3_wallet_tester.control.base import ControlBase, Positive
from web3_wallet_tester.errors import Code, WalletError, invalid
from web3_wallet_tester.faults import Fault, disconnection
from web3_wallet_tester.policy import Address
from web3_wallet_tester.snapshots import Snapshot
from web3_wallet_tester.tools import tool
from web3_wallet_tester.values import units


class ChainTools(ControlBase):
    @tool
    async def inject_fault(
        self, fault: Fault, times: Positive | None = None, chain_id: Positive | None = None
    ) -> results.ActiveFaults:
        """Go wrong until wallet_clearFaults. reject: refuse each request, or `times` of them.
        wrongChain: claim to be on chainId. pending: mine nothing."""
        wallet, faults = self.wallet, self.wallet.faults
        if (times and fault != "reject") or (chain_id and fault != "wrongChain"):
            raise invalid("times goes with the fault reject, and chainId with wrongChain.")
        if fault == "reject":
            faults.reject_next(times)
        elif fault == "wrongChain":
            if chain_id in wallet.nodes:
                raise invalid("The wallet has a node for that chain: use wallet_setChainId.")
            faults.wrong_chain = chain_id or min(set(range(1, 99)) - wallet.nodes.keys())
        elif fault == "disconnect":
            faults.disconnected = True
            wallet.fail_requests(disconnection())
        elif fault == "noFunds":
            faults.no_funds = True
            async with self.world.turn:
                await wallet.apply_no_funds()
        elif fault == "noEip5792":
            faults.no_eip_5792 = True
        else:
            await faults.pause_mining(wallet.node)
        wallet.tell_pages()
        return {"success": True, "faults": faults.active}

    @tool
    async def clear_faults(self) -> results.ActiveFaults:
        """End every fault, and mine what was left pending."""
        try:
            async with self.users.with_their_funds():  # others' transactions are mined too
                await self.wallet.faults.clear()
        finally:
            self.wallet.tell_pages()
        return {"success": True, "faults": []}

    @tool
    async def snapshot(self) -> results.SavedSnapshot:
        """Save the chain's state."""
        id_ = str(next(self.world.snapshot_ids))
        async with self.users.with_their_funds():
            self.world.snapshots[id_] = await Snapshot.take(self.wallet.node)
        return {"success": True, "snapshotId": id_}

    @tool
    async def revert(self, snapshot_id: str) -> results.RestoredSnapshot:
        """Go back to a snapshot, as often as you like."""
        if not (saved := self.world.snapshots.get(snapshot_id)):
            raise WalletError(Code.NOT_FOUND, "There is no such snapshot. Call wallet_snapshot.")
        async with self.users.with_their_funds():
            is_restored = await saved.restore()
        if not is_restored:
            message = "That snapshot is gone: the chain went back to an earlier one, or restarted."
            raise WalletError(Code.NOT_FOUND, message)
        for wallet in self.users:
            await wallet.batches.drop_delegated(saved.node)
        return {"success": True, "blockNumber": int(await saved.node.call("eth_blockNumber"), 16)}

    @tool
    async def reset(self, keep_chains: StrictBool = False) -> results.Done:
        """Start afresh: every user, the history, and every chain."""
        await self.users.reset(keep_chains)
        return {"success": True}

    @tool
    async def set_reset_point(self) -> results.Done:
        """Make reset return to the chains' present state."""
        if self.wallet.faults.paused:
            raise invalid("Mining is paused by the `pending` fault. Call wallet_clearFaults first.")
        await self.users.set_reset_point()
        return {"success": True}

    @tool
    async def set_balance(
        self, eth: Annotated[Decimal, Field(ge=0, le=10**50)], address: Address | None = None
    ) -> results.NewBalance:
        """Set the ether of the account, or of any address."""
        owner, wei = address or self.wallet.signer.address, int(f"{eth:.18f}".replace(".", ""))
        async with self.users.with_their_funds():
            await self.wallet.node.call("anvil_setBalance", owner, hex(wei))
        return {"success": True, "address": owner, "balance": f"{units(wei)} ETH"}

    @tool
    async def advance_time(self, seconds: Positive) -> results.NewTime:
        """Move the chain's clock on, and mine a block."""
        node = self.wallet.node
        await node.call("evm_increaseTime", seconds)
        if not (paused := node in self.wallet.faults.paused):
            await node.call("evm_mine")
        block = await node.call("eth_getBlockByNumber", "pending" if paused else "latest", False)
        return {"success": True, "timestamp": int(block["timestamp"], 16)}
