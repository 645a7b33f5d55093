"""What a client in another language relies on: the start, the end, the relay and the schemas."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest
from jsonschema import Draft202012Validator as Validator
from wallet_support import FIRST, OTHER, Tab, batch
from web3_wallet_tester import cli
from web3_wallet_tester.tools import TOOLS

from devtools import toolchain
from devtools.wallet import ON_FREE_PORTS, OWN_ANVIL, WalletProcess, rpc


def post(url, /, **body):
    request = Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
    with urlopen(request, timeout=30) as response:
        return json.load(response)


def test_one_line_at_the_start_and_an_end_with_stdin():
    argv = [toolchain.venv_program("web3-wallet-tester"), *ON_FREE_PORTS, *OWN_ANVIL, OWN_ANVIL[1]]
    argv += ["--json", "--exit-with-stdin", "--not-added=31338"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        started = json.loads(process.stdout.readline())
        assert [each["added"] for each in started["chains"]] == [True, False]
        node = started["chains"][1]["rpcUrl"]
        assert rpc(node, "eth_chainId") == "0x7a6a"
        relay = f"{started['url']}/api/relay"
        post(relay, document="1", verb="open", url="https://user@dapp.invalid/a")
        assert json.loads(post(relay, document="1", verb="poll")[0])["chainId"] == "0x7a69"
        post(relay, document="1", verb="send", text='{"id": 1, "method": "eth_requestAccounts"}')
        assert post(f"{started['url']}/api/wait")["origin"] == "https://dapp.invalid"
        post(relay, document="1", verb="close")
        assert post(relay, document="1", verb="poll") == []
        with pytest.raises(HTTPError, match="400"):
            post(relay, document="1", verb="approve")
        assert process.communicate(timeout=30)[0] == b"" and process.returncode == 0
    with pytest.raises(OSError):
        rpc(node, "eth_chainId")
    with pytest.raises(RuntimeError, match="--not-added takes a chain that has a node"):
        WalletProcess(*OWN_ANVIL, "--not-added=31337")


def test_a_start_leaves_the_slow_imports_out():
    code = "import sys, web3_wallet_tester.server; print({'mcp', 'eth_account'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_wait_that_is_over_answers_no_later_request(agent, server, page, blank):
    tab = Tab(page, blank)
    with ThreadPoolExecutor() as pool:
        before_reset = pool.submit(agent.call, "approveNext")
        agent.call("waitForIdle", settleMs=300), agent.call("reset", keepChains=True)
        hanging_up = HTTPConnection(server.url.partition("//")[2])
        hanging_up.request("POST", "/api/tools/approveNext")
        agent.call("waitForIdle", settleMs=100), hanging_up.close()
        agent.call("waitForIdle", settleMs=100), tab.start("eth_requestAccounts")
        assert "was reset" in before_reset.result()["error"]
    assert [each["outcome"] for each in agent.call("getHistory")] == ["pending"]


def test_every_result_fits_its_schema(wallet, tab, capsys):
    assert cli.main(["tools"]) == 0
    printed = json.loads(capsys.readouterr().out)
    closed = {
        name: each | {"additionalProperties": False} for name, each in printed["$defs"].items()
    }
    schemas = {each["name"].removeprefix("wallet_"): each for each in printed["tools"]}
    unused = set(schemas)

    def call(name, **arguments):
        tool = TOOLS[f"wallet_{name}"]
        Validator(schemas[name]["inputSchema"] | {"$defs": closed}).validate(arguments)
        result = json.loads(json.dumps(wallet.run(lambda: tool.run(wallet.control, **arguments))))
        Validator(schemas[name]["resultSchema"] | {"$defs": closed}).validate(result)
        unused.discard(name)
        return result

    for _ in range(5):
        tab.send()
    call("approveRequest", requestId=call("waitForRequest")["id"])
    hash_ = call("approveNext")["result"]
    call("waitForTx", hash=hash_), call("getTransactionReceipt", hash=hash_)
    call("rejectRequest", requestId=call("getPendingRequests")[0]["id"])
    call("getContext"), call("rejectNext"), call("drainRequests", settleMs=0)
    call("revert", snapshotId=call("snapshot")["snapshotId"])
    call("injectFault", fault="pending")
    tab.start("wallet_sendCalls", batch({"to": OTHER})), call("approveNext")
    call("speedUpTransaction"), call("cancelTransaction"), call("clearFaults")
    call("connectDapp", timeoutMs=0), call("waitForIdle", settleMs=0), call("getHistory")
    call("setPrivateKey", privateKey="5e" * 32), call("switchAccount", accountIndex=0)
    call("setChainId", chainId=31337), call("setAutoApprove", enabled=False)
    call("setPolicy", denyMethods=["absent"]), call("setBalance", eth=1, address=FIRST)
    call("advanceTime", seconds=1), call("setSiteAccounts", accounts=[0, 1])
    for name in sorted(unused):  # these need no arguments
        call(name)
