"""Something that a page asks for, and that needs approval."""

import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import count
from secrets import token_hex
from typing import Any

from web3_wallet_tester.node import Node
from web3_wallet_tester.transactions import Transaction
from web3_wallet_tester.typed_data import TypedData

# An id from before a restart must not name a new request.
_ids = (f"{run}-{number}" for run in [token_hex(2)] for number in count(1))


def new_id() -> str:
    return next(_ids)


def now_ms() -> int:
    return time.time_ns() // 10**6


class Category(StrEnum):
    CONNECT = "connect"
    CHAIN = "chain"
    TRANSACTION = "transaction"
    SIGN = "sign"
    OTHER = "other"


@dataclass(frozen=True)
class Request:
    """It keeps the account and the chain that it was made for, whatever is switched meanwhile."""

    method: str
    params: object
    origin: str
    node: Node
    category: Category
    summary: str  # without the help of a node or an ABI
    action: Callable[["Request"], Awaitable[Any]]  # gets the request as it was approved
    id: str
    account: str
    calls: Sequence[Transaction] = ()
    in_one_transaction: bool = False  # the calls of an atomic batch
    uses_a_key: bool = False
    switches: bool = True  # to the chain that it adds
    asked_while_locked: bool = False
    typed_data: TypedData | None = None
    message: bytes | None = None
    timestamp: int = field(default_factory=now_ms)
