"""Tools that follow a flow of several requests."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Literal

from web3_wallet_tester import results
from web3_wallet_tester.accounts import anvil_accounts
from web3_wallet_tester.control.answers import AnswerTools
from web3_wallet_tester.control.base import AccountIndexes, Milliseconds, Positive
from web3_wallet_tester.errors import WalletError
from web3_wallet_tester.policy import Policy
from web3_wallet_tester.requests import Category, Request
from web3_wallet_tester.tools import tool

CONNECT_MS = 10_000
RECONNECT_MS = 3_000  # when every open page is connected already


class FlowTools(AnswerTools):
    @tool
    async def connect_dapp(
        self, timeout_ms: Milliseconds | None = None, accounts: AccountIndexes | None = None
    ) -> results.Connection:
        """Wait for the dApp to ask to connect, and approve that and any switch of chain."""
        wallet, signers = self.wallet, [anvil_accounts()[index] for index in accounts or ()]
        wallet.accounts_to_connect = signers
        try:
            connection = await self.connect(timeout_ms)
        finally:
            wallet.accounts_to_connect = ()
        if signers and not connection["approved"]:  # they were connected without asking
            for origin in connection["origins"]:
                wallet.choose_accounts(origin, signers)
        await wallet.apply_no_funds()
        return connection

    async def connect(self, timeout_ms: float | None) -> results.Connection:
        wallet, start = self.wallet, time.monotonic()
        wallet.require_unlocked()
        deadline = start + (CONNECT_MS if timeout_ms is None else timeout_ms) / 1000

        def is_connecting(request: Request) -> bool:
            return request.category in (Category.CONNECT, Category.CHAIN)

        def connected() -> list[str]:
            return sorted({each for each in wallet.pages.values() if each in wallet.permissions})

        def nobody_needs_approval() -> bool:
            """One connected site doesn't show that: another may be about to ask."""
            if wallet.policy.mode == "auto" and not wallet.policy.allow_methods:
                return bool(connected())
            has_waited = timeout_ms is None and time.monotonic() >= start + RECONNECT_MS / 1000
            return has_waited and bool(connected()) and set(wallet.pages.values()) == {*connected()}

        while not (await self.first(0.05, is_connecting) or nobody_needs_approval()):
            if time.monotonic() >= deadline:
                if connected():
                    break
                raise self.no_request(round((deadline - start) * 1000))
        drained = await self.drain(is_connecting, Policy(), deadline, 0.3, 20)
        return {
            "success": bool(connected()),
            "connected": bool(connected()),
            "origins": connected(),
            "address": wallet.signer.address,
            "chainId": wallet.chain_id,
            "approved": [each["method"] for each in drained["approved"]],
            "pending": drained["pending"],
        }

    @tool
    async def drain_requests(
        self,
        timeout_ms: Milliseconds = 15_000,
        settle_ms: Milliseconds = 300,
        max_depth: Positive = 50,
        policy: Policy | None = None,
    ) -> results.Drained:
        """Approve requests until none has come for settleMs. Those outside the allow rules stay
        pending. `policy` adds rules for this call."""
        extra = policy or Policy()
        holds_back = "mode" in extra.model_fields_set and extra.mode == "manual"
        await self.wallet.refresh_artifacts()

        def allowed(request: Request) -> bool:
            return not holds_back and extra.allows(request) and self.wallet.policy.allows(request)

        deadline = time.monotonic() + timeout_ms / 1000
        return await self.drain(allowed, extra, deadline, settle_ms / 1000, max_depth)

    async def drain(
        self,
        allowed: Callable[[Request], bool],
        rules: Policy,
        deadline: float,
        settle: float,
        most: int,
    ) -> results.Drained:
        def refusal(request: Request) -> WalletError | None:
            try:
                rules.check(request, self.wallet.artifacts)
            except WalletError as error:
                return error
            return None

        self.wallet.require_unlocked()
        approved: list[results.ApprovedRequest] = []
        rejected: list[results.RefusedRequest] = []
        status: Literal["idle", "maxDepth", "timeout"] = "idle"
        while request := await self.first(
            min(settle, deadline - time.monotonic()), lambda r: bool(refusal(r)) or allowed(r)
        ):
            if len(approved) + len(rejected) >= most:
                status = "maxDepth"
                break
            self.wallet.require_unlocked()
            try:
                if error := refusal(request):
                    self.approvals.reject(request.id, error)
                    raise error
                approved.append(await self.approve(request.id, in_bulk=True))
            except WalletError as error:
                rejected.append({**await self.brief(request), "reason": error.message})
            if time.monotonic() >= deadline:
                status = "timeout"
                break
        pending = await self.pending()
        return {"status": status, "approved": approved, "rejected": rejected, "pending": pending}

    @tool
    async def wait_for_idle(
        self, settle_ms: Milliseconds = 300, timeout_ms: Milliseconds = 15_000
    ) -> results.Idle:
        """Wait until the queue has been empty for settleMs."""
        idle = False
        with suppress(TimeoutError):
            async with asyncio.timeout(max(timeout_ms, settle_ms + 10) / 1000):
                while self.approvals.waiting or await self.approvals.changes(settle_ms / 1000):
                    await self.approvals.changes(0.05)
                idle = True
        return {"idle": idle, "pendingCount": len(self.approvals.waiting)}
