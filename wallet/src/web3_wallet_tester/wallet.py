"""One user's wallet, and the one gate that every request for approval passes."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from web3_wallet_tester.accounts import Signer
from web3_wallet_tester.approvals import Approvals
from web3_wallet_tester.batches import Batches
from web3_wallet_tester.errors import Code, WalletError
from web3_wallet_tester.faults import Faults, rejection
from web3_wallet_tester.history import Record
from web3_wallet_tester.node import Node
from web3_wallet_tester.permissions import Permissions
from web3_wallet_tester.policy import Policy
from web3_wallet_tester.preview import preview_of, summarize
from web3_wallet_tester.requests import Request
from web3_wallet_tester.values import Json
from web3_wallet_tester.world import World

WAS_RESET = "The wallet was reset."


class Wallet:
    def __init__(self, world: World, user: int, signer: Signer, secret: bytes) -> None:
        self.world, self.user, self.first_signer = world, user, signer
        self.settings, self.nodes = world.settings, world.nodes
        self.artifacts, self.history = world.artifacts, world.history
        self.permissions = Permissions(secret)
        self.approvals = Approvals(self.settings.request_timeout, self.tell_pages)
        self.faults = Faults(world.paused)
        self.pages: dict[Callable[[], None], str] = {}  # how to tell each of changes; its origin
        self.start_afresh()

    def start_afresh(self) -> None:
        self.signer, self.node = self.first_signer, self.world.first_node
        self.policy = Policy(mode="auto" if self.settings.auto else "manual")
        self.not_added = set(self.settings.not_added)
        self.locked = False
        self.answered_by_unlock: list[Record] = []  # until a tool reports them
        self.accounts_to_connect: Sequence[Signer] = ()  # while `connect_dapp` waits with a choice
        self.batches = Batches()
        self.assets: dict[str, Json] = {}

    @property
    def chain_id(self) -> int:
        """As pages see it."""
        return self.faults.wrong_chain or self.node.chain_id

    def tell_pages(self) -> None:
        for tell in self.pages:
            tell()

    def signers_for(self, origin: str) -> Sequence[Signer]:
        """Those that the site is connected to. The one that was selected last comes first."""
        if origin not in self.permissions:
            return []
        return self.permissions.chosen.get(origin) or [self.signer]

    def accounts_for(self, origin: str) -> list[str]:
        """In lower case, as MetaMask gives them: dApps compare them as they are."""
        return [] if self.locked else [each.address.lower() for each in self.signers_for(origin)]

    @property
    def signers(self) -> list[Signer]:
        """The selected account, and each other one that a site is connected to."""
        chosen = (signer for each in self.permissions.chosen.values() for signer in each)
        return list({each.address: each for each in (self.signer, *chosen)}.values())

    async def apply_no_funds(self) -> None:
        """If that fault is on, to the accounts that the wallet has now."""
        await self.faults.return_funds()
        if self.faults.no_funds:
            accounts = [each.address for each in self.signers]
            await self.faults.take_funds(self.nodes.values(), accounts)

    def node_for(self, chain_id: int) -> Node:
        if chain_id not in self.nodes:
            raise WalletError(
                Code.UNKNOWN_CHAIN,
                f"Unrecognized chain ID {chain_id:#x}: the wallet has nodes for "
                f"{', '.join(map(str, self.nodes))}. Start it with an --anvil-url for each chain, "
                "or in @playwright/test add this one to walletOptions.chains.",
            )
        return self.nodes[chain_id]

    def switch_chain(self, node: Node) -> None:
        self.node, self.faults.wrong_chain = node, None
        self.not_added.discard(node.chain_id)
        self.tell_pages()

    def switch_account(self, signer: Signer, sites_follow: bool) -> None:
        """A site whose accounts were chosen never follows to another."""
        if not sites_follow:
            for origin in self.permissions.origins:
                self.permissions.chosen.setdefault(origin, [self.signer])
        self.signer = signer
        for origin, signers in list(self.permissions.chosen.items()):
            self.choose_accounts(origin, signers)
        self.tell_pages()

    def choose_accounts(self, origin: str, signers: Sequence[Signer]) -> None:
        distinct = {each.address: each for each in signers}.values()
        selected_first = sorted(distinct, key=lambda each: each.address != self.signer.address)
        self.permissions.chosen[origin] = selected_first
        self.tell_pages()

    def connect(self, origin: str, adds_the_selected: bool) -> None:
        self.permissions.granted[origin] = True
        if self.accounts_to_connect:
            self.choose_accounts(origin, self.accounts_to_connect)
        elif adds_the_selected and origin in self.permissions.chosen:
            self.choose_accounts(origin, [*self.permissions.chosen[origin], self.signer])
        self.tell_pages()

    def disconnect(self, origin: str) -> None:
        self.permissions.granted[origin] = False
        self.permissions.chosen.pop(origin, None)
        self.tell_pages()

    async def refresh_artifacts(self) -> None:
        await asyncio.to_thread(self.artifacts.refresh)

    def is_automatic(self, request: Request) -> bool:
        return self.policy.mode == "auto" and self.policy.allows(request) and not self.locked

    def require_unlocked(self) -> None:
        if self.locked:
            raise WalletError(Code.UNAUTHORIZED, "The wallet is locked. wallet_unlock unlocks it.")

    async def submit(self, request: Request) -> Any:
        record = self.history.open[request.id]
        record.request, record.summary = request, request.summary
        if self.policy.deny_to:
            await self.refresh_artifacts()
        self.policy.check(request, self.artifacts)
        self.faults.check_approval()
        if self.is_automatic(request):
            resets = self.world.resets
            return await asyncio.shield(self.perform(request, record, resets, in_bulk=True))
        naming = asyncio.create_task(self.name(request, record))
        try:
            return await self.approvals.submit(request)
        finally:
            naming.cancel()

    async def name(self, request: Request, record: Record) -> None:
        """Gives a waiting request its decoded summary, for the panel."""
        record.asked = True
        if any(call.data for call in request.calls):
            await self.refresh_artifacts()
            record.summary = await summarize(request, self.artifacts)
            self.tell_pages()

    async def approve(self, request: Request, in_bulk: bool = False) -> Record:
        """`request` is a waiting one, or an edited copy of it."""
        self.require_unlocked()
        self.approvals.find(request.id)
        record, resets = self.history.open[request.id], self.world.resets
        perform = partial(self.perform, request, record, resets, in_bulk)
        await self.approvals.approve(request.id, perform)
        return record

    def reject(self, id_: str, error: WalletError) -> Request:
        """By someone's choice, whatever the code."""
        request = self.approvals.reject(id_, error)
        record = self.history.open[id_]
        record.outcome, record.error = "rejected", error
        return request

    async def perform(self, request: Request, record: Record, resets: int, in_bulk: bool) -> Any:
        """`resets` is their count when the request was approved."""
        # Simulating a plain transfer takes longer than sending it, and it can be described later.
        is_plain = bool(request.calls) and not any(call.data for call in request.calls)
        try:
            async with self.world.turn:
                if not (in_bulk and is_plain):
                    if request.calls:
                        await self.refresh_artifacts()
                    preview = await preview_of(request, self.artifacts)
                    record.summary, record.risks = preview.summary, preview.risks
                if resets != self.world.resets:
                    raise rejection(WAS_RESET)
                record.succeed(await request.action(request))
        except WalletError as error:
            record.fail(error)
            raise
        return record.result

    def set_policy(self, policy: Policy) -> None:
        """It holds for those that wait already, so the queue never has a denied request."""
        self.policy = policy
        for request in self.approvals.requests:
            try:
                policy.check(request, self.artifacts)
            except WalletError as error:
                self.approvals.reject(request.id, error)

    def fail_requests(self, error: WalletError, node: Node | None = None) -> None:
        for request in self.approvals.requests:
            if node in (None, request.node):
                self.approvals.reject(request.id, error)
