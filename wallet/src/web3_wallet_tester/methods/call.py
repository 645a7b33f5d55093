"""A page's call, and the table of the methods that answer one."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from inspect import isawaitable
from typing import Any

from web3_wallet_tester.accounts import Signer
from web3_wallet_tester.errors import Code, WalletError
from web3_wallet_tester.requests import Category, Request
from web3_wallet_tester.values import address, cut
from web3_wallet_tester.wallet import Wallet


@dataclass(frozen=True)
class Call:
    wallet: Wallet
    origin: str
    method: str
    params: Any
    id: str = ""  # of its record in the history, which a read doesn't have

    def __getitem__(self, at: int) -> Any:
        """Some dApps give a lone parameter without its list."""
        listed = self.params if isinstance(self.params, list) else [self.params]
        return listed[at] if at < len(listed) else None

    def signer(self, named: object) -> Signer:
        """The account, if this page may use it and means it."""
        if not (signers := self.wallet.signers_for(self.origin)):
            message = "This site isn't connected. Call eth_requestAccounts first."
            raise WalletError(Code.UNAUTHORIZED, message)
        self.wallet.require_unlocked()
        connected = {each.address: each for each in signers}
        wanted = signers[0].address if named is None else address(named, "The account")
        if wanted not in connected:
            message = f"The connected account is {' or '.join(connected)}, not {named}."
            raise WalletError(Code.UNAUTHORIZED, message)
        self.wallet.faults.check_chain()
        return connected[wanted]

    async def once_approved(
        self,
        category: Category,
        summary: str,
        action: Callable[[Request], Any],
        signer: Signer | None = None,
        **details: Any,
    ) -> Any:
        async def perform(approved: Request) -> Any:
            return await result if isawaitable(result := action(approved)) else result

        request = Request(
            self.method,
            self.params,
            self.origin,
            self.wallet.node,
            category,
            cut(summary, 200),
            perform,
            self.id,
            account=(signer or self.wallet.signer).address,
            uses_a_key=signer is not None,
            **details,
        )
        return await self.wallet.submit(request)


Method = Callable[[Call], Awaitable[Any]]
METHODS: dict[str, Method] = {}


def method(*names: str) -> Callable[[Method], Method]:
    def register(function: Method) -> Method:
        METHODS.update(dict.fromkeys(names, function))
        return function

    return register
