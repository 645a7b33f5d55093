"""What a page sees: EIP-1193, EIP-6963, permissions, chains and the panel."""

import pytest
import wallet_support
from playwright.sync_api import expect
from wallet_support import OTHER, Tab
from web3_wallet_tester.script import bookmarklet
from web3_wallet_tester.settings import ANY_FREE_PORT

from devtools.wallet import website

FIRST, SECOND = wallet_support.FIRST.lower(), wallet_support.SECOND.lower()  # as pages get them
DISCOVER = """() => {
    const found = [];
    addEventListener("eip6963:announceProvider", ({ detail }) => found.push(detail));
    dispatchEvent(new Event("eip6963:requestProvider"));
    window.found = found;
    return found.map(({ info }) => info);
}"""


def test_permissions_are_of_an_origin_and_survive_a_reload(wallet, context, blank, project):
    tab, twin = Tab(context.new_page(), blank), Tab(context.new_page(), blank)
    assert tab.get("eth_accounts") == twin.get("wallet_getPermissions") == []
    assert (
        tab.outcome(tab.send())["code"] == tab.ask("personal_sign", "0x00", FIRST)["code"] == 4100
    )
    twin.listen()
    asked = tab.start("wallet_requestPermissions", {"eth_accounts": {}})
    assert wallet.connect_dapp()["approved"] == ["wallet_requestPermissions"]
    assert tab.outcome(asked)["result"][0]["caveats"][0]["value"] == [FIRST]
    tab.page.reload()
    assert tab.get("eth_requestAccounts") == [FIRST]
    with website(project) as elsewhere:
        assert Tab(context.new_page(), f"{elsewhere}/blank.html").get("eth_accounts") == []
    wallet.switch_account(1)
    assert tab.outcome(tab.send(**{"from": FIRST}))["code"] == 4100
    tab.get("wallet_revokePermissions", {"eth_accounts": {}})
    assert twin.events(3) == [["accountsChanged", each] for each in ([FIRST], [SECOND], [])]


@pytest.mark.parametrize("wallet_settings", [{"anvil_urls": [ANY_FREE_PORT] * 2}], indirect=True)
def test_one_node_to_a_chain(wallet, tab):
    tab.listen()
    assert tab.get("wallet_switchEthereumChain", {"chainId": "0x7a69"}) is None
    sent_before = tab.send()
    added = tab.start(
        "wallet_addEthereumChain", {"chainId": "0x7a6a", "rpcUrls": ["https://a.invalid"]}
    )
    wallet.connect_dapp()
    assert tab.outcome(added) == {"result": None} and tab.events(1) == [["chainChanged", "0x7a6a"]]
    assert (tab.get("net_version"), tab.page.evaluate("ethereum.chainId")) == ("31338", "0x7a6a")
    assert wallet.approve_next()["result"] == tab.outcome(sent_before)["result"]
    assert tab.get("eth_getBalance", OTHER, "latest") == "0x0"  # it went where it was meant to
    assert tab.ask("wallet_switchEthereumChain", {"chainId": "0x1"})["code"] == 4902
    assert tab.outcome(tab.send(chainId="0x7a69"))["code"] == -32602


def test_reads_never_wait(wallet, tab):
    tab.send()
    wallet.wait_for_request()
    assert tab.get("eth_blockNumber") == "0x0" and tab.get("eth_chainId") == "0x7a69"
    assert tab.get("eth_estimateGas", {"to": OTHER}) == "0x5208"
    assert wallet.get_status()["pendingRequests"] == 1


def test_bad_requests(tab):
    for method, params, code in (
        ("eth_brandNew", [], 4200),
        ("eth_getBalance", ["nobody"], -32602),
        ("eth_sendTransaction", [], -32602),
        ("eth_sendTransaction", [{"to": "0x1"}], -32602),
        ("eth_sendTransaction", [{"to": OTHER, "value": -1}], -32602),
        ("eth_sendTransaction", [{"to": OTHER, "type": "0x3"}], -32602),
        ("eth_sendTransaction", [{"to": OTHER, "gasPrice": "0x1", "maxFeePerGas": "0x1"}], -32602),
        ("eth_sendTransaction", [{"data": "0x" + "00" * 2**20}], -32005),
        ("personal_sign", [{}, FIRST], -32602),
        ("personal_ecRecover", ["0x00", "0x00"], -32602),
        ("eth_signTypedData_v4", [FIRST, "{"], -32602),
        ("wallet_watchAsset", [{"type": "ERC20", "options": {}}], -32602),
        ("wallet_sendCalls", [{"calls": 7}], -32602),
        (None, [], -32600),
    ):
        assert tab.ask(method, *params)["code"] == code, method


def test_watch_asset(wallet, tab):
    wallet.rpc("anvil_setCode", OTHER, "0x00")  # it tells neither symbol nor decimals
    asset = {"type": "ERC20", "options": {"address": OTHER, "symbol": "TKN"}}
    assert "Give symbol and decimals" in tab.ask("wallet_watchAsset", asset)["message"]
    asset["options"]["decimals"] = 6
    asked = tab.begin("ethereum.request(it)", {"method": "wallet_watchAsset", "params": asset})
    wallet.approve_next()
    assert tab.outcome(asked) == {"result": True}
    assert wallet.get_context()["watchedAssets"] == [{"type": "ERC20", **asset["options"]}]


def test_a_subscription(wallet, tab):
    tab.listen()
    subscription = tab.get("eth_subscribe", "newHeads")
    wallet.rpc("evm_mine")
    [[name, message]] = tab.events(1)
    assert (name, message["data"]["subscription"]) == ("message", subscription)
    assert message["data"]["result"]["number"] == "0x1"
    assert [tab.get("eth_unsubscribe", subscription) for _ in range(2)] == [True, False]


def test_listeners_and_the_older_interface(wallet, tab):
    tab.page.evaluate("""() => {
        window.heard = [];
        const removed = () => heard.push("removed");
        new Proxy(ethereum, {}).on("accountsChanged", () => { throw new Error("a bug"); })
            .once("accountsChanged", () => heard.push("once"))
            .on("accountsChanged", removed).removeListener("accountsChanged", removed);
    }""")
    wallet.switch_account(2), wallet.switch_account(1)
    assert tab.outcome(tab.begin("ethereum.enable()")) == {"result": [SECOND]}
    older = "new Promise((done) => ethereum.sendAsync({ id: 7, method: 'net_version' }, (_, r) => done(r)))"  # noqa: E501
    assert tab.page.evaluate(older) == {"id": 7, "jsonrpc": "2.0", "result": "31337"}
    batch = older.replace(
        "{ id: 7, method: 'net_version' }", "[{ method: 'a' }, { method: 'eth_chainId' }]"
    )
    assert [each.get("result") for each in tab.page.evaluate(batch)] == [None, "0x7a69"]
    assert tab.page.evaluate("[heard, ethereum.selectedAddress]") == [["once"], SECOND]


def test_beside_a_wallet_that_has_locked_window_ethereum(server, page, blank):
    page.goto(blank)
    page.evaluate("Object.defineProperty(window, 'ethereum', { value: 'theirs' })")
    late = "addEventListener('eip6963:announceProvider', () => (window.heard = true))"
    page.add_script_tag(content=f"{server.script}{server.script};{late}")
    page.wait_for_function("window.heard")
    [info] = page.evaluate(DISCOVER)
    assert (info["name"], info["rdns"]) == ("Web3 Test Wallet", "com.test.web3wallet")
    assert page.evaluate("found[0].provider.request({ method: 'eth_blockNumber' })")[:2] == "0x"
    flags = "[ethereum, found[0].provider.isMetaMask, found[0].provider.isWeb3TestWallet]"
    assert page.evaluate(flags) == ["theirs", True, True]


@pytest.mark.parametrize("wallet_settings", [{"panel": True}], indirect=True)
def test_the_binding_and_the_panel_under_a_strict_csp(wallet, page):
    headers = {"Content-Security-Policy": "default-src 'none'", "Content-Type": "text/html"}
    page.route("**", lambda route: route.fulfill(headers=headers, body="<p>A dApp"))
    tab = Tab(page, "https://dapp.invalid/")
    tab.start("eth_requestAccounts")
    panel = page.locator("web3-test-wallet div")
    expect(panel).to_contain_text("Waiting: Connect to https://dapp.invalid")
    wallet.approve_next()
    expect(panel).to_have_text(f"Web3 Test Wallet, chain 31337 {FIRST}")
    tab.send(data=wallet_support.calldata("approve(address,uint256)", OTHER, 5))
    expect(panel).to_contain_text(f"Waiting: Call approve(spender: {OTHER}, amount: 5)")
    expect(panel).to_have_css("position", "fixed")


def test_the_bookmarklet(server, page, blank):
    page.goto(blank)
    page.evaluate("(link) => void (location.href = link)", bookmarklet(server.url))
    expect(page.locator("web3-test-wallet div")).to_contain_text("Web3 Test Wallet, chain 3133")
