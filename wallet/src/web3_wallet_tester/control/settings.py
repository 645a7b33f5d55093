"""What a person does in a wallet's own window: accounts, chains, sites, the lock, the rules."""

from contextlib import suppress
from typing import Any

from pydantic import StrictBool

from web3_wallet_tester import results
from web3_wallet_tester.accounts import Signer, anvil_accounts
from web3_wallet_tester.control.base import AccountIndex, AccountIndexes, Positive
from web3_wallet_tester.control.status import StatusTools
from web3_wallet_tester.errors import Code, WalletError
from web3_wallet_tester.methods import is_known
from web3_wallet_tester.origins import origin_of
from web3_wallet_tester.tools import tool


class SettingsTools(StatusTools):
    @tool
    async def switch_account(
        self, account_index: AccountIndex, connect: StrictBool = True
    ) -> results.AccountSwitch:
        """Use Anvil's account 0 to 9. With connect false, sites keep theirs."""
        return await self.use(anvil_accounts()[account_index], connect)

    @tool
    async def set_private_key(self, private_key: str) -> results.AccountSwitch:
        """Use a test key of your own. wallet_setBalance funds it."""
        return await self.use(Signer.from_hex(private_key))

    async def use(self, signer: Signer, sites_follow: bool = True) -> results.AccountSwitch:
        balance = await self.ether(signer)
        self.wallet.switch_account(signer, sites_follow)
        await self.wallet.apply_no_funds()
        return {
            "success": True,
            "accountIndex": signer.index,
            "address": signer.address,
            "balance": f"{balance} ETH",
        }

    @tool
    async def set_chain_id(self, chain_id: Positive) -> results.ChainSwitch:
        """Switch to another chain that the wallet has a node for."""
        self.wallet.switch_chain(self.wallet.node_for(chain_id))
        return {"success": True, "chainId": chain_id}

    def connected_sites(self, origin: str | None) -> list[str]:
        """That one, or all."""
        connected = self.wallet.permissions.origins
        if origin is None:
            return connected
        if (site := origin if origin in connected else origin_of(origin)) not in connected:
            message = f"That site isn't connected. These are: {', '.join(connected) or 'none'}."
            raise WalletError(Code.NOT_FOUND, message)
        return [site]

    @tool
    async def set_site_accounts(
        self, accounts: AccountIndexes, origin: str | None = None
    ) -> results.Sites:
        """Choose the accounts (0 to 9) of one connected site, or all."""
        if not (origins := self.connected_sites(origin)):
            raise WalletError(Code.NOT_FOUND, "No site is connected. Call wallet_connectDapp.")
        signers = [anvil_accounts()[index] for index in accounts]
        for each in origins:
            self.wallet.choose_accounts(each, signers)
        kept = [each.address for each in signers]
        for request in self.approvals.requests:
            if request.origin in origins and request.uses_a_key and request.account not in kept:
                error = WalletError(Code.UNAUTHORIZED, "The account was disconnected.")
                self.wallet.reject(request.id, error)
        await self.wallet.apply_no_funds()
        return {"success": True, "sites": self.sites()}

    @tool
    async def disconnect(self, origin: str | None = None) -> results.Disconnection:
        """Disconnect one site, or all."""
        wallet, origins = self.wallet, self.connected_sites(origin)
        for each in origins:
            wallet.disconnect(each)
        for request in self.approvals.requests:
            if request.origin in origins:
                wallet.reject(
                    request.id, WalletError(Code.UNAUTHORIZED, "The site was disconnected.")
                )
        return {"success": True, "disconnected": origins}

    @tool
    async def lock(self) -> results.LockState:
        """Hide the account from pages."""
        self.wallet.locked = True
        self.wallet.tell_pages()
        return {"success": True, "locked": True}

    @tool
    async def unlock(self) -> results.LockState:
        """Undo lock."""
        wallet, was_locked = self.wallet, self.wallet.locked
        wallet.locked = False
        wallet.tell_pages()
        for request in self.approvals.requests if was_locked else ():
            returns = request.asked_while_locked and request.origin in wallet.permissions
            if returns or wallet.is_automatic(request):  # it waited only for the lock
                with suppress(WalletError):  # the page and the history are told
                    record = await wallet.approve(request)
                    if returns and request.method == "wallet_requestPermissions":
                        wallet.answered_by_unlock.append(record)
        return {"success": True, "locked": False}

    @tool
    async def set_auto_approve(self, enabled: StrictBool) -> results.AutoApproval:
        """Approve new requests at once, within the policy."""
        await self.set_policy(mode="auto" if enabled else "manual")
        return {"success": True, "autoApprove": enabled}

    @tool
    async def set_policy(self, /, **rules: Any) -> results.PolicyChange:
        """Change the given rules; [] or null clears one. denyMethods, denyTo and chainId reject, in
        every mode. allowMethods, allowTo and maxValueEth limit auto-approval and draining."""
        await self.wallet.refresh_artifacts()
        self.wallet.set_policy(self.wallet.policy.model_copy(update=rules))
        policy = self.wallet.policy
        unknown = [
            name for name in policy.allow_methods + policy.deny_methods if not is_known(name)
        ]
        answer: results.PolicyChange = {"success": True, "policy": policy.model_dump(by_alias=True)}
        if unknown:
            answer["warning"] = f"The wallet has no method {', '.join(unknown)}."
        return answer
