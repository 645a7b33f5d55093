"""What every group of tools needs."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Annotated, Any, Self, TypeVar

from pydantic import Field

from web3_wallet_tester import results
from web3_wallet_tester.errors import Code, WalletError
from web3_wallet_tester.faults import rejection
from web3_wallet_tester.history import Record
from web3_wallet_tester.preview import preview_of, summarize
from web3_wallet_tester.requests import Request
from web3_wallet_tester.tools import Tool
from web3_wallet_tester.users import Users
from web3_wallet_tester.values import Json, shortened
from web3_wallet_tester.wallet import WAS_RESET, Wallet

Milliseconds = Annotated[float, Field(ge=0, le=600_000)]
Positive = Annotated[int, Field(gt=0, lt=2**53)]
AccountIndex = Annotated[int, Field(ge=0, le=9)]
AccountIndexes = Annotated[list[AccountIndex], Field(min_length=1)]
Hash = Annotated[str, Field(pattern="^0x[0-9a-fA-F]{64}$")]
Result = TypeVar("Result")


class ControlBase:
    """Acts for one user."""

    def __init__(self, users: Users, wallet: Wallet, ws_url: str = "") -> None:
        self.users, self.world, self.ws_url = users, users.world, ws_url
        self.wallet, self.approvals = wallet, wallet.approvals
        self.stopping = asyncio.Event()

    def acting_for(self, wallet: Wallet) -> Self:
        control = type(self)(self.users, wallet, self.ws_url)
        control.stopping = self.stopping
        return control

    async def run(self, tool: Tool, arguments: Json, wallet: Wallet | None = None) -> Any:
        control = self.acting_for(wallet or self.users.chosen)
        return await self.until_stopping(tool.run(control, **arguments))

    async def until_stopping(self, job: Awaitable[Result]) -> Result:
        """For a client of the server, which gets an answer even if that stops meanwhile."""
        work = asyncio.ensure_future(job)
        stop = asyncio.ensure_future(self.stopping.wait())
        try:
            await asyncio.wait([work, stop], return_when=asyncio.FIRST_COMPLETED)
            if work.done():
                return work.result()
            raise WalletError(Code.DISCONNECTED, "The wallet is stopping.")
        finally:
            work.cancel()
            stop.cancel()

    async def first(
        self, seconds: float, wanted: Callable[[Request], bool] = lambda _: True
    ) -> Request | None:
        """A wait that began before a reset must not answer the next test's request."""
        resets = self.world.resets
        request = await self.approvals.first(seconds, wanted)
        if resets != self.world.resets:
            raise rejection(WAS_RESET)
        return request

    async def brief(self, request: Request) -> results.BriefRequest:
        await self.wallet.refresh_artifacts()
        summary = await summarize(request, self.wallet.artifacts)
        return {"id": request.id, "method": request.method, "summary": summary}

    def sites(self) -> dict[str, list[str]]:
        """Each that is connected, with its accounts."""
        wallet, origins = self.wallet, self.wallet.permissions.origins
        return {origin: [each.address for each in wallet.signers_for(origin)] for origin in origins}

    async def pending(self) -> list[results.BriefRequest]:
        return [await self.brief(request) for request in self.approvals.requests]

    async def summary_and_risks(self, record: Record) -> tuple[str, list[results.RiskFlag]]:
        summary, risks = record.summary, record.risks
        if risks is None and record.request:
            # The chain has moved on since a request ended, so only a waiting one is simulated.
            is_waiting = any(record.id in each.approvals.waiting for each in self.users)
            with suppress(WalletError):  # its node has died
                preview = await preview_of(record.request, self.wallet.artifacts, is_waiting)
                summary, risks = preview.summary, preview.risks
        return summary, [
            {"flag": flag, "detail": shortened(detail)} for flag, detail in risks or ()
        ]
