"""Carries pages' messages through a Playwright binding, where no CSP or network rule applies."""

import asyncio
from collections.abc import Hashable

from web3_wallet_tester.origins import OPAQUE, new_opaque_origin, origin_of
from web3_wallet_tester.page import Page
from web3_wallet_tester.wallet import Wallet


class Binding:
    """Runs on the wallet's loop. A frame opens a conversation, sends, and polls for answers."""

    def __init__(self) -> None:
        self.pages: dict[Hashable, Page] = {}

    async def handle(
        self, wallet: Wallet, frame: Hashable, url: str, verb: object, text: object
    ) -> list[str]:
        """`url` is the frame's, by Playwright's word and not the page's."""
        if verb == "open":  # a new document, so the frame's last one has gone
            await self.close(frame)
            # A URL doesn't show a sandbox, so the page may give up its origin. It can't pick one.
            is_sandboxed = text == OPAQUE and not url.startswith("file:")
            origin = new_opaque_origin() if is_sandboxed else origin_of(url)
            self.pages[frame] = Page(wallet, origin)
        elif verb == "close":
            await self.close(frame)
        elif (page := self.pages.get(frame)) and verb == "send":
            page.receive(str(text))
        elif page:
            return await self.poll(page)
        return []

    async def poll(self, page: Page) -> list[str]:
        messages: list[str] = []

        async def collect() -> None:
            messages.append(await page.outbox.get())
            messages.extend(page.outbox.get_nowait() for _ in range(page.outbox.qsize()))

        await asyncio.wait([page.spawn(collect())])  # it is cancelled when the page closes
        return messages

    async def close(self, *frames: Hashable) -> None:
        for frame in frames:
            if page := self.pages.pop(frame, None):
                page.close()
