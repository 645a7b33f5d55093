"""A wallet for a synchronous Playwright test. It runs in a thread of its own, and opens no port."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from anyio.from_thread import BlockingPortal, start_blocking_portal

from web3_wallet_tester.binding import Binding
from web3_wallet_tester.control import Control
from web3_wallet_tester.script import provider_script
from web3_wallet_tester.settings import Settings
from web3_wallet_tester.users import open_users
from web3_wallet_tester.wallet import Wallet

if TYPE_CHECKING:
    from playwright.sync_api import BrowserContext, Page

P = ParamSpec("P")
Result = TypeVar("Result")
BINDING = "__web3TestWalletBinding"


def blocking(
    method: Callable[Concatenate[Control, P], Coroutine[Any, Any, Result]],
) -> Callable[Concatenate["BrowserWallet", P], Result]:
    def call(wallet: "BrowserWallet", /, *args: P.args, **kwargs: P.kwargs) -> Result:
        return wallet.run(lambda: method(wallet.control, *args, **kwargs))

    call.__doc__ = method.__doc__
    return call


class BrowserWallet:
    """Has each tool as a method, which raises WalletError where the tool would fail."""

    def __init__(self, portal: BlockingPortal, control: Control, context: "BrowserContext") -> None:
        self.portal, self.context, self.closed = portal, context, False
        self.control, self.binding = control, Binding()
        self.others: list[BrowserWallet] = []  # the users that it added
        context.expose_binding(BINDING, self.on_message)
        context.add_init_script(
            provider_script(binding=BINDING, panel=control.wallet.settings.panel)
        )
        context.on("page", self.watch)
        for page in context.pages:
            self.watch(page)

    @property
    def rpc_url(self) -> str:
        """Of the current chain's node: deploy your contracts there."""
        return self.control.wallet.node.url

    def rpc(self, method: str, *params: object) -> Any:
        """Calls that node directly."""
        return self.run(lambda: self.control.wallet.node.call(method, *params))

    def new_user(
        self, context: "BrowserContext", account_index: int | None = None
    ) -> "BrowserWallet":
        """Another person on the same chains, in every page that this context loads from now on."""
        added = self.run(lambda: self.control.new_user(account_index))
        return self.attach(self.control.users.find(added["user"]), context)

    def attach(self, wallet: Wallet, context: "BrowserContext") -> "BrowserWallet":
        self.others.append(BrowserWallet(self.portal, self.control.acting_for(wallet), context))
        return self.others[-1]

    def close(self) -> None:
        for other in self.others:
            other.close()
        self.forget(*self.binding.pages)
        self.closed = True

    def fund_on_every_chain(self, eth: int) -> None:
        wallet = self.control.wallet
        for node in wallet.nodes.values():
            self.portal.call(
                node.call, "anvil_setBalance", wallet.signer.address, hex(eth * 10**18)
            )

    def run(self, work: Callable[[], Coroutine[Any, Any, Result]]) -> Result:
        job: Future[Result] = self.portal.start_task_soon(work)
        while not wait([job], timeout=0.005).done:
            self.context.cookies()  # Playwright delivers pages' messages only during its own calls
        return job.result()

    async def on_message(
        self, source: dict[str, Any], verb: object, text: object = ""
    ) -> list[str]:
        if self.closed:
            return []  # the wallet has gone before its pages
        frame = source["frame"]
        handle = partial(self.binding.handle, self.control.wallet, frame, frame.url, verb, text)
        job: Future[list[str]] = self.portal.start_task_soon(handle)
        return await asyncio.wrap_future(job)

    def watch(self, page: "Page") -> None:
        page.on("framedetached", self.forget)
        page.on("close", lambda _: self.forget(page.main_frame, *page.frames))

    def forget(self, *frames: object) -> None:
        if not self.closed:
            self.portal.call(self.binding.close, *frames)

    get_address = blocking(Control.get_address)
    get_chain_id = blocking(Control.get_chain_id)
    get_balance = blocking(Control.get_balance)
    list_accounts = blocking(Control.list_accounts)
    get_status = blocking(Control.get_status)
    get_context = blocking(Control.get_context)
    switch_account = blocking(Control.switch_account)
    set_private_key = blocking(Control.set_private_key)
    set_chain_id = blocking(Control.set_chain_id)
    get_pending_requests = blocking(Control.get_pending_requests)
    wait_for_request = blocking(Control.wait_for_request)
    approve_request = blocking(Control.approve_request)
    approve_next = blocking(Control.approve_next)
    reject_request = blocking(Control.reject_request)
    reject_next = blocking(Control.reject_next)
    connect_dapp = blocking(Control.connect_dapp)
    drain_requests = blocking(Control.drain_requests)
    wait_for_idle = blocking(Control.wait_for_idle)
    set_auto_approve = blocking(Control.set_auto_approve)
    set_policy = blocking(Control.set_policy)
    get_transaction_receipt = blocking(Control.get_transaction_receipt)
    wait_for_tx = blocking(Control.wait_for_tx)
    inject_fault = blocking(Control.inject_fault)
    clear_faults = blocking(Control.clear_faults)
    snapshot = blocking(Control.snapshot)
    revert = blocking(Control.revert)
    set_balance = blocking(Control.set_balance)
    advance_time = blocking(Control.advance_time)
    get_history = blocking(Control.get_history)
    set_site_accounts = blocking(Control.set_site_accounts)
    disconnect = blocking(Control.disconnect)
    lock = blocking(Control.lock)
    unlock = blocking(Control.unlock)
    speed_up_transaction = blocking(Control.speed_up_transaction)
    cancel_transaction = blocking(Control.cancel_transaction)
    reset = blocking(Control.reset)
    set_reset_point = blocking(Control.set_reset_point)


@contextmanager
def wallet_in(context: "BrowserContext", settings: Settings) -> Iterator[BrowserWallet]:
    """Every page that the context loads from now on has the wallet."""
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(open_users(settings)) as users,
    ):
        attached = BrowserWallet(portal, Control(users, users.first), context)
        try:
            yield attached
        finally:
            attached.close()
