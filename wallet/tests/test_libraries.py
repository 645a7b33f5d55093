"""dApps on three libraries, in Chromium, answered through the SDK's MCP client."""

import pytest
from wallet_support import FIRST, OTHER, SECOND, Tab, bundled

from devtools.wallet import rpc


@pytest.mark.parametrize("library", ["viem", "ethers", "wagmi"])
def test_a_dapp(agent, server, page, blank, library):
    tab = Tab(page, blank)
    page.add_script_tag(content=bundled(library))

    def act(action, tool="approveNext"):
        handle = tab.begin(f"dapp.{action}")
        answer = agent.call(tool)
        assert answer["success"], answer
        return tab.outcome(handle)

    def shows(account, chain_id):
        return page.evaluate("async () => dapp.state()") == {
            "account": account,
            "chainId": chain_id,
        }

    def works_on(node):
        before = int(rpc(node, "eth_getBalance", OTHER, "latest"), 16)
        assert [act(action) for action in ("send()", "sign()", "signTyped()")] == [
            {"result": True}
        ] * 3
        assert int(rpc(node, "eth_getBalance", OTHER, "latest"), 16) == before + 1

    assert act("connect()", "rejectNext")["code"] == 4001
    assert "result" in act("connect()", "connectDapp") and shows(FIRST, 31337)
    works_on(server.nodes[0])
    assert act("send()", "rejectNext")["code"] == act("sign()", "rejectNext")["code"] == 4001
    agent.call("switchAccount", accountIndex=1)
    assert "result" in act("switchChain(31338)") and shows(SECOND, 31338)
    works_on(server.nodes[1])
    if library == "viem":
        assert act("atomicBatch()") == {
            "result": {"status": "success", "atomic": True, "receipts": 1}
        }
