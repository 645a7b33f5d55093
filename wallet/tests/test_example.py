"""The example dApp, tested with the fixture as its users would."""

import pytest
from playwright.sync_api import expect

from devtools.wallet import deploy


@pytest.fixture
def status(wallet, page, site, project):
    page.goto(f"{site}/?bank={deploy(wallet.rpc_url, project, 'PiggyBank')}")
    page.click("#connect")
    wallet.connect_dapp()
    return page.get_by_role("status")


def test_a_deposit_is_locked_for_a_day(wallet, page, status):
    page.click("#deposit")
    assert wallet.approve_next()["receipt"]["events"][0]["name"] == "Deposited"
    expect(page.locator("#saved")).to_have_text("1")

    page.click("#withdraw")
    assert "StillLocked" in wallet.wait_for_request()["simulation"]["revertReason"]
    wallet.reject_next()
    expect(status).to_have_text("You declined.")

    wallet.advance_time(24 * 3600)
    page.click("#withdraw")
    wallet.approve_next()
    expect(status).to_have_text("Withdrawn.")


def test_a_slow_block(wallet, page, status):
    wallet.inject_fault("pending")
    page.click("#deposit")
    assert wallet.approve_next()["receipt"]["status"] == "pending"
    expect(status).to_have_text("Waiting for a block…")
    wallet.clear_faults()
    expect(status).to_have_text("Deposited.")


def test_a_seller_and_a_buyer(wallet, page, new_user, site, project):
    url = f"{site}/stall.html?stall={deploy(wallet.rpc_url, project, 'Stall')}"
    seller = new_user(account_index=1)
    for their_page, their_wallet in ((page, wallet), (seller.page, seller.wallet)):
        their_page.goto(url)
        their_page.click("#connect")
        their_wallet.connect_dapp()

    seller.page.click("#offer")
    seller.wallet.approve_next()
    expect(page.locator("#price")).to_have_text("A lamp, for 2 ETH.")
    page.click("#buy")
    [sold] = wallet.approve_next()["receipt"]["events"]
    assert sold["args"]["seller"] == seller.wallet.get_address()
    assert sold["args"]["buyer"] == wallet.get_address()
    expect(seller.page.locator("#price")).to_have_text("Nothing is for sale.")
