"""What viem, wagmi and ethers make of the wallet when things go wrong, or aren't simple."""

import pytest
from wallet_support import FIRST, OTHER, SECOND, Tab, bundled
from web3_wallet_tester.errors import WalletError
from web3_wallet_tester.settings import ANY_FREE_PORT

from devtools.wallet import deploy

THIRD = "0x3C44CdDdB6a900fa2b585dd299e03d12FA4293BC"
TWO_CHAINS = {"anvil_urls": [ANY_FREE_PORT] * 2, "not_added": [31338]}


def on(*libraries):
    return pytest.mark.parametrize("dapp", libraries, indirect=True)


class Dapp(Tab):
    def __init__(self, page, url, library):
        super().__init__(page, url)
        self.library = library
        page.add_script_tag(content=bundled(library))

    def do(self, action, answer=lambda: None):
        handle = self.begin(f"dapp.{action}")
        answer()
        return self.outcome(handle)

    def account(self):
        return self.page.evaluate("async () => (await dapp.state()).account")


@pytest.fixture
def dapp(request, wallet, page, blank):
    dapp = Dapp(page, blank, request.param)
    assert "result" in dapp.do("connect()", wallet.approve_next)
    return dapp


@on("viem", "ethers")
def test_the_real_error_of_a_send(wallet, dapp):
    wallet.set_auto_approve(True)
    assert "intrinsic gas too low" in dapp.do("send(100n)")["message"]
    wallet.inject_fault("noFunds")
    message = dapp.do("send()")["message"]
    assert "insufficient funds" in message
    assert "wallet_sendTransaction" not in message


@on("wagmi", "ethers")
def test_no_funds_on_the_dapps_own_node(wallet, dapp):
    def balance():
        return dapp.do(f"balanceAt('{wallet.rpc_url}')")["result"]

    wallet.inject_fault("noFunds")
    saved = wallet.snapshot()["snapshotId"]
    assert balance() == "0"
    wallet.set_balance(3)
    assert balance() == "0"
    wallet.clear_faults()
    assert balance() == str(3 * 10**18)
    wallet.revert(saved)
    assert balance() == str(10_000 * 10**18)


@on("viem", "ethers")
@pytest.mark.parametrize(
    ("tool", "reason"), [("speed_up_transaction", "repriced"), ("cancel_transaction", "cancelled")]
)
def test_a_replacement_at_once(wallet, dapp, tool, reason):
    def replace():
        wallet.approve_next(), getattr(wallet, tool)(), wallet.clear_faults()

    wallet.inject_fault("pending")
    assert dapp.do("sendAndSeeReplacement()", replace) == {"result": reason}


def test_a_page_that_looks_late_sees_the_original_once(wallet, tab):
    wallet.inject_fault("pending"), tab.send()
    hash_ = wallet.approve_next()["result"]
    wallet.speed_up_transaction()
    assert tab.get("eth_getTransactionByHash", hash_)["blockNumber"] is None
    assert tab.get("eth_getTransactionByHash", hash_) is None
    with pytest.raises(WalletError, match="was replaced by 0x"):
        wallet.cancel_transaction(hash_)


@on("wagmi", "ethers")
def test_unlocking_answers_a_site_that_was_connected(wallet, dapp):
    wallet.lock()
    assert dapp.get("eth_accounts") == []
    assert dapp.account() is None
    assert "result" in dapp.do("connect()", lambda: (wallet.wait_for_request(), wallet.unlock()))
    assert dapp.account() == FIRST


def test_approving_what_unlock_has_answered_gives_that_answer(wallet, tab):
    wallet.lock(), tab.start("wallet_requestPermissions", {"eth_accounts": {}})
    wallet.wait_for_request(), wallet.unlock()
    assert wallet.approve_next(timeout_ms=0)["method"] == "wallet_requestPermissions"
    with pytest.raises(WalletError, match="No pending requests"):
        wallet.approve_next(timeout_ms=0)
    tab.start("wallet_requestPermissions", {"eth_accounts": {}})
    wallet.wait_for_request(), wallet.lock(), wallet.unlock()
    assert wallet.get_status()["pendingRequests"] == 1  # it didn't wait for the lock


@on("viem", "ethers")
def test_an_asset_must_be_what_its_contract_says(wallet, dapp, project):
    token = {"address": deploy(wallet.rpc_url, project, "Token"), "symbol": "tkn", "decimals": 6}
    wallet.set_auto_approve(True)
    for change in ({"decimals": 18}, {"decimals": 99}, {"symbol": "ABC"}, {"address": OTHER}):
        refused = dapp.do(f"watchAsset({token | change})")
        assert refused["code"] == -32602 or "-32602" in refused["message"], change
    assert dapp.do(f"watchAsset({token})") == {"result": True}
    [asset] = wallet.get_context()["watchedAssets"]
    assert (asset["symbol"], asset["decimals"]) == ("TKN", 6)


@on("viem", "ethers")
def test_the_summary_of_a_sign_in_and_of_a_long_message(wallet, dapp):
    text = f"shop.test wants you to sign in with your Ethereum account:\n{FIRST}\n\nWelcome"
    dapp.begin("dapp.sign(it)", text)
    assert wallet.approve_next()["summary"] == f"Sign in to shop.test as {FIRST}"
    dapp.begin("dapp.sign(it)", "é" * 100)
    assert wallet.approve_next()["summary"] == f"Sign '{'é' * 79}…'"


@on("wagmi", "ethers")
def test_two_users(wallet, dapp, new_user, blank):
    other = new_user()
    theirs = Dapp(other.page, blank, dapp.library)
    assert theirs.account() is None
    theirs.do("connect()", other.wallet.approve_next)
    assert (dapp.account(), theirs.account()) == (FIRST, SECOND)
    assert theirs.do("send()", other.wallet.approve_next) == {"result": True}


@on("wagmi", "ethers")
def test_a_site_has_a_set_of_accounts(wallet, dapp, site):
    def accounts():
        return dapp.do("accounts()")["result"]

    wallet.switch_account(2, connect=False)
    assert accounts() == [FIRST]
    assert dapp.outcome(dapp.send(**{"from": THIRD}))["code"] == 4100
    assert wallet.set_site_accounts([0, 1])["sites"] == {site: [FIRST, SECOND]}
    assert accounts() == [FIRST, SECOND]
    dapp.send(**{"from": SECOND})
    assert wallet.approve_next()["receipt"]["from"] == SECOND
    wallet.switch_account(1), wallet.switch_account(2)
    assert accounts() == [SECOND, FIRST]
    dapp.start("wallet_requestPermissions", {"eth_accounts": {}}), wallet.approve_next()
    assert accounts() == [THIRD, SECOND, FIRST]


def test_the_accounts_can_be_chosen_when_it_connects(wallet, page, blank):
    tab = Tab(page, blank)
    asked = tab.start("eth_requestAccounts")
    wallet.connect_dapp(accounts=[2, 1])
    assert tab.outcome(asked) == {"result": [THIRD.lower(), SECOND.lower()]}
    waiting = tab.send()
    wallet.wait_for_request(), wallet.set_site_accounts([1])
    assert tab.outcome(waiting)["code"] == 4100
    wallet.disconnect(), wallet.set_auto_approve(True)
    assert tab.get("eth_requestAccounts") == [FIRST.lower()]


@on("wagmi", "ethers")
@pytest.mark.parametrize("wallet_settings", [TWO_CHAINS], indirect=True)
def test_a_chain_is_added_and_the_switch_declined(wallet, dapp):
    outcome = dapp.do("addChain(31338)", lambda: wallet.approve_next(switch_chain=False))
    assert outcome.get("code") == (4001 if dapp.library == "wagmi" else None)
    assert (wallet.get_chain_id(), wallet.get_context()["chains"][1]["added"]) == (31337, True)
    switching = dapp.begin("dapp.switchChain(31338)")
    with pytest.raises(WalletError, match="goes with wallet_addEthereumChain"):
        wallet.approve_next(switch_chain=False)
    assert wallet.approve_next()["method"] == "wallet_switchEthereumChain"
    assert "result" in dapp.outcome(switching)


@on("viem", "ethers")
def test_a_wallet_without_eip_5792(wallet, dapp):
    wallet.set_auto_approve(True), wallet.inject_fault("noEip5792")
    assert dapp.ask("wallet_getCapabilities", FIRST)["code"] == -32601
    assert "result" in dapp.do("batchOrOneByOne()")
    sent = [each["method"] for each in wallet.get_history() if each["outcome"] == "approved"]
    assert sent[1:] == ["eth_sendTransaction"] * 2
