"""The one kind of error, for pages and for whoever drives the wallet."""

from enum import IntEnum
from typing import Any


class Code(IntEnum):
    """Of EIP-1193, EIP-1474, EIP-3326 and EIP-5792."""

    REVERTED = 3
    REJECTED = 4001
    UNAUTHORIZED = 4100
    UNSUPPORTED = 4200
    DISCONNECTED = 4900
    CHAIN_DISCONNECTED = 4901
    UNKNOWN_CHAIN = 4902
    UNSUPPORTED_CAPABILITY = 5700
    UNSUPPORTED_CHAIN = 5710
    DUPLICATE_BATCH = 5720
    UNKNOWN_BATCH = 5730
    BATCH_TOO_LARGE = 5740
    NOT_ATOMIC = 5760
    INVALID_INPUT = -32000
    NOT_FOUND = -32001
    TIMED_OUT = -32002
    ALREADY_PENDING = TIMED_OUT  # EIP-1474 has one code for both: resource unavailable
    LIMIT_EXCEEDED = -32005
    INVALID_REQUEST = -32600
    METHOD_NOT_FOUND = -32601
    INVALID_PARAMS = -32602
    INTERNAL = -32603


class WalletError(Exception):
    """Its message names the cause and the next step. A node's errors keep the node's code."""

    def __init__(self, code: int, message: str, data: object = None) -> None:
        super().__init__(message)
        self.code, self.message, self.data = code, message, data

    def as_json(self) -> dict[str, Any]:
        extra = {} if self.data is None else {"data": self.data}
        return {"code": int(self.code), "message": self.message, **extra}

    def as_failure(self) -> dict[str, Any]:
        """As a tool reports it."""
        return {"success": False, "error": self.message, "code": int(self.code)}


def invalid(message: str) -> WalletError:
    return WalletError(Code.INVALID_PARAMS, message)
