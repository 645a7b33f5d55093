"""The WebSocket over which pages reach the wallet."""

import asyncio
from contextlib import suppress

from starlette.websockets import WebSocket, WebSocketDisconnect

from web3_wallet_tester import limits
from web3_wallet_tester.errors import WalletError
from web3_wallet_tester.origins import origin_of
from web3_wallet_tester.page import Page
from web3_wallet_tester.users import Users
from web3_wallet_tester.web import names_this_machine


async def serve_page(users: Users, socket: WebSocket) -> None:
    pages = sum(len(each.pages) for each in users)
    if not names_this_machine(socket.headers) or pages >= limits.PAGES:
        await socket.close()
        return
    await socket.accept()
    try:
        wallet = users.find(socket.query_params.get("user", 1))
    except WalletError as error:
        await socket.send_json({"type": "blocked", "reason": error.message})
        await socket.close()
        return
    origin = origin_of(socket.headers.get("origin", ""))  # the browser's word, not the page's
    origin = wallet.permissions.redeem(origin, socket.query_params.get("ticket", ""))
    wallet.tell_pages()
    page = Page(wallet, origin)
    delivery = asyncio.create_task(deliver(page, socket))
    try:
        while (message := await socket.receive())["type"] == "websocket.receive":
            page.receive(message.get("text") or "")
    finally:
        delivery.cancel()
        page.close()


async def deliver(page: Page, socket: WebSocket) -> None:
    with suppress(WebSocketDisconnect, RuntimeError):  # the page has gone
        while True:
            await socket.send_text(await page.outbox.get())
