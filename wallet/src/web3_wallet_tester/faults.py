"""Things that go wrong on purpose, so that a dApp's unhappy paths get tested."""

import math
from collections.abc import Iterable, Sequence
from itertools import product
from typing import Literal, get_args

from web3_wallet_tester.errors import Code, WalletError
from web3_wallet_tester.node import Node

Fault = Literal["reject", "wrongChain", "disconnect", "noFunds", "pending", "noEip5792"]
NO_FUNDS = "insufficient funds for gas * price + value"  # geth's words, which libraries look for


class Faults:
    """One user's. Only the nodes that are `paused` are everyone's."""

    def __init__(self, paused: dict[Node, tuple[bool, int | None]]) -> None:
        self.rejections: float = 0
        self.wrong_chain: int | None = None
        self.disconnected = False
        self.no_funds = self.no_eip_5792 = False
        self.taken: dict[tuple[Node, str], int] = {}  # the wei that each account had
        self.paused = paused

    @property
    def active(self) -> list[str]:
        states = (self.rejections, self.wrong_chain, self.disconnected, self.no_funds)
        every = zip(get_args(Fault), (*states, self.paused, self.no_eip_5792), strict=True)
        return [name for name, state in every if state]

    def reject_next(self, times: int | None) -> None:
        self.rejections = times or math.inf

    def check_approval(self) -> None:
        if self.rejections:
            self.rejections -= 1
            raise rejection()

    def check_connection(self) -> None:
        if self.disconnected:
            raise disconnection()

    def check_chain(self) -> None:
        if self.wrong_chain:
            message = f"The wallet is on chain {self.wrong_chain}, which has no node. Switch back."
            raise WalletError(Code.CHAIN_DISCONNECTED, message)

    def check_funds(self) -> None:
        if self.no_funds:
            raise WalletError(Code.INVALID_INPUT, NO_FUNDS)

    async def take_funds(self, nodes: Iterable[Node], accounts: Sequence[str]) -> None:
        """On the node itself, since a dApp may read it without the wallet."""
        for node, account in product(nodes, accounts):
            balance = int(await node.call("eth_getBalance", account, "latest"), 16)
            self.taken[node, account] = self.taken.get((node, account), 0) + balance
            await node.call("anvil_setBalance", account, "0x0")

    async def return_funds(self) -> None:
        """On top of what each account has received since."""
        while self.taken:
            (node, account), wei = self.taken.popitem()
            balance = int(await node.call("eth_getBalance", account, "latest"), 16)
            await node.call("anvil_setBalance", account, hex(balance + wei))

    async def pause_mining(self, node: Node) -> None:
        if node not in self.paused:
            self.paused[node] = await node.mining()
            await node.set_mining(False, None)

    async def clear(self) -> None:
        self.rejections, self.wrong_chain = 0, None
        self.disconnected = self.no_funds = self.no_eip_5792 = False
        await self.return_funds()
        while self.paused:
            node, mining = self.paused.popitem()
            await node.call("evm_mine")
            await node.set_mining(*mining)


def rejection(reason: str | None = None, code: int = Code.REJECTED) -> WalletError:
    return WalletError(code, reason or "User rejected the request.")


def disconnection() -> WalletError:
    return WalletError(Code.DISCONNECTED, "The wallet is disconnected.")
