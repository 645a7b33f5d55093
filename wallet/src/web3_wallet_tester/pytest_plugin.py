"""The fixtures, for pytest-playwright. pytest loads this everywhere, so it imports late."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from secrets import token_hex
from typing import TYPE_CHECKING, NamedTuple

import pytest

from web3_wallet_tester.settings import ANY_FREE_PORT, Settings

if TYPE_CHECKING:
    from playwright.sync_api import BrowserContext, Page

    from web3_wallet_tester.testing import BrowserWallet


class User(NamedTuple):
    context: "BrowserContext"
    page: "Page"
    wallet: "BrowserWallet"


def shares_a_node(settings: Settings) -> bool:
    """Then each test gets accounts of its own, and so nonces of its own."""
    return not (settings.start_anvil or settings.private_key)


@pytest.fixture
def wallet_settings(pytestconfig: pytest.Config) -> Settings:
    """An Anvil of its own for each test. Override this for more chains, or a node of yours."""
    return Settings([ANY_FREE_PORT], start_anvil=True, project=pytestconfig.rootpath)


@pytest.fixture
def wallet(context: "BrowserContext", wallet_settings: Settings) -> Iterator["BrowserWallet"]:
    """A wallet in every page of this test, shared with no other test."""
    from web3_wallet_tester.testing import wallet_in

    if shares_node := shares_a_node(wallet_settings):
        wallet_settings = replace(wallet_settings, private_key=token_hex(32))
    with wallet_in(context, wallet_settings) as attached:
        if shares_node:
            attached.fund_on_every_chain(10_000)
            attached.set_reset_point()
        yield attached


@pytest.fixture
def new_user(
    wallet: "BrowserWallet", wallet_settings: Settings, new_context: Callable[[], "BrowserContext"]
) -> Callable[..., User]:
    """Gives another person on the same chains, in a browser context of their own."""
    from web3_wallet_tester.accounts import Signer

    def add(account_index: int | None = None) -> User:
        context = new_context()
        if account_index is None and shares_a_node(wallet_settings):
            signer = Signer.from_hex(token_hex(32))
            theirs = wallet.attach(wallet.control.users.add(signer), context)
            theirs.fund_on_every_chain(10_000)
        else:
            theirs = wallet.new_user(context, account_index)
        return User(context, context.new_page(), theirs)

    return add
