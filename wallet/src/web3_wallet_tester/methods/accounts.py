"""Connecting, and permissions."""

from typing import Any

from web3_wallet_tester.errors import invalid
from web3_wallet_tester.methods.call import Call, method
from web3_wallet_tester.requests import Category, Request
from web3_wallet_tester.values import (
    Json,
    json_object,
)


@method("eth_accounts", "eth_coinbase")
async def accounts(call: Call) -> Any:
    found = call.wallet.accounts_for(call.origin)
    return found if call.method == "eth_accounts" else next(iter(found), None)


@method("wallet_getPermissions")
async def permissions(call: Call) -> list[Json]:
    return permissions_of(call)


def permissions_of(call: Call) -> list[Json]:
    shown = call.wallet.accounts_for(call.origin)
    caveats = [{"type": "restrictReturnedAccounts", "value": shown}]
    permission = {"invoker": call.origin, "parentCapability": "eth_accounts", "caveats": caveats}
    return [permission] if shown else []


@method("eth_requestAccounts", "wallet_requestPermissions")
async def connect(call: Call) -> Any:
    wallet, plain = call.wallet, call.method == "eth_requestAccounts"
    if plain and wallet.accounts_for(call.origin):
        return wallet.accounts_for(call.origin)
    if not plain:
        check_permissions(call[0])

    def grant(request: Request) -> Any:
        wallet.connect(call.origin, adds_the_selected=not (plain or request.asked_while_locked))
        return wallet.accounts_for(call.origin) if plain else permissions_of(call)

    summary = f"Connect to {call.origin}"
    return await call.once_approved(
        Category.CONNECT, summary, grant, asked_while_locked=wallet.locked
    )


@method("wallet_revokePermissions")
async def disconnect(call: Call) -> None:
    check_permissions(call[0])
    call.wallet.disconnect(call.origin)


def check_permissions(given: object) -> None:
    """By EIP-2255, each permission maps to an object of caveats."""
    if not isinstance(json_object(given, "The permissions").get("eth_accounts"), dict):
        raise invalid("The only permission is eth_accounts. Give { eth_accounts: {} }.")
