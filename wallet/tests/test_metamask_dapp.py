"""Every button of MetaMask's own test dApp is pressed, or listed with the reason why not."""

import pytest
from playwright.sync_api import expect
from wallet_support import FIRST, OTHER
from web3_wallet_tester.settings import ANY_FREE_PORT

from devtools import toolchain
from devtools.wallet import deploy, website

# A relay, a quote service, ENS, or a contract that only a real chain has.
NEED_AN_OUTSIDE_SERVICE = """walletConnect sdkConnect ensSubmit swapComparisonSwapButton
    batchUsdcSwapExecuteButton batchUsdcSwapCheckStatusButton mintSepoliaERC20 sendTempoBatchTx
    eip5792SendCallsRequiredAssetsButton maliciousERC20TransferButton maliciousApprovalButton
    maliciousSetApprovalForAll"""
ASK_NOTHING_OF_THE_WALLET = """useWindowProviderButton openNetworkPicker resetConfigButton
    batchUsdcSwapResetButton eip5792SendCallsEdit eip5792AddCall"""
MEANT_TO_BE_REFUSED = """signInvalidType signEmptyDomain signInvalidPrimaryType
    signNoPrimaryTypeDefined signInvalidVerifyingContractType sendWithInvalidValue
    sendWithInvalidTxType sendWithInvalidRecipient sendWithInvalidGasLimit
    sendWithInvalidMaxFeePerGas"""
MEANT_TO_REVERT = "sendFailingButton"
VERIFIED = ("signTypedData", "signTypedDataV3", "signTypedDataV4", "signPermit", "sign721Permit")
# These are judged by what the page then shows. It recovers each signer with eth-sig-util.
SHOW = {
    **{f"{name}Verify": {f"#{name}VerifyResult": FIRST} for name in VERIFIED},
    "personalSignVerify": {
        "#personalSignVerifySigUtilResult": FIRST,
        "#personalSignVerifyECRecoverResult": FIRST,
    },
    "encryptButton": {"#ciphertextDisplay": "0x7b"},
    "decryptButton": {"#cleartextDisplay": "hello"},
}
LAST = ["addEthereumChain", "switchEthereumChain", "revokeAccountsPermission"]
INPUTS = {
    **dict.fromkeys(("approveTo", "allowanceOwner", "allowanceSpender"), FIRST),
    **dict.fromkeys(("transferFromRecipientInput", "toInput"), OTHER),
    **dict.fromkeys(("gasInput", "maxFeeInput"), hex(10**10)),
    "transferFromSenderInput": FIRST,
    "encryptMessageInput": "hello",
    "eip747Symbol": "TKN",
    "eip747Decimals": "6",
}
# Notes each request but those with which ethers polls.
RECORDER = """addEventListener("eip6963:announceProvider", ({ detail: { provider } }) => {
  const { request } = provider;
  const polls = /chainId|blockNumber|Receipt|ByHash|ByNumber|net_version/;
  window.calls = [];
  provider.request = (payload) => {
    const call = { method: payload.method }, answer = request(payload);
    if (!polls.test(call.method)) calls.push(call);
    answer.then((result) => (call.outcome = { result }), ({ code }) => (call.outcome = { code }));
    return answer;
  };
}, { once: true })"""
PRESS = """async ([id, inputs, judgedByCalls]) => {
  const until = async (holds) => {
    for (let tries = 0; !holds(); tries++) {
      if (tries > 2000) throw new Error(`${id} is stuck`);
      await new Promise((resolve) => setTimeout(resolve, 10));
    }
  };
  for (const [name, value] of Object.entries(inputs)) {
    Object.assign(document.getElementById(name), { value }).dispatchEvent(new Event("keyup"));
  }
  const button = document.getElementById(id);
  await until(() => !button.disabled);
  calls.length = 0;
  button.click();
  const prelude = /^eth_(accounts|estimateGas)$/;
  const hasAsked = () => id === "getAccounts" || calls.some(({ method }) => !prelude.test(method));
  for (let seen; judgedByCalls && seen !== calls.length; ) {
    await until(() => hasAsked() && calls.every((call) => call.outcome));
    seen = calls.length;
    await new Promise((resolve) => setTimeout(resolve, 30));
  }
  return calls;
}"""


@pytest.mark.parametrize(
    "wallet_settings",
    [{"anvil_urls": [ANY_FREE_PORT] * 2, "chain_ids": [31337, 1338], "auto": True}],
    indirect=True,
)
def test_the_buttons(wallet, page, project):
    inputs = INPUTS | {"eip747ContractAddress": deploy(wallet.rpc_url, project, "Token")}
    with website(toolchain.WEB / "node_modules/@metamask/test-dapp/dist") as site:
        page.route(lambda url: not url.startswith(site), lambda route: route.abort())
        page.add_init_script("window.WebSocket = class {}")  # it would call WalletConnect's relay
        page.add_init_script(RECORDER)
        page.goto(site)
        buttons = page.locator("button[id]").evaluate_all("all => all.map((each) => each.id)")
        left_out = [*NEED_AN_OUTSIDE_SERVICE.split(), *ASK_NOTHING_OF_THE_WALLET.split(), *LAST]
        pressed = [*(each for each in buttons if each not in left_out), *LAST]
        assert (len(buttons), len(pressed)) == (122, 104)
        for button in pressed:
            calls = page.evaluate(PRESS, [button, inputs, button not in SHOW])
            for place, text in SHOW.get(button, {}).items():
                expect(page.locator(place)).to_contain_text(text, ignore_case=True)
            for call in [] if button in SHOW else calls:
                check(wallet, button, call["method"], call["outcome"])
    assert (wallet.get_chain_id(), page.evaluate("ethereum.selectedAddress")) == (1338, None)


def check(wallet, button, method, outcome):
    assert outcome.get("code") == (-32602 if button in MEANT_TO_BE_REFUSED.split() else None), (
        button
    )
    if method == "eth_sendTransaction" and "result" in outcome:
        status = wallet.wait_for_tx(outcome["result"])["status"]
        assert status == ("reverted" if button in MEANT_TO_REVERT.split() else "confirmed"), button
