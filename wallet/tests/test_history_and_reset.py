"""What happened can be looked up, changed while it is pending, and undone."""

import pytest
from wallet_support import ETHER, FIRST, OTHER, calldata, flags, typed
from web3_wallet_tester.errors import WalletError
from web3_wallet_tester.settings import ANY_FREE_PORT

from devtools.wallet import deploy, rpc

UNLIMITED = {"value": "0x0", "data": calldata("approve(address,uint256)", OTHER, 2**256 - 1)}


def test_the_history_has_what_never_waited(wallet, tab, project, site):
    token = deploy(wallet.rpc_url, project, "Token")
    tab.send(to=token, **UNLIMITED)
    summary = wallet.wait_for_request()["summary"]
    assert summary.startswith("Call approve(") and "on Token" in summary
    assert wallet.get_context()["pending"][0]["summary"] == summary
    assert wallet.get_history()[-1]["outcome"] == "pending"
    assert wallet.reject_next(code=4100)["summary"] == summary
    tab.send(), wallet.wait_for_request(), tab.page.reload(), wallet.wait_for_idle(settle_ms=10)
    wallet.set_policy(mode="auto", deny_methods=["personal_sign"])
    sent = tab.outcome(tab.send(to=token, **UNLIMITED))["result"]
    tab.get("eth_blockNumber"), tab.ask("personal_sign", "0x00", FIRST)
    tab.ask("eth_signTypedData_v4", FIRST, typed({}, {}) | {"domain": {"chainId": 1}})
    with pytest.raises(WalletError, match=r"eth_signTypedData_v4, was refused: .* for chain 1,"):
        wallet.wait_for_request(timeout_ms=0)
    history = wallet.get_history()
    assert [(each["outcome"], each["asked"], flags(each)) for each in history] == [
        ("approved", True, []),
        ("rejected", True, ["UNLIMITED_APPROVAL"]),
        ("abandoned", True, []),
        ("approved", False, ["UNLIMITED_APPROVAL"]),
        ("rejected", False, []),
        ("failed", False, []),
    ]
    assert {"origin": site, "summary": summary, "result": sent}.items() <= history[3].items()
    assert wallet.get_history(limit=1)[0]["error"]["code"] == -32602


def test_a_spending_cap(wallet, tab, project):
    token = deploy(wallet.rpc_url, project, "Token")
    tab.send(to=token, **UNLIMITED)
    approved = wallet.approve_next(spending_cap=str(10**20))
    assert list(approved["receipt"]["events"][0]["args"].values()) == [FIRST, OTHER, str(10**20)]
    assert flags(approved) == [] and str(10**20) in approved["summary"]
    tab.send(to=token, **UNLIMITED)
    for cap in ("1.5", -1, str(2**256)):
        with pytest.raises(WalletError, match=r"spending_?[cC]ap"):
            wallet.approve_next(spending_cap=cap)
    assert flags(wallet.approve_next()) == ["UNLIMITED_APPROVAL"]
    wallet.rpc("anvil_setCode", token, "0x600160005260206000f3")  # it says that it is an NFT
    for fields in ({}, {"to": token, **UNLIMITED}):
        tab.send(**fields)
        with pytest.raises(WalletError, match="still waits"):
            wallet.approve_next(spending_cap=1)
        wallet.reject_next()


def test_speeding_up_and_cancelling(wallet, tab):
    with pytest.raises(WalletError, match="no pending transaction"):
        wallet.speed_up_transaction()
    wallet.inject_fault("pending"), wallet.set_auto_approve(True)
    first = tab.outcome(tab.send(value="0x1", gasPrice=hex(10**10)))["result"]
    second = tab.outcome(tab.send(value="0x10"))["result"]
    faster, cancelled = wallet.speed_up_transaction(), wallet.cancel_transaction(second)
    assert (faster["replaced"], faster["nonce"], cancelled["nonce"]) == (first, 0, 1)
    last = tab.outcome(tab.send(value="0x100"))["result"]
    wallet.clear_faults()
    for hash_ in (faster["hash"], cancelled["hash"], last):
        assert wallet.get_transaction_receipt(hash_)["status"] == "success"
    assert tab.get("eth_getBalance", OTHER, "latest") == "0x101"
    successors = [each.get("replacedBy") for each in wallet.get_history(3)]
    assert successors == [faster["hash"], cancelled["hash"], None]
    with pytest.raises(WalletError, match=f"replaced by {faster['hash']}"):
        wallet.get_transaction_receipt(first)


def test_the_preview_of_a_page_s_own_replacement(wallet, tab):
    def send(fee):
        tab.send(value=hex(9000 * ETHER), nonce="0x1", maxFeePerGas=hex(fee))

    wallet.inject_fault("pending")
    tab.send(), wallet.approve_next()
    send(10**10), wallet.approve_next()
    send(10**10)
    assert "to replace" in wallet.wait_for_request()["simulation"]["revertReason"]
    wallet.reject_next()
    send(2 * 10**10)  # the account can't afford both
    assert wallet.wait_for_request()["risk"] == []
    hash_ = wallet.approve_next()["result"]
    wallet.clear_faults()
    assert wallet.get_transaction_receipt(hash_)["status"] == "success"


@pytest.mark.parametrize("wallet_settings", [{"anvil_urls": [ANY_FREE_PORT] * 2}], indirect=True)
def test_reset(wallet, tab, project):
    def chains():
        blocks = [rpc(node, "eth_getBlockByNumber", "pending", False) for node in nodes]
        return [
            (b["parentHash"], b["baseFeePerGas"], b["transactions"], int(b["timestamp"], 16) < soon)
            for b in blocks
        ]

    nodes = [each["url"] for each in wallet.get_context()["chains"]]
    early = wallet.snapshot()["snapshotId"]
    token = deploy(nodes[0], project, "Token")
    soon = wallet.advance_time(1)["timestamp"] + 10**5
    wallet.set_reset_point(), wallet.disconnect()
    fresh = chains(), wallet.get_context()
    for _ in range(2):
        wallet.set_auto_approve(True), tab.get("eth_requestAccounts")
        tab.get("wallet_watchAsset", {"type": "ERC20", "options": {"address": token}})
        for chain_id in (31337, 31338):
            wallet.set_chain_id(chain_id), wallet.advance_time(10**6)
            wallet.wait_for_tx(tab.outcome(tab.send())["result"], timeout_ms=5000)
        wallet.inject_fault("pending"), tab.outcome(tab.send())
        wallet.set_policy(mode="manual", deny_to=[FIRST]), wallet.switch_account(3)
        waiting = tab.send()
        wallet.wait_for_request(), wallet.inject_fault("noFunds"), wallet.lock()
        wallet.reset()
        assert tab.outcome(waiting)["code"] == 4001 and wallet.get_history() == []
        assert (chains(), wallet.get_context()) == fresh
    with pytest.raises(WalletError, match="no such snapshot"):
        wallet.revert(early)
    wallet.rpc("anvil_reset")
    with pytest.raises(WalletError, match=r"not chain 31337.*wallet_setResetPoint"):
        wallet.reset()
