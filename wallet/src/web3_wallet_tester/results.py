"""What the tools return. `web3-wallet-tester tools` prints these as JSON Schema."""

from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict  # pydantic can't read typing's own before Python 3.12

from web3_wallet_tester.values import Json

Outcome = Literal["pending", "approved", "rejected", "failed", "abandoned"]


class Done(TypedDict):
    success: bool


class Account(TypedDict):
    index: int | None
    address: str


class AccountSwitch(Done):
    accountIndex: int | None
    address: str
    balance: str


class ChainSwitch(Done):
    chainId: int


class Status(TypedDict):
    address: str
    accountIndex: int | None
    chainId: int
    pendingRequests: int
    autoApprove: bool
    locked: bool
    balance: str | None
    nodeError: NotRequired[str]


class Chain(TypedDict):
    chainId: int
    url: str
    added: bool


class OpenPage(TypedDict):
    origin: str
    connected: bool


class User(TypedDict):
    user: int
    address: str


class UserSwitch(Done, User):
    pass


class NewUser(Done, User):
    howToOpen: str


class Sites(Done):
    sites: dict[str, list[str]]


class BriefRequest(TypedDict):
    id: str
    method: str
    summary: str


class Context(Status):
    user: int
    users: list[User]
    sites: dict[str, list[str]]
    chains: list[Chain]
    pages: list[OpenPage]
    policy: Json
    faults: list[str]
    watchedAssets: list[Json]
    pending: list[BriefRequest]


class Script(TypedDict):
    script: str
    usageSnippet: str


class RiskFlag(TypedDict):
    flag: str
    detail: str


class Event(TypedDict):
    address: NotRequired[str]
    name: NotRequired[str]
    args: NotRequired[Json]
    topics: NotRequired[list[str]]
    data: NotRequired[str]
    omitted: NotRequired[int]


class BalanceChange(TypedDict):
    address: str
    asset: str
    change: str
    token: NotRequired[str]
    tokenId: NotRequired[str]


class Simulation(Done):
    gasUsed: NotRequired[str]
    balanceChanges: NotRequired[list[BalanceChange]]
    events: NotRequired[list[Event]]
    revertReason: NotRequired[str]


class PendingRequest(BriefRequest):
    params: Any
    timestamp: int
    origin: str
    category: Literal["connect", "chain", "transaction", "sign", "other"]
    decoded: Json | None
    risk: list[RiskFlag]
    simulation: NotRequired[Simulation]


# A call, since `from` can't be an attribute. A pending transaction has none of these.
ReceiptDetails = TypedDict(
    "ReceiptDetails",
    {
        "blockNumber": int,
        "gasUsed": str,
        "from": str,
        "to": str,
        "contractAddress": str,
        "events": list[Event],
        "revertReason": str,
    },
    total=False,
)


class Receipt(ReceiptDetails):
    transactionHash: str
    status: Literal["success", "reverted", "pending"]


class MinedTransaction(Done, ReceiptDetails):
    transactionHash: str
    status: Literal["confirmed", "reverted"]


class ApprovedRequest(BriefRequest):
    result: Any
    risk: list[RiskFlag]


class Approval(Done, ApprovedRequest):
    receipt: NotRequired[Receipt]
    receipts: NotRequired[list[Receipt]]


class Rejection(Done, BriefRequest):
    pass


class RefusedRequest(BriefRequest):
    reason: str


class Connection(Done):
    connected: bool
    origins: list[str]
    address: str
    chainId: int
    approved: list[str]
    pending: list[BriefRequest]


class Drained(TypedDict):
    status: Literal["idle", "maxDepth", "timeout"]
    approved: list[ApprovedRequest]
    rejected: list[RefusedRequest]
    pending: list[BriefRequest]


class Idle(TypedDict):
    idle: bool
    pendingCount: int


class ErrorReport(TypedDict):
    code: int
    message: str


class HistoryEntry(BriefRequest):
    origin: str
    timestamp: int
    risk: list[RiskFlag]
    outcome: Outcome
    asked: bool
    result: NotRequired[Any]
    error: NotRequired[ErrorReport]
    replacedBy: NotRequired[str]
    user: NotRequired[int]


class AutoApproval(Done):
    autoApprove: bool


class PolicyChange(Done):
    policy: Json
    warning: NotRequired[str]


class Disconnection(Done):
    disconnected: list[str]


class LockState(Done):
    locked: bool


class Replacement(Done):
    hash: str
    replaced: str
    nonce: int


class ActiveFaults(Done):
    faults: list[str]


class SavedSnapshot(Done):
    snapshotId: str


class RestoredSnapshot(Done):
    blockNumber: int


class NewBalance(Done):
    address: str
    balance: str


class NewTime(Done):
    timestamp: int
