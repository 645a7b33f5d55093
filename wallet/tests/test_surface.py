"""The command, its routes, its tools and guides, and the ways to install it."""

import json
import os
import re
import shutil
import subprocess
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import psutil
import pytest
from mcp import StdioServerParameters
from wallet_support import FIRST, OTHER, SECOND, Tab, free_port
from web3_wallet_tester import cli, limits
from web3_wallet_tester.testing import BrowserWallet
from web3_wallet_tester.tools import TOOLS

from devtools import toolchain
from devtools import wallet as tools

FAMILIAR = """getAddress getChainId getBalance listAccounts getContext getStatus switchAccount
    setPrivateKey setChainId getPendingRequests waitForRequest approveRequest rejectRequest
    approveNext rejectNext setAutoApprove setPolicy drainRequests waitForIdle connectDapp
    getTransactionReceipt waitForTx getProviderScript"""
ONLY_FOR_AGENTS = ("wallet_getProviderScript", "wallet_switchUser")
MANUAL = (toolchain.ROOT / "docs/wallet.md").read_text("utf-8")


def test_tools_and_guides(mcp_agent, server):
    listed = mcp_agent.portal.call(mcp_agent.client.list_tools)
    assert {f"wallet_{name}" for name in FAMILIAR.split()} <= {tool.name for tool in listed.tools}
    assert len(listed.model_dump_json(by_alias=True, exclude_none=True)) < 9000
    resources = mcp_agent.portal.call(mcp_agent.client.list_resources).resources
    read = (mcp_agent.portal.call(mcp_agent.client.read_resource, each.uri) for each in resources)
    guides = {
        each.contents[0].uri.removeprefix("wallet://docs/"): each.contents[0].text for each in read
    }
    assert list(guides) == ["quick-start", "instructions", "testing-guide", "tools"]
    assert f"{server.url}/provider.js" in guides["quick-start"]
    assert set(re.findall(r"wallet_\w+", "".join(guides.values()))) == TOOLS.keys()


def test_the_manual_and_the_fixture_have_every_tool():
    for name, tool in TOOLS.items():
        assert f"`{name.removeprefix('wallet_')}`" in MANUAL
        assert hasattr(BrowserWallet, tool.run.__name__) or name in ONLY_FOR_AGENTS
    for limit in (limits.PENDING_REQUESTS, limits.REQUESTS_OF_A_PAGE, limits.PAGES):
        assert f"| {limit:,} |" in MANUAL


def test_the_plain_answers(agent, server):
    assert (agent.call("getAddress"), agent.call("getChainId")) == (FIRST, "31337")
    assert agent.call("listAccounts")[1] == {"index": 1, "address": SECOND}
    assert (
        agent.call("switchAccount", accountIndex=5)["balance"]
        == agent.call("getBalance")
        == "10000 ETH"
    )
    assert "less than or equal to 9" in agent.call("switchAccount", accountIndex=10)["error"]
    assert "31337, 31338" in agent.call("setChainId", chainId=1)["error"]
    assert "not found" in agent.call("getTransactionReceipt", hash="0x" + "00" * 32)["error"]
    assert agent.call("getProviderScript")["script"] == server.script
    assert (
        '"ws://localhost:1"' in agent.call("getProviderScript", wsUrl="ws://localhost:1")["script"]
    )


def http(url, body=None):
    data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
    try:
        with urlopen(Request(url, data, {"Content-Type": "application/json"})) as response:
            return response.status, json.load(response)
    except HTTPError as error:
        return error.code, json.load(error)


def test_the_routes(agent, server, page, blank, capsys):
    api, tab = f"{server.url}/api", Tab(page, blank)
    assert http(f"{server.url}/health")[1]["status"] == "ok"
    assert http(f"{api}/wait", {"timeoutMs": 1})[0] == 408
    for route, expected in (("reject", {"code": 4001}), ("approve", {"result": [FIRST.lower()]})):
        asked = tab.start("eth_requestAccounts")
        _, request = http(f"{api}/wait", {"timeoutMs": 10_000})
        assert http(f"{api}/pending") == (200, [request])
        assert http(f"{api}/{route}", {"requestId": request["id"]})[1]["success"]
        assert expected.items() <= tab.outcome(asked).items()
    assert http(f"{api}/auto-approve", {"enabled": True})[1] == {
        "success": True,
        "autoApprove": True,
    }
    assert "result" in tab.outcome(tab.send(to=OTHER))
    for route, body, status in (
        ("approve", {"requestId": "absent"}, 404),
        ("approve", {}, 400),
        ("approve", b"{", 400),
        ("auto-approve", {"enabled": "no"}, 400),
        ("tools/absent", {}, 404),
    ):
        assert http(f"{api}/{route}", body)[0] == status, route
    assert cli.main(["status", f"--port={server.url.rpartition(':')[2]}"]) == 0
    assert json.loads(capsys.readouterr().out)["autoApprove"] is True


def test_stdio_and_the_environment():
    port = free_port()
    env = {"MCP_PORT": "0", "WS_PORT": "0", "ACCOUNT_INDEX": "1", "CHAIN_ID": "10"}
    env |= {"ANVIL_RPC_URL": f"http://localhost:{port}", "ANVIL_BIN": toolchain.anvil()}
    command = toolchain.venv_program("web3-wallet-tester")
    peer = StdioServerParameters(
        command=command, args=["--stdio", "--anvil"], env={**os.environ, **env}
    )
    with tools.agent_for(peer) as agent:
        assert {"address": SECOND, "chainId": 10}.items() <= agent.call("getStatus").items()
        assert tools.rpc(env["ANVIL_RPC_URL"], "eth_chainId") == "0xa"
    with pytest.raises(OSError):
        tools.rpc(env["ANVIL_RPC_URL"], "eth_chainId")


def test_errors_of_the_command(server, capsys, monkeypatch):
    assert cli.main(["status", f"--port={free_port()}"]) == 1
    assert cli.main(["--project=absent"]) == 1
    with monkeypatch.context() as patch:
        patch.setenv("ACCOUNT_INDEX", "12")
        assert cli.main([]) == 1
    said = capsys.readouterr().err
    assert "start --anvil" in said and "--project" in said and "ACCOUNT_INDEX: " in said
    with pytest.raises(RuntimeError, match=r"with 1: .* Choose another with --ws-port\.\n$"):
        tools.WalletProcess(f"--ws-port={server.ws_url.rpartition(':')[2]}")


@pytest.mark.parametrize("form", ["folder", "wheel", "git"])
def test_uvx(tmp_path, form):
    ignored = shutil.ignore_patterns("__pycache__", "tests", "example")
    source = str(shutil.copytree(toolchain.WALLET, tmp_path / "wallet", ignore=ignored))
    if form == "wheel":
        toolchain.run([toolchain.venv_program("uv"), "build", "--quiet", source])
        [source] = map(str, tmp_path.glob("wallet/dist/*.whl"))
    elif form == "git":
        git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for words in (["init"], ["add", "."], ["commit", "--message=all"]):
            subprocess.run([*git, *words], cwd=tmp_path, check=True, capture_output=True)
        source = f"git+{tmp_path.as_uri()}#subdirectory=wallet"
    command = [toolchain.venv_program("uvx"), "--from", source, "web3-wallet-tester"]
    with tools.WalletProcess(*tools.OWN_ANVIL, command=command, env=toolchain.CACHES) as running:
        assert (
            "eip6963" in running.script and http(f"{running.url}/api/status")[1]["address"] == FIRST
        )
        started = psutil.Process(running.process.pid).children(recursive=True)
        assert "anvil" in [process.name() for process in started]
    assert psutil.wait_procs(started, timeout=10)[1] == []


def test_the_quick_start_gives_a_new_tab_the_wallet(mcp_agent, blank):
    guide = mcp_agent.portal.call(mcp_agent.client.read_resource, "wallet://docs/quick-start")
    snippet = re.findall(r"(?s)```js\n(.*?)```", guide.contents[0].text)[0]
    options = {"executablePath": toolchain.system_chromium()} if toolchain.system_chromium() else {}
    program = f"""import {{ chromium }} from "playwright-core";
        const browser = await chromium.launch({json.dumps(options)});
        const page = await (await browser.newContext()).newPage();
        {snippet}
        const tab = await page.context().newPage();
        await tab.goto("{blank}");
        console.log(await tab.evaluate(() => ethereum.request({{ method: "net_version" }})));
        await browser.close();"""
    argv = ["node", "--input-type=module", "--eval", program]
    assert subprocess.check_output(argv, cwd=toolchain.WEB, text=True, timeout=60)[:4] == "3133"


def test_the_demo():
    argv = [toolchain.venv_program("python"), "-m", "devtools.wallet_demo"]
    said = subprocess.check_output(argv, cwd=toolchain.ROOT, text=True, timeout=90)
    assert "StillLocked" in said and "The page says: Withdrawn." in said
