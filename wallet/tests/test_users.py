"""Several people at once: through the fixture, and over MCP."""

import pytest
from wallet_support import FIRST, OTHER, SECOND, Tab, anvil
from web3_wallet_tester.errors import WalletError

from devtools import wallet as tools


def connect(tab, approve):
    asked = tab.start("eth_requestAccounts")
    approve()
    return tab.outcome(asked)["result"]


def test_each_has_an_account_connections_a_queue_and_faults(wallet, tab, new_user, blank):
    other = new_user()
    theirs = Tab(other.page, blank)
    assert theirs.get("eth_accounts") == []
    assert connect(theirs, other.wallet.approve_next) == [SECOND.lower()]
    assert theirs.outcome(theirs.send(**{"from": FIRST}))["code"] == 4100
    wallet.lock(), wallet.inject_fault("reject")
    sent = theirs.send()
    other.wallet.wait_for_request()
    with pytest.raises(WalletError, match="User 2 has a request waiting"):
        wallet.wait_for_request(timeout_ms=0)
    assert other.wallet.approve_next()["receipt"]["from"] == SECOND
    assert "result" in theirs.outcome(sent)
    assert tab.get("eth_getBalance", OTHER, "latest") == "0x1"
    assert [each["user"] for each in wallet.get_history()] == [1, 2, 2, 2]
    assert new_user(account_index=7).wallet.get_status()["accountIndex"] == 7


def test_a_reset_covers_everyone(wallet, new_user, blank):
    other = new_user()
    theirs = Tab(other.page, blank)
    connect(theirs, other.wallet.approve_next)
    waiting = theirs.send()
    other.wallet.wait_for_request(), other.wallet.inject_fault("noFunds")
    other.wallet.switch_account(5), other.wallet.lock()
    wallet.reset(keep_chains=True)
    assert theirs.outcome(waiting)["code"] == 4001
    assert (wallet.get_history(), other.wallet.get_context()["faults"]) == ([], [])
    assert connect(theirs, other.wallet.approve_next) == [SECOND.lower()]
    assert other.wallet.get_balance() == "10000 ETH"


def test_one_users_faults_outlast_anothers_but_lose_no_transaction(wallet, tab, new_user):
    wallet.inject_fault("pending"), tab.send()
    hash_ = wallet.approve_next()["result"]
    twin = new_user(account_index=0).wallet
    twin.inject_fault("noFunds"), wallet.inject_fault("noFunds"), twin.clear_faults()
    assert wallet.get_transaction_receipt(hash_)["status"] == "success"
    assert wallet.rpc("eth_getBalance", FIRST, "latest") == "0x0"
    wallet.rpc("eth_sendTransactionSync", {"from": SECOND, "to": FIRST, "value": hex(10**18)})
    assert tab.get("eth_getBalance", FIRST, "latest") == "0x0"
    wallet.clear_faults()
    assert wallet.get_balance().startswith("10000.99")


@pytest.fixture
def shared_node(wallet_settings):
    with anvil() as (url, _):
        wallet_settings.anvil_urls[:] = [url]
        yield


@pytest.mark.parametrize("wallet_settings", [{"start_anvil": False}], indirect=True)
def test_on_a_shared_node_each_gets_a_new_account(shared_node, new_user):
    status = new_user().wallet.get_status()
    assert (status["accountIndex"], status["balance"]) == (None, "10000")


def test_an_agent_has_a_second_tab_or_a_second_browser(context, new_context, blank):
    with (
        tools.WalletProcess(*tools.OWN_ANVIL) as server,
        tools.agent_for(f"{server.url}/mcp") as agent,
    ):
        context.add_init_script(server.script)
        first = Tab(context.new_page(), blank)
        assert connect(first, lambda: agent.call("approveNext")) == [FIRST.lower()]
        second = Tab(context.new_page(), f"{blank}?walletUser=2")
        assert "wallet_newUser adds one" in second.ask("eth_accounts")["message"]
        assert "There are: 1." in agent.call("switchUser", user=2)["error"]
        added = agent.call("newUser")
        assert (added["user"], added["address"]) == (2, SECOND)
        assert "?walletUser=2" in added["howToOpen"]
        second.page.goto(blank)  # the tab remembers whose it is
        agent.call("switchUser", user=2)
        assert connect(second, lambda: agent.call("approveNext")) == [SECOND.lower()]
        elsewhere = new_context()
        elsewhere.add_init_script(agent.call("getProviderScript")["script"])
        assert Tab(elsewhere.new_page(), blank).get("eth_accounts") == [SECOND.lower()]
        assert first.get("eth_accounts") == [FIRST.lower()]
        agent.call("reset")
        assert agent.call("getAddress") == FIRST
        assert second.get("eth_accounts") == []
