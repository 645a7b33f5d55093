"""The people who use a dApp, each with a wallet of their own, on the same chains."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from secrets import token_bytes

import aiohttp

from web3_wallet_tester import limits
from web3_wallet_tester.accounts import Signer, anvil_accounts
from web3_wallet_tester.anvil import running_anvil
from web3_wallet_tester.errors import Code, WalletError, invalid
from web3_wallet_tester.faults import rejection
from web3_wallet_tester.node import Node
from web3_wallet_tester.settings import Settings
from web3_wallet_tester.snapshots import ResetPoint
from web3_wallet_tester.wallet import WAS_RESET, Wallet
from web3_wallet_tester.world import World

ANVIL_CHAIN_ID = 31337
WATCH_SECONDS = 0.5


class Users:
    """They are numbered from 1."""

    def __init__(self, world: World, signer: Signer) -> None:
        self.world = world
        self.first = Wallet(world, 1, signer, token_bytes(32))
        self.wallets = [self.first]
        self.chosen = self.first  # whom a tool acts for, if its caller names nobody

    def __iter__(self) -> Iterator[Wallet]:
        return iter(self.wallets)

    def find(self, number: object) -> Wallet:
        for wallet in self:
            if str(wallet.user) == str(number):
                return wallet
        numbers = ", ".join(str(each.user) for each in self)
        message = f"There is no such user. There are: {numbers}. wallet_newUser adds one."
        raise WalletError(Code.NOT_FOUND, message)

    def unused_account(self) -> Signer:
        taken = {signer.address for each in self for signer in (each.signer, each.first_signer)}
        for signer in anvil_accounts():
            if signer.address not in taken:
                return signer
        raise invalid("Each of Anvil's accounts has a user. Give accountIndex to share one.")

    def add(self, signer: Signer) -> Wallet:
        if len(self.wallets) >= limits.USERS:
            raise WalletError(Code.LIMIT_EXCEEDED, f"There are {limits.USERS} users already.")
        self.wallets.append(Wallet(self.world, len(self.wallets) + 1, signer, token_bytes(32)))
        return self.wallets[-1]

    async def dismiss_all_but_the_first(self) -> None:
        leaving, self.wallets, self.chosen = self.wallets[1:], [self.first], self.first
        async with self.world.turn:
            for wallet in leaving:
                wallet.fail_requests(rejection(WAS_RESET))
                await wallet.faults.return_funds()
                wallet.faults.disconnected = True
                wallet.tell_pages()

    @asynccontextmanager
    async def with_their_funds(self) -> AsyncIterator[None]:
        """Lifts the fault noFunds for what saves or sets balances, or mines."""
        for wallet in self:
            await wallet.faults.return_funds()
        try:
            yield
        finally:
            for wallet in self:
                await wallet.apply_no_funds()

    async def clear_faults(self) -> None:
        for wallet in self:
            await wallet.faults.return_funds()  # before the pending transactions are mined
        for wallet in self:
            await wallet.faults.clear()

    async def set_reset_point(self) -> None:
        world = self.world
        async with world.turn, self.with_their_funds():
            world.reset_points = [await ResetPoint.take(node) for node in world.nodes.values()]

    async def reset(self, keep_chains: bool) -> None:
        world, self.chosen = self.world, self.first
        world.resets += 1
        for wallet in self:
            wallet.permissions.revoke_all()
        async with world.turn:  # a transaction on its way must not land after the chain is restored
            for wallet in self:
                wallet.fail_requests(rejection(WAS_RESET))
                wallet.start_afresh()
            world.history.clear()
            world.sightings.clear()
            try:
                await self.clear_faults()
            finally:
                for wallet in self:
                    wallet.tell_pages()
            points = [] if keep_chains else world.reset_points
            lost = [each.snapshot.node.chain_id for each in points if not await each.restore()]
        if lost:
            raise WalletError(
                Code.NOT_FOUND,
                f"The wallet was reset, but not chain {lost[0]}: it went back before its reset "
                "point, or restarted. Call wallet_setResetPoint.",
            )
        if not keep_chains:
            world.snapshots.clear()

    async def watch_nodes(self) -> None:
        """Fails the requests that wait for a node which has died."""
        while True:
            await asyncio.sleep(WATCH_SECONDS)
            for node in {request.node for each in self for request in each.approvals.requests}:
                try:
                    await node.call("eth_chainId")
                except WalletError as error:
                    for wallet in self:
                        wallet.fail_requests(error, node)


@asynccontextmanager
async def open_users(settings: Settings) -> AsyncIterator[Users]:
    key = settings.private_key
    signer = Signer.from_hex(key) if key else anvil_accounts()[settings.account]
    async with AsyncExitStack() as stack:
        urls = list(settings.anvil_urls)
        for at, url in enumerate(urls if settings.start_anvil else ()):
            chain_id = settings.chain_ids[at] if settings.chain_ids[at:] else ANVIL_CHAIN_ID + at
            anvil = running_anvil(url, chain_id, None if at else settings.fork_url)
            urls[at] = await stack.enter_async_context(anvil)
        http = await stack.enter_async_context(aiohttp.ClientSession())
        nodes = [Node(url, http) for url in urls]
        await prepare(nodes, settings.chain_ids)
        world = World(settings, nodes)
        if not set(settings.not_added) <= world.nodes.keys() - {world.first_node.chain_id}:
            raise invalid(
                "--not-added takes a chain that has a node, other than the one to start on. "
                f"There are nodes for {', '.join(map(str, world.nodes))}: add an --anvil-url."
            )
        users = Users(world, signer)
        await users.set_reset_point()
        stack.callback(asyncio.create_task(users.watch_nodes()).cancel)
        try:
            yield users
        finally:
            with suppress(WalletError):
                await users.clear_faults()  # a node that we didn't start must go on as before


async def prepare(nodes: Sequence[Node], chain_ids: Sequence[int]) -> None:
    seen: dict[int, Node] = {}
    for node in nodes:
        await node.identify(chain_ids)
        if (other := seen.setdefault(node.chain_id, node)) is not node:
            raise invalid(
                f"{other.name} and {node.name} are both chain {node.chain_id}. "
                "Start one of them with another --chain-id."
            )
    if missing := set(chain_ids) - seen.keys():
        found = ", ".join(f"{node.name} is chain {node.chain_id}" for node in nodes)
        raise invalid(f"No node has chain id {min(missing)}: {found}. Give Anvil that --chain-id.")
    for node in nodes:
        if node.fork_url:
            await node.undelegate([signer.address for signer in anvil_accounts()])
