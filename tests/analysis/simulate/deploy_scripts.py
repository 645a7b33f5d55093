"""What the tests of `simulate` share: the cheatcodes of scripts, and a chain to fork."""

import json
import re
import subprocess
import threading
import urllib.request
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support import Project

from devtools import toolchain

CHEATS = """
interface Vm {
    function addr(uint256) external pure returns (address);
    function broadcast() external;
    function broadcast(address) external;
    function broadcast(uint256) external;
    function createSelectFork(string calldata) external returns (uint256);
    function deal(address, uint256) external;
    function deriveKey(string calldata, uint32) external pure returns (uint256);
    function envAddress(string calldata) external view returns (address);
    function envBytes32(string calldata) external view returns (bytes32);
    function envString(string calldata) external view returns (string memory);
    function envUint(string calldata) external view returns (uint256);
    function ffi(string[] calldata) external returns (bytes memory);
    function readFile(string calldata) external view returns (string memory);
    function rpc(string calldata, string calldata) external returns (bytes memory);
    function rpc(string calldata, string calldata, string calldata) external returns (bytes memory);
    function rpcUrl(string calldata) external view returns (string memory);
    function sleep(uint256) external;
    function startBroadcast() external;
    function startBroadcast(uint256) external;
    function writeFile(string calldata, string calldata) external;
}
Vm constant vm = Vm(address(uint160(uint256(keccak256("hevm cheat code")))));
address constant SAFE = address(0x5afe);
"""
SAFE = f"0x{0x5AFE:040x}"
ANVILS_FIRST = "0xf39Fd6e51aad88F6F4ce6aB8827279cffFb92266"


@contextmanager
def module_project(tmp_path_factory, files):
    """Its private copy stays built from test to test."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FORGE_TEST_MCP_CACHE", str(tmp_path_factory.mktemp("cache")))
        project = Project(tmp_path_factory.mktemp("scripts"))
        yield project.write(files | {"script/Cheats.sol": CHEATS})


def calls_in(result):
    return [(each["from"], each.get("to"), each.get("call")) for each in result["transactions"]]


def contracts_in(result):
    return {
        each["name"]: {key: value for key, value in each.items() if key not in ("name", "address")}
        for each in result["contracts"]
    }


def findings_in(result):
    assert result["status"] == ("review" if result["findings"] else "passed"), result
    return [(each["kind"], each["contract"], each["message"]) for each in result["findings"]]


def post(url, body):
    request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return response.read()


class Node:
    """A second Anvil. `methods` lists what was asked of it through `url`."""

    def __init__(self, own_url, url, methods):
        self.own_url, self.url, self.methods = own_url, url, methods

    def ask(self, method, *params):
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return json.loads(post(self.own_url, json.dumps(body).encode()))["result"]


@contextmanager
def watched_node(path):
    methods = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            asked = self.rfile.read(int(self.headers["Content-Length"]))
            methods.extend(re.findall(r'"method":\s*"(\w+)"', asked.decode()))
            body = post(own_url, asked)
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    argv = [toolchain.anvil(), "--port=0", "--chain-id=777"]
    with (
        subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as anvil,
        ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server,
    ):
        try:
            own_url = next(f"http://{e.split()[-1]}" for e in anvil.stdout if "Listening on" in e)
            threading.Thread(target=anvil.stdout.read, daemon=True).start()
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            yield Node(own_url, f"http://127.0.0.1:{server.server_port}/{path}", methods)
            server.shutdown()
        finally:
            anvil.kill()
