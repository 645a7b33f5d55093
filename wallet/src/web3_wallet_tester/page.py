"""One page's conversation with the wallet, over whatever carries its messages."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Coroutine
from contextlib import suppress
from typing import Any

from web3_wallet_tester import limits, methods
from web3_wallet_tester.errors import Code, WalletError
from web3_wallet_tester.history import Record
from web3_wallet_tester.values import Json
from web3_wallet_tester.wallet import Wallet

log = logging.getLogger(__name__)
SHOWN_REQUESTS = 10


class Page:
    def __init__(self, wallet: Wallet, origin: str) -> None:
        self.wallet, self.origin = wallet, origin
        self.outbox: asyncio.Queue[str] = asyncio.Queue()
        self.tasks: set[asyncio.Task[None]] = set()
        self.subscriptions: dict[str, asyncio.Task[None]] = {}
        self.told: Json = {}
        wallet.pages[self.tell_state] = origin
        self.tell_state()

    def close(self) -> None:
        self.wallet.pages.pop(self.tell_state, None)
        for task in self.tasks:
            task.cancel()

    def send(self, message: Json) -> None:
        self.outbox.put_nowait(json.dumps(message))

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self.tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self.tasks.discard)
        return task

    def tell_state(self) -> None:
        """The provider turns the differences into events."""
        wallet = self.wallet
        accounts = wallet.accounts_for(self.origin)
        is_connected = self.origin in wallet.permissions
        own = [
            wallet.history.open[each.id].summary
            for each in wallet.approvals.requests
            if each.origin == self.origin
        ]
        state = {
            "type": "state",
            "connected": not wallet.faults.disconnected,
            "chainId": hex(wallet.chain_id),
            "accounts": accounts,
            "locked": wallet.locked,
            "ticket": wallet.permissions.ticket(self.origin) if is_connected else "",
            "pending": own[:SHOWN_REQUESTS],
        }
        if state != self.told:
            self.told = state
            self.send(state)

    def receive(self, text: str) -> None:
        message: Any = None
        with suppress(ValueError, RecursionError):
            message = json.loads(text) if len(text) <= limits.MESSAGE_BYTES else None
        fields = message if isinstance(message, dict) else {}
        id_, method, params = fields.get("id"), fields.get("method"), fields.get("params")
        if not isinstance(method, str) or not isinstance(params, list | dict | None):
            error = WalletError(
                Code.INVALID_REQUEST, "A request has a method, and may have params."
            )
        elif len(self.tasks) >= limits.REQUESTS_OF_A_PAGE:
            error = WalletError(Code.LIMIT_EXCEEDED, "This page has too many unanswered requests.")
        else:
            self.spawn(self.respond(id_, method, [] if params is None else params))
            return
        self.send({"type": "response", "id": id_, "error": error.as_json()})

    async def respond(self, id_: object, method: str, params: object) -> None:
        try:
            outcome = {"result": await self.answer(method, params)}
        except WalletError as error:
            outcome = {"error": error.as_json()}
        except Exception as error:  # the page must not wait for ever
            log.exception("A page's request failed")
            message = f"The wallet failed with {type(error).__name__}. Its log says more."
            outcome = {"error": WalletError(Code.INTERNAL, message).as_json()}
        self.send({"type": "response", "id": id_, **outcome})

    async def answer(self, method: str, params: object) -> Any:
        if methods.is_read(method) and not self.wallet.policy.denies(method):
            return await self.dispatch(methods.Call(self.wallet, self.origin, method, params))
        record = Record(method[:80], self.origin, method[:80], self.wallet.user)
        with self.wallet.history.keeping(record):
            call = methods.Call(self.wallet, self.origin, method, params, record.id)
            record.succeed(await self.dispatch(call))
        return record.result

    async def dispatch(self, call: methods.Call) -> Any:
        method, params = call.method, call.params
        self.wallet.faults.check_connection()
        self.wallet.policy.check_method(method)
        if method == "eth_subscribe":
            return await self.subscribe(params)
        if method == "eth_unsubscribe":
            task = self.subscriptions.pop(str(call[0]), None)
            return bool(task and task.cancel())
        return await methods.answer(call)

    async def subscribe(self, params: object) -> str:
        if len(self.subscriptions) >= limits.SUBSCRIPTIONS_OF_A_PAGE:
            raise WalletError(Code.LIMIT_EXCEEDED, "This page has too many subscriptions.")
        events = self.wallet.node.subscribe(params)
        id_ = str(await anext(events))
        self.subscriptions[id_] = self.spawn(self.forward(id_, events))
        return id_

    async def forward(self, id_: str, events: AsyncIterator[Any]) -> None:
        with suppress(WalletError):
            async for result in events:
                self.send({"type": "message", "data": {"subscription": id_, "result": result}})
