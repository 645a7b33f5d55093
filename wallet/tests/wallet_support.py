"""A page that makes requests, and what tests often ask for."""

import os
import socket
import subprocess
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from eth_abi import encode
from eth_utils import function_signature_to_4byte_selector

from devtools import toolchain

FIRST = "0xf39Fd6e51aad88F6F4ce6aB8827279cffFb92266"
SECOND = "0x70997970C51812dc3A010C7d01b50e0d17dc79C8"
OTHER = "0x" + "11" * 20
ETHER = 10**18
# Libraries wrap a provider's error in their own.
SETTLE = """(promise) => window.outcomes.push(promise.then(
    (result) => ({ result }),
    (error) => ({ code: error.info?.error?.code ?? error.cause?.code ?? error.code, message: error.message }),
)) - 1"""  # noqa: E501


class Tab:
    def __init__(self, page, url):
        self.page = page
        page.goto(url)

    def begin(self, expression, argument=None):
        """Starts something in the page. `outcome` waits for it."""
        code = f"(it) => {{ window.outcomes ??= []; return ({SETTLE})({expression}); }}"
        return self.page.evaluate(code, argument)

    def outcome(self, handle):
        late = "new Promise((resolve) => setTimeout(resolve, 30000, 'no answer'))"
        return self.page.evaluate(f"(at) => Promise.race([outcomes[at], {late}])", handle)

    def start(self, method, *params):
        return self.begin("ethereum.request(it)", {"method": method, "params": list(params)})

    def ask(self, method, *params):
        return self.outcome(self.start(method, *params))

    def get(self, method, *params):
        outcome = self.ask(method, *params)
        assert "result" in outcome, outcome
        return outcome["result"]

    def send(self, **fields):
        return self.start("eth_sendTransaction", {"to": OTHER, "value": "0x1"} | fields)

    def listen(self):
        self.page.evaluate("""() => {
            window.events = [];
            for (const name of ["connect", "disconnect", "chainChanged", "accountsChanged", "message"])
                ethereum.on(name, (value) => events.push([name, value.code ?? value]));
        }""")  # noqa: E501

    def events(self, count):
        self.page.wait_for_function(f"events.length >= {count}", polling=10)
        return self.page.evaluate("events.splice(0)")


@cache
def bundled(library):
    """The script of a dApp in dapps/."""
    esbuild = toolchain.WEB / "node_modules/.bin/esbuild"
    env = os.environ | {"NODE_PATH": str(toolchain.WEB / "node_modules")}
    argv = [esbuild, Path(__file__).parent / f"dapps/{library}.js", "--bundle", "--minify"]
    return subprocess.check_output([*argv, "--log-level=error"], env=env, encoding="utf-8")


def calldata(signature, *args):
    kinds = signature[signature.index("(") :]
    arguments = encode([kinds], [args]) if args else b""
    dynamic = "[]" in kinds or "string" in kinds  # then the tuple's own offset comes first
    return (
        "0x" + (function_signature_to_4byte_selector(signature) + arguments[32 * dynamic :]).hex()
    )


def batch(*calls, **fields):
    """The parameter of wallet_sendCalls."""
    required = {"version": "2.0.0", "chainId": "0x7a69", "atomicRequired": False}
    return required | {"calls": list(calls)} | fields


def typed(fields, message, **types):
    listed = [{"name": name, "type": kind} for name, kind in fields.items()]
    types = {name: [{"name": n, "type": k} for n, k in of.items()] for name, of in types.items()}
    types["EIP712Domain"] = [{"name": "chainId", "type": "uint256"}]
    domain = {"chainId": 31337}
    return {
        "domain": domain,
        "primaryType": "A",
        "types": {"A": listed, **types},
        "message": message,
    }


def flags(answer):
    return [risk["flag"] for risk in answer["risk"]]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def anvil(*flags, port=0):
    """Yields its URL and its process."""
    argv = [toolchain.anvil(), f"--port={port}", *flags]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as process:
        try:
            line = next(line for line in process.stdout if "Listening on" in line)
            yield f"http://{line.split()[-1]}", process
        finally:
            process.kill()
