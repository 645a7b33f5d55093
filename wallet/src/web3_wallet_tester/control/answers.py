"""Tools that show and answer one request at a time."""

import re
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, cast

from pydantic import PlainValidator, StrictBool, StrictInt, WithJsonSchema

from web3_wallet_tester import results
from web3_wallet_tester.control.base import Milliseconds
from web3_wallet_tester.control.receipts import ReceiptTools
from web3_wallet_tester.errors import Code, WalletError, invalid
from web3_wallet_tester.faults import rejection
from web3_wallet_tester.history import Record
from web3_wallet_tester.preview import describe
from web3_wallet_tester.requests import Request
from web3_wallet_tester.spending_cap import with_spending_cap
from web3_wallet_tester.tools import tool
from web3_wallet_tester.values import hex_bytes, is_hex


def whole_amount(given: object) -> int:
    if not re.fullmatch("[0-9]{1,78}", str(given)):
        raise ValueError("give a whole number of the token's smallest unit, as a decimal string")
    return int(str(given))


# A string comes first, since JavaScript would round a large number.
Amount = Annotated[
    str | int,
    PlainValidator(whole_amount),
    WithJsonSchema({"anyOf": [{"type": "string"}, {"type": "integer"}], "format": "bigint"}),
]


def without_the_switch(request: Request) -> Request:
    if request.method != "wallet_addEthereumChain":
        raise invalid(
            "switchChain goes with wallet_addEthereumChain. The request still waits: approve it "
            "without switchChain, or reject it."
        )
    return replace(request, switches=False, summary="Add the chain, without switching to it")


class AnswerTools(ReceiptTools):
    @tool
    async def get_pending_requests(self) -> list[results.PendingRequest]:
        """Each waiting request, decoded and simulated, with its risks."""
        await self.wallet.refresh_artifacts()
        found = []
        for request in self.approvals.requests:
            with suppress(WalletError):  # its node has died, and the request with it
                found.append(await self.describe(request))
        return found

    async def describe(self, request: Request) -> results.PendingRequest:
        try:
            return await describe(request, self.wallet.artifacts)
        except WalletError as error:
            self.approvals.fail(request.id, error)
            raise

    @tool
    async def wait_for_request(self, timeout_ms: Milliseconds = 30_000) -> results.PendingRequest:
        """The oldest request, decoded and simulated, once there is one."""
        request = await self.next_request(timeout_ms)
        await self.wallet.refresh_artifacts()
        return await self.describe(request)

    async def next_request(self, timeout_ms: float) -> Request:
        if request := await self.first(timeout_ms / 1000):
            return request
        raise self.no_request(timeout_ms)

    def no_request(self, timeout_ms: float) -> WalletError:
        hint = "Act in the dApp first."
        if not self.wallet.pages:
            hint = "No page has the provider: inject /provider.js before the dApp loads."
            hint += " If you did, the browser's console says what blocks it, such as a CSP."
        elif self.wallet.policy.mode == "auto":
            hint = "Auto-approve is on, so requests don't wait."
        elif faults := self.wallet.faults.active:
            hint += f" These faults are on: {', '.join(faults)}."
        records = [each for each in self.wallet.history.records if each.user == self.wallet.user]
        if records and not (last := records[-1]).asked:
            ending = f"was refused: {last.error.message}" if last.error else "needed no answer."
            hint += f" The last request, {last.method}, {ending} See wallet_getHistory."
        for other in self.users:
            if other is not self.wallet and other.approvals.waiting:
                hint += f" User {other.user} has a request waiting."
        return WalletError(Code.TIMED_OUT, f"No pending requests in {timeout_ms:g} ms. {hint}")

    @tool
    async def approve_request(
        self, request_id: str, spending_cap: Amount | None = None, switch_chain: StrictBool = True
    ) -> results.Approval:
        """Approve one request."""
        for record in self.wallet.answered_by_unlock:
            if record.id == request_id:
                self.wallet.answered_by_unlock.remove(record)
                return cast(results.Approval, {"success": True, **await self.approval_of(record)})
        request = self.approvals.find(request_id)
        approved = await self.approve(request_id, spending_cap, switches=switch_chain)
        if request.method == "wallet_sendCalls":
            # The page has the batch's id all the same, and learns of the failure from its status.
            batch = self.wallet.batches.find(request.origin, approved["result"]["id"])
            if batch.failure:
                raise batch.failure
        return cast(results.Approval, {"success": True, **approved})

    async def approve(
        self, id_: str, cap: str | int | None = None, in_bulk: bool = False, switches: bool = True
    ) -> results.ApprovedRequest:
        request = self.approvals.find(id_)
        if cap is not None:
            request = await with_spending_cap(request, int(cap))
        if not switches:
            request = without_the_switch(request)
        try:
            record = await self.wallet.approve(request, in_bulk)
        except WalletError as error:
            if is_hex(error.data) and "revert" in error.message:
                reason = self.wallet.artifacts.revert_reason(hex_bytes(error.data, "The revert"))
                raise WalletError(error.code, f"Not sent, as it would revert: {reason}") from None
            raise
        return await self.approval_of(record)

    async def approval_of(self, record: Record) -> results.ApprovedRequest:
        summary, risks = await self.summary_and_risks(record)
        return {
            "id": record.id,
            "method": record.method,
            "summary": summary,
            "result": record.result,
            "risk": risks,
        }

    @tool
    async def approve_next(
        self,
        timeout_ms: Milliseconds = 10_000,
        spending_cap: Amount | None = None,
        switch_chain: StrictBool = True,
    ) -> results.Approval:
        """Wait for the oldest request and approve it. Returns its risks, and a transaction's
        receipt. spendingCap replaces a token approval's amount, in base units. switchChain false
        only adds a chain."""
        answer: results.Approval
        if not (request := await self.first(timeout_ms / 1000)):
            if not (unreported := self.wallet.answered_by_unlock):
                raise self.no_request(timeout_ms)
            answer = await self.approve_request(unreported[0].id)  # the caller meant that one
            return answer
        self.wallet.answered_by_unlock.clear()
        answer = await self.approve_request(request.id, spending_cap, switch_chain)
        if request.method == "eth_sendTransaction":
            answer["receipt"] = await self.receipt_soon(request.node, answer["result"])
        elif request.method == "wallet_sendCalls":
            batch = self.wallet.batches.find(request.origin, answer["result"]["id"])
            answer["receipts"] = [await self.receipt_soon(batch.node, h) for h in batch.hashes]
        return answer

    @tool
    async def reject_request(
        self, request_id: str, reason: str | None = None, code: StrictInt = 4001
    ) -> results.Rejection:
        """Reject one request."""
        request = self.wallet.reject(request_id, rejection(reason, code))
        return {"success": True, **await self.brief(request)}

    @tool
    async def reject_next(
        self, reason: str | None = None, timeout_ms: Milliseconds = 10_000, code: StrictInt = 4001
    ) -> results.Rejection:
        """Wait for the oldest request and reject it."""
        return await self.reject_request((await self.next_request(timeout_ms)).id, reason, code)
