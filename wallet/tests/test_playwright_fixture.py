"""The npm package, installed and run as its users would. The specs are in suites/fixture/."""

import json
import os
import re
import shutil
import ssl
import subprocess
import threading
from base64 import b64decode
from functools import partial
from http.server import ThreadingHTTPServer
from pathlib import Path

import psutil
import pytest
from web3_wallet_tester import __version__

from devtools import toolchain, wallet_types
from devtools.playwright_project import RUNNER, PlaywrightProject, outcomes
from devtools.wallet import QuietHandler

pytestmark = pytest.mark.xdist_group("npm package")
SPECS = Path(__file__).parent / "suites" / "fixture"
WAYS_TO_IMPORT = [
    "import in JavaScript",
    "require in JavaScript",
    "TypeScript as an ES module",
    "TypeScript as CommonJS",
]
BEHAVIOURS = [
    "a test spoils everything",
    "the next one starts fresh",
    "https with a strict CSP",
    "a new tab and a second context",
    "another user, for the first time",
    "another user, for the second time",
    "a reloaded page and a removed frame take their requests along",
    "a sandboxed frame doesn't share its site's connection",
    "requests keep their order",
    "errors keep their codes",
]


class StrictHandler(QuietHandler):
    def end_headers(self):
        self.send_header("Content-Security-Policy", "default-src 'none'; img-src data:")
        super().end_headers()


@pytest.fixture(scope="module")
def strict_site(project, tmp_path_factory):
    pem = tmp_path_factory.mktemp("tls") / "site.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=127.0.0.1"
    pem.write_bytes(subprocess.check_output([*request.split(), "-keyout", "-"]))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(StrictHandler, directory=project)) as server:
        server.socket = tls.wrap_socket(server.socket, True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"https://127.0.0.1:{server.server_port}"
        server.shutdown()


def project_with_specs(root, site):
    user = PlaywrightProject(root)
    shutil.copytree(SPECS, root, dirs_exist_ok=True)
    user.env["DAPP_URL"] = site
    return user


@pytest.fixture(scope="module")
def user(tmp_path_factory, site):
    user = project_with_specs(tmp_path_factory.mktemp("user"), site)
    user.install_tarball()
    return user


@pytest.fixture(scope="module")
def results(user, strict_site):
    """With the variables that a dApp's .env may hold."""
    dotenv = {"PRIVATE_KEY": "0x" + "22" * 32, "ACCOUNT_INDEX": "7", "CHAIN_ID": "none"}
    return user.test("--grep-invert=killed", env={"STRICT_URL": strict_site} | dotenv)


def type_errors(user, *flags):
    files = [path.relative_to(SPECS) for path in SPECS.rglob("*.ts")]
    argv = ["node", toolchain.TSC, "--noEmit", "--strict", "--types", "node", *flags, *files]
    done = subprocess.run(argv, cwd=user.root, capture_output=True, text=True)
    assert bool(done.returncode) == bool(done.stdout), done.stderr
    return done.stdout


def test_the_generated_types_are_current():
    for path, text in wallet_types.generated_files().items():
        assert path.read_text("utf-8") == text, "Run ./dev wallet-types."


def test_both_packages_have_one_version():
    assert json.loads((toolchain.WALLET_JS / "package.json").read_text())["version"] == __version__
    manual = (toolchain.ROOT / "docs/playwright.md").read_text("utf-8")
    assert f"web3-wallet-tester-{__version__}.tgz" in manual


@pytest.mark.parametrize("title", WAYS_TO_IMPORT + BEHAVIOURS)
def test_from_a_tarball(results, title):
    assert outcomes(results)[title] == "passed"


@pytest.mark.parametrize("module", ["nodenext", "preserve"])
def test_the_types_from_a_tarball(user, module):
    assert type_errors(user, "--module", module) == ""


@pytest.mark.parametrize("other_playwright", [False, True], ids=["alone", "beside a Playwright"])
def test_from_a_path(tmp_path, site, other_playwright):
    clone = shutil.copytree(toolchain.WALLET_JS, tmp_path / "clone" / "js")
    user = project_with_specs(tmp_path / "user", site)
    user.run("npm", "install", "--save-dev", clone)
    assert (user.root / "node_modules" / "web3-wallet-tester").is_symlink()
    if other_playwright:
        (clone.parent / "node_modules").symlink_to(toolchain.PLAYWRIGHT / "node_modules")
    assert outcomes(user.test("module/", "commonjs/")) == dict.fromkeys(WAYS_TO_IMPORT, "passed")
    assert type_errors(user, "--module", "nodenext", "--preserveSymlinks") == ""


def test_only_a_failed_test_has_the_history_attached(results):
    def attached(title):
        found = results[title]["attachments"]
        return {each["name"]: b64decode(each["body"]).decode() for each in found if "body" in each}

    assert (results["a passing test"]["status"], attached("a passing test")) == ("passed", {})
    history = attached("a failing test")
    connect, rejected, pending = history["wallet history"].splitlines()
    assert connect.startswith("approved: Connect")
    assert re.match(r"rejected: Send 1 ETH to 0x0+ \[ZERO_ADDRESS\] \(4001: ", rejected)
    assert pending.startswith("pending: Send 0 ETH")
    methods = [each["method"] for each in json.loads(history["wallet history.json"])]
    assert methods == ["eth_requestAccounts", "eth_sendTransaction", "eth_sendTransaction"]
    of_two = attached("a failing test of two users")["wallet history"]
    assert of_two.startswith("user 2, pending: Connect")


def test_an_error_points_at_the_line_of_the_test(results):
    [error] = results["a failing test"]["errors"]
    lines = Path(error["location"]["file"]).read_text().splitlines()
    assert lines[error["location"]["line"] - 1].endswith("// fails here")


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"chain": []}, "walletOptions.chain is no option. The options are: command, chains,"),
        ({"command": "uvx"}, "walletOptions.command must be an array"),
        ({"chains": []}, "walletOptions.chains must be an array of at least one"),
        ({"chains": [31337]}, "walletOptions.chains[0] must be an object"),
        ({"chains": [{"chainId": 1}]}, "walletOptions.chains[0].chainId is no option"),
        ({"chains": [{"id": 1}, {"added": False}]}, "walletOptions.chains[1] needs an id"),
        ({"chains": [{"id": 1, "dappRpcUrls": "http://a.test"}]}, "dappRpcUrls must be an array"),
        ({"chains": [{"id": 1, "dappRpcUrls": ["localhost:1"]}]}, "of http(s) URLs"),
    ],
)
def test_a_wrong_option_is_named(options, problem):
    script = "require('./src/options.js').withDefaults(JSON.parse(process.argv[1]))"
    argv = ["node", "-e", script, json.dumps(options)]
    done = subprocess.run(argv, cwd=toolchain.WALLET_JS, capture_output=True, text=True)
    assert done.returncode == 1 and problem in done.stderr


def test_without_the_wallet(user, tmp_path):
    (tmp_path / "node").symlink_to(shutil.which("node"))
    [outcome] = outcomes(user.test("require.spec", env={"PATH": str(tmp_path)})).values()
    assert outcome.startswith("failed") and 'There is no program "web3-wallet-tester"' in outcome
    assert "uv tool install /path/to/forge-test-mcp/wallet" in outcome


def test_without_anvil(user, tmp_path):
    (tmp_path / "node").symlink_to(shutil.which("node"))
    path = os.pathsep.join([str(tmp_path), os.path.dirname(toolchain.venv_program("python"))])
    env = {"PATH": path, "HOME": str(tmp_path), "ANVIL_BIN": ""}
    [outcome] = outcomes(user.test("require.spec", env=env)).values()
    assert outcome.startswith("failed") and "foundryup" in outcome and "ANVIL_BIN" in outcome


def test_a_killed_worker_leaves_no_wallet_or_anvil(user):
    argv = ["node", RUNNER, "test", "--reporter=list", "killed.spec"]
    with subprocess.Popen(
        argv, cwd=user.root, env=user.env, stdout=subprocess.PIPE, text=True
    ) as run:
        said = next(line for line in run.stdout if line.startswith("worker "))
        worker = psutil.Process(int(said.split()[1]))
        [anvil] = [each for each in worker.children(recursive=True) if each.name() == "anvil"]
        started = [anvil, anvil.parent()]
        worker.kill()
        run.communicate()
    assert psutil.wait_procs(started, timeout=30)[1] == []
