"""What pages have asked for, and what came of it."""

import asyncio
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from web3_wallet_tester import limits
from web3_wallet_tester.errors import Code, WalletError
from web3_wallet_tester.requests import Request, new_id, now_ms
from web3_wallet_tester.results import Outcome
from web3_wallet_tester.risks import Risk


@dataclass
class Record:
    method: str
    origin: str
    summary: str
    user: int
    id: str = field(default_factory=new_id)
    timestamp: int = field(default_factory=now_ms)
    request: Request | None = None  # None if it was refused before that, or needs no approval
    risks: list[Risk] | None = None  # None until it has been previewed
    asked: bool = False
    outcome: Outcome = "pending"
    result: Any = None
    error: WalletError | None = None

    def succeed(self, result: Any) -> None:
        self.outcome, self.result = "approved", result

    def fail(self, error: WalletError) -> None:
        self.outcome, self.error = "rejected" if error.code == Code.REJECTED else "failed", error


class History:
    def __init__(self) -> None:
        self.records: deque[Record] = deque(maxlen=limits.REMEMBERED)
        self.open: dict[str, Record] = {}  # those that a page still waits for, by id
        self.successors: dict[str, str] = {}  # by the hash of a transaction that was replaced

    def clear(self) -> None:
        self.records.clear()
        self.successors.clear()

    def last_successor(self, hash_: str) -> str | None:
        successor = self.successors.get(hash_.lower())
        return successor and (self.last_successor(successor) or successor)

    @contextmanager
    def keeping(self, record: Record) -> Iterator[None]:
        """Around a page's request. It notes the ending, unless whoever answered has done so."""
        self.records.append(record)
        self.open[record.id] = record
        try:
            yield
        except WalletError as error:
            if record.outcome == "pending":
                record.fail(error)
            raise
        except asyncio.CancelledError:
            if record.outcome == "pending":
                record.outcome = "abandoned"
            raise
        finally:
            del self.open[record.id]
