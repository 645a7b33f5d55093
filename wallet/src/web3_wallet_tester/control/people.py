"""Tools for a dApp that several people use at once."""

from web3_wallet_tester import results
from web3_wallet_tester.accounts import anvil_accounts
from web3_wallet_tester.control.base import AccountIndex, ControlBase, Positive
from web3_wallet_tester.tools import tool


class UserTools(ControlBase):
    @tool
    async def new_user(self, account_index: AccountIndex | None = None) -> results.NewUser:
        """Add a person with their own account, connections and queue."""
        if account_index is None:
            signer = self.users.unused_account()
        else:
            signer = anvil_accounts()[account_index]
        user = self.users.add(signer).user
        return {
            "success": True,
            "user": user,
            "address": signer.address,
            "howToOpen": f"Open the dApp in a new tab with ?walletUser={user} in its URL, or give "
            f"another browser /provider.js?user={user}. Call wallet_switchUser to answer for them.",
        }

    @tool
    async def switch_user(self, user: Positive = 1) -> results.UserSwitch:
        """Make the tools act for this user."""
        self.users.chosen = wallet = self.users.find(user)
        return {"success": True, "user": user, "address": wallet.signer.address}
