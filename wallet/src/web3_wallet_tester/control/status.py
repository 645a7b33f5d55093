"""Tools that only look."""

from web3_wallet_tester import results
from web3_wallet_tester.accounts import Signer, anvil_accounts
from web3_wallet_tester.control.base import ControlBase, Positive
from web3_wallet_tester.errors import WalletError
from web3_wallet_tester.history import Record
from web3_wallet_tester.script import provider_script
from web3_wallet_tester.tools import tool
from web3_wallet_tester.values import shortened, units


class StatusTools(ControlBase):
    @tool
    async def get_address(self) -> str:
        """The account's address."""
        return self.wallet.signer.address

    @tool
    async def get_chain_id(self) -> int:
        """The chain's id."""
        return self.wallet.chain_id

    @tool
    async def get_balance(self) -> str:
        """The account's ether."""
        return f"{await self.ether(self.wallet.signer)} ETH"

    async def ether(self, signer: Signer) -> str:
        wei = await self.wallet.node.call("eth_getBalance", signer.address, "latest")
        return units(int(wei, 16))

    @tool
    async def list_accounts(self) -> list[results.Account]:
        """Anvil's ten accounts."""
        return [{"index": each.index, "address": each.address} for each in anvil_accounts()]

    @tool
    async def get_status(self) -> results.Status:
        """Account, chain, balance, and how many requests wait."""
        wallet = self.wallet
        status: results.Status = {
            "address": wallet.signer.address,
            "accountIndex": wallet.signer.index,
            "chainId": wallet.chain_id,
            "pendingRequests": len(self.approvals.waiting),
            "autoApprove": wallet.policy.mode == "auto",
            "locked": wallet.locked,
            "balance": None,
        }
        try:
            status["balance"] = await self.ether(wallet.signer)
        except WalletError as error:
            status["nodeError"] = error.message
        return status

    @tool
    async def get_context(self) -> results.Context:
        """The status, with the chains, open pages, policy, faults and pending requests."""
        wallet = self.wallet
        return {
            **await self.get_status(),
            "user": wallet.user,
            "users": [{"user": each.user, "address": each.signer.address} for each in self.users],
            "sites": self.sites(),
            "chains": [
                {"chainId": id_, "url": node.name, "added": id_ not in wallet.not_added}
                for id_, node in wallet.nodes.items()
            ],
            "pages": [
                {"origin": origin, "connected": origin in wallet.permissions}
                for origin in wallet.pages.values()
            ],
            "policy": wallet.policy.model_dump(by_alias=True),
            "faults": wallet.faults.active,
            "watchedAssets": list(wallet.assets.values()),
            "pending": await self.pending(),
        }

    @tool
    async def get_provider_script(self, ws_url: str | None = None) -> results.Script:
        """The script to inject before a page loads. If you can, pass on /provider.js unread."""
        url, panel = ws_url or self.ws_url, self.wallet.settings.panel
        script = provider_script(url=url, panel=panel, user=self.wallet.user)
        return {"script": script, "usageSnippet": "await page.context().addInitScript(script)"}

    @tool
    async def get_history(self, limit: Positive = 100) -> list[results.HistoryEntry]:
        """The latest requests, with risks and outcomes; also those that never waited."""
        await self.wallet.refresh_artifacts()
        return [await self.entry(each) for each in list(self.wallet.history.records)[-limit:]]

    async def entry(self, record: Record) -> results.HistoryEntry:
        summary, risks = await self.summary_and_risks(record)
        entry: results.HistoryEntry = {
            "id": record.id,
            "method": record.method,
            "origin": record.origin,
            "timestamp": record.timestamp,
            "summary": summary,
            "risk": risks,
            "outcome": record.outcome,
            "asked": record.asked,
        }
        if len(self.users.wallets) > 1:
            entry["user"] = record.user
        if error := record.error:
            entry["error"] = {"code": int(error.code), "message": shortened(error.message)}
        elif record.outcome == "approved":
            entry["result"] = shortened(record.result)
            if successor := self.wallet.history.last_successor(str(record.result)):
                entry["replacedBy"] = successor
        return entry
