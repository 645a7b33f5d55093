"""Values as pages write them, and as people read them."""

import re
from itertools import islice
from typing import Any, TypeGuard

from eth_utils.address import to_checksum_address

from web3_wallet_tester.errors import invalid

Json = dict[str, Any]
ZERO_ADDRESS = "0x" + "0" * 40
LONGEST_TEXT, MOST_ITEMS, DEEPEST = 1000, 100, 16


def quantity(value: object, name: str) -> int:
    """As MetaMask reads it: a string is hex, even without its 0x."""
    if isinstance(value, str) and re.fullmatch("(0x)?[0-9a-fA-F]{0,64}", value):
        return int(value.removeprefix("0x") or "0", 16)
    if type(value) is int and 0 <= value < 2**256:
        return value
    raise invalid(f"{name} must be a hex quantity, such as 0x1.")


def hex_quantity(value: object, name: str) -> int:
    """For the methods whose EIP allows nothing else."""
    if not (isinstance(value, str) and re.fullmatch("0x[0-9a-fA-F]{1,64}", value)):
        raise invalid(f'{name} must be a string of hex digits after 0x, such as "0x1".')
    return int(value, 16)


def hex_chain_id(value: object) -> int:
    if not (isinstance(value, str) and re.fullmatch("0x[1-9a-fA-F][0-9a-fA-F]{0,63}", value)):
        raise invalid('chainId must be a hex string without leading zeros, such as "0x7a69".')
    return int(value, 16)


def is_address(value: object) -> TypeGuard[str]:
    return isinstance(value, str) and bool(re.fullmatch("0x[0-9a-fA-F]{40}", value))


def address(value: object, name: str) -> str:
    if not is_address(value):
        raise invalid(f"{name} must be an address: 0x and 40 hex digits.")
    return to_checksum_address(value)


def is_hex(value: object) -> bool:
    return isinstance(value, str) and bool(re.fullmatch("0x[0-9a-fA-F]*", value))


def hex_bytes(value: object, name: str) -> bytes:
    if not is_hex(value):
        raise invalid(f"{name} must be hex, starting with 0x.")
    digits = str(value)[2:]
    return bytes.fromhex("0" * (len(digits) % 2) + digits)


def hex_or_text(value: object, name: str) -> bytes:
    if not isinstance(value, str):
        raise invalid(f"{name} must be a string.")
    return hex_bytes(value, name) if is_hex(value) else value.encode(errors="replace")


def json_object(value: object, name: str) -> Json:
    if not isinstance(value, dict):
        raise invalid(f"{name} must be an object.")
    return value


def json_list(value: object, name: str) -> list[Any]:
    if not isinstance(value, list):
        raise invalid(f"{name} must be a list.")
    return value


def to_hex(data: bytes) -> str:
    return f"0x{bytes(data).hex()}"


def units(amount: int, decimals: int = 18) -> str:
    """Exactly, with no float on the way."""
    whole, fraction = divmod(abs(amount), 10**decimals)
    return f"{'-' * (amount < 0)}{whole}.{fraction:0{decimals}}".rstrip("0").rstrip(".")


def cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def shortened(value: Any, depth: int = 0) -> Any:
    """An agent needn't read a contract's whole bytecode, nor all that a page cares to send."""
    if isinstance(value, str) and len(value) > LONGEST_TEXT:
        return f"{value[:200]}… ({len(value)} characters)"
    if not isinstance(value, dict | list):
        return value
    if depth > DEEPEST:
        return "…"
    more = [f"… ({len(value)} in all)"] * (len(value) > MOST_ITEMS)
    if isinstance(value, list):
        return [shortened(each, depth + 1) for each in value[:MOST_ITEMS]] + more
    kept = {shortened(k): shortened(v, depth + 1) for k, v in islice(value.items(), MOST_ITEMS)}
    return kept | dict.fromkeys(more)
