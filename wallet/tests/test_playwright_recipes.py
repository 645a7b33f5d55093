"""The README's recipes, run as written. Only /path/to and the ports are filled in."""

import json
import os
import re
import shlex
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
from mcp import StdioServerParameters

from devtools import toolchain
from devtools import wallet as tools
from devtools.playwright_project import PlaywrightProject

README = (toolchain.WALLET / "README.md").read_text("utf-8")
MANUAL = (toolchain.ROOT / "docs/playwright.md").read_text("utf-8")
CONFIG = Path(__file__).parent / "suites/fixture/playwright.config.ts"  # it names the browser


def blocks(page, heading, places):
    """The code blocks of one section."""
    section = page.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    for old, new in places.items():
        assert old in section
        section = section.replace(old, new)
    return re.findall(r"(?s)```(?:sh|ts|json|python)\n(.*?)```", section)


@pytest.fixture
def user(tmp_path, project):
    """In the example dApp's folder."""
    return PlaywrightProject(shutil.copytree(project, tmp_path / "dapp"))


def test_the_recipe_for_playwright_test(user, site, tmp_path):
    clone = {"/path/to/forge-test-mcp": shlex.quote(str(toolchain.ROOT))}
    [install_wallet] = blocks(README, "Install it", clone)
    places = clone | {"http://localhost:3000": site}
    install, spec, run, sale = blocks(README, "With @playwright/test", places)
    user.env |= {
        "UV_TOOL_DIR": str(tmp_path / "tools"),
        "UV_TOOL_BIN_DIR": str(tmp_path / "bin"),
        "UV_CONSTRAINT": str(toolchain.DEV_LOCK),
        "UV_PYTHON": toolchain.venv_program("python"),
        "PATH": os.pathsep.join([str(tmp_path / "bin"), user.env["PATH"]]),
    }
    user.run("sh", "-ec", install_wallet + install)
    assert Path(shutil.which("web3-wallet-tester", path=user.env["PATH"])).parent.parent == tmp_path
    shutil.copy(CONFIG, user.root)
    path = user.root / spec.splitlines()[0].removeprefix("// ")
    path.parent.mkdir()
    path.write_text(spec + sale)
    assert "2 passed" in user.run("sh", "-ec", run)

    [config] = blocks(MANUAL, "Options", {})
    (user.root / "options.ts").write_text(config)
    checks = ["--noEmit", "--strict", "--module", "nodenext", "--types", "node"]
    assert user.run("node", toolchain.TSC, *checks, path, "options.ts") == ""


def test_the_recipe_for_pytest(site, tmp_path):
    [recipe] = blocks(README, "With pytest", {"http://localhost:3000": site})
    (tmp_path / "test_recipe.py").write_text(recipe)
    (tmp_path / "conftest.py").write_text(
        "import pytest\n@pytest.fixture(scope='session')\n"
        f"def browser_type_launch_args(): return {tools.browser_options()!r}\n"
    )
    argv = [toolchain.venv_program("python"), "-m", "pytest"]
    done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and "1 passed" in done.stdout, done.stdout


@contextmanager
def agent_of_the_recipe(user, chromium, *more_args):
    """Yields the wallet's process, its MCP client, and a caller of the browser's tools."""
    heading = "With an agent and @playwright/mcp"
    program, command, *flags = blocks(README, heading, {})[0].split()
    assert (program, command) == ("web3-wallet-tester", "start")
    with tools.WalletProcess(*flags, tools.OWN_ANVIL[1], f"--project={user.root}") as server:
        _, save_provider, config = blocks(README, heading, {"http://127.0.0.1:3001": server.url})
        user.run("sh", "-ec", save_provider)
        servers = json.loads(config)["mcpServers"]
        this_machine = {
            "PLAYWRIGHT_MCP_HEADLESS": "true",
            "PLAYWRIGHT_MCP_ISOLATED": "true",
            "PLAYWRIGHT_MCP_SANDBOX": "false",
            "PLAYWRIGHT_MCP_EXECUTABLE_PATH": chromium,
            "PLAYWRIGHT_MCP_TIMEOUT_ACTION": "30000",
        }
        launch = StdioServerParameters(
            command=servers["playwright"]["command"],
            args=[*servers["playwright"]["args"], *more_args],
            env=user.env | this_machine,
            cwd=user.root,
        )
        with tools.agent_for(servers["wallet"]["url"]) as wallet, tools.agent_for(launch) as agent:

            def browser(tool, **arguments):
                reply = agent.portal.call(agent.client.call_tool, f"browser_{tool}", arguments)
                assert not reply.is_error, reply.content
                return reply.content[0].text

            yield server, wallet, browser


@pytest.mark.parametrize("csp", [False, True], ids=["plain", "strict CSP"])
def test_the_recipe_for_playwright_mcp(user, playwright, csp):
    chromium = toolchain.system_chromium() or playwright.chromium.executable_path
    more_args = []
    if csp:
        policy = """<meta http-equiv="Content-Security-Policy" content="default-src 'self'" />"""
        page = user.root / "index.html"
        page.write_text(page.read_text().replace("<title>", f"{policy}<title>"))
        [config] = blocks(MANUAL, "A strict CSP with @playwright/mcp", {})
        more_args = json.loads(f"[{re.search('`(.--config.*?)`', MANUAL)[1]}]")
        (user.root / more_args[1]).write_text(config)
    with (
        tools.website(user.root) as site,
        agent_of_the_recipe(user, chromium, *more_args) as (server, wallet, browser),
    ):
        bank = tools.deploy(server.nodes[0], user.root, "PiggyBank")
        browser("navigate", url=f"{site}/?bank={bank}")
        browser("click", target="#connect")
        assert wallet.call("connectDapp")["connected"]
        browser("click", target="#deposit")
        assert wallet.call("approveNext")["receipt"]["events"][0]["name"] == "Deposited"
        browser("wait_for", text="Deposited.")

        browser("tabs", action="new", url=f"{site}/?bank={bank}")
        assert '"0x7a69"' in browser(
            "evaluate", function="() => ethereum.request({ method: 'eth_chainId' })"
        )
