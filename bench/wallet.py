"""a transfer through the wallet, and what its fixture for @playwright/test costs"""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

from playwright.sync_api import Locator, Page, sync_playwright
from playwright.sync_api import TimeoutError as BrowserTimeout

from bench.measure import Figure, expect
from devtools import wallet
from devtools.playwright_project import RUNNER, PlaywrightProject

ROUNDS = 300
MOST_CALLS = 10
# Both ask for the receipt again as soon as they hear that there is none. They take turns.
TRANSFERS = """async ([node, rounds]) => {
  const straight = async ({ method, params }) => {
    const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method, params });
    const headers = { "Content-Type": "application/json" };
    return (await (await fetch(node, { method: "POST", headers, body })).json()).result;
  };
  const [from] = await ethereum.request({ method: "eth_requestAccounts" });
  const times = [[], []];
  for (let round = 0; round < rounds; round++) {
    for (const [at, request] of [ethereum.request, straight].entries()) {
      const start = performance.now();
      const params = [{ from, to: "0x" + "11".repeat(20), value: "0x1" }];
      const hash = await request({ method: "eth_sendTransaction", params });
      while (!(await request({ method: "eth_getTransactionReceipt", params: [hash] })));
      times[at].push(performance.now() - start);
    }
  }
  return times;
}"""
WORKERS, TESTS_OF_A_WORKER = 5, 11
# Each test leaves a connection, a history and a block on each of two chains for the next reset.
SPEC = """const { test } = require("web3-wallet-tester");
test.use({
  launchOptions: { executablePath: process.env.CHROMIUM_BIN },
  walletOptions: { chains: [{ id: 31337 }, { id: 31338 }] },
});
for (let number = 0; number < Number(process.env.TESTS); number++) {
  test(`test ${number}`, async ({ page, wallet, newUser }) => {
    const approve = (request) =>
      Promise.all([page.evaluate((it) => ethereum.request(it), request), wallet.approveNext()]);
    await newUser();
    await page.goto(process.env.DAPP_URL);
    await approve({ method: "eth_requestAccounts" });
    for (const chainId of [31337, 31338]) {
      await wallet.setChainId({ chainId });
      await approve({ method: "eth_sendTransaction", params: [{ to: "0x" + "11".repeat(20) }] });
    }
  });
}"""
REPORTER = """module.exports = class {
  onStepEnd(test, result, step) { console.log(JSON.stringify([step.title, step.duration])); }
  onTestEnd(test, result) { for (const error of result.errors) console.error(error.message); }
  printsToStdio() { return true; }
}"""


def calls_to_deposit(agent: wallet.Agent, page: Page) -> list[str]:
    """The tools that an agent calls, going by each reply, until it has the deposit's receipt."""
    calls: list[str] = []

    def call(tool: str, **arguments: object) -> dict[str, Any]:
        calls.append(tool)
        expect(len(calls) <= MOST_CALLS, calls)
        reply = agent.call(tool, **arguments)
        return reply if isinstance(reply, dict) else {}

    page.get_by_role("button", name="Connect").click()
    call("connectDapp")
    deposit = page.get_by_role("button", name="Deposit")
    while not becomes_enabled(deposit):
        call("approveNext")
    deposit.click()
    approved = call("approveNext")
    while "result" not in approved:
        approved = call("approveNext")
    receipt = approved.get("receipt", {})
    while "events" not in receipt:
        receipt = call("waitForTx", hash=approved["result"])
    expect(receipt["events"][0]["name"] == "Deposited", receipt)
    return calls


def becomes_enabled(button: Locator) -> bool:
    try:
        button.click(trial=True, timeout=5000)  # only waits until it could be clicked
    except BrowserTimeout:
        return False
    return True


def agent_figures() -> Iterator[Figure]:
    project, options = wallet.build(wallet.EXAMPLE), wallet.browser_options()
    with (
        wallet.WalletProcess(*wallet.OWN_ANVIL, f"--project={project}") as server,
        wallet.agent_for(f"{server.url}/mcp") as agent,
        wallet.website(project) as site,
        sync_playwright() as playwright,
    ):
        page = playwright.chromium.launch(**options).new_page()
        page.add_init_script(server.script)
        page.goto(f"{site}/?bank={wallet.deploy(server.nodes[0], project, 'PiggyBank')}")
        calls = calls_to_deposit(agent, page)
        name = "tool calls to connect, send and get the receipt"
        yield Figure(name, len(calls), 2, detail=", ".join(calls))
        tools = agent.portal.call(agent.client.list_tools).model_dump(
            by_alias=True, exclude_none=True
        )
        yield Figure("tools/list, bytes", len(json.dumps(tools, separators=(",", ":"))), 9000)
        agent.call("setAutoApprove", enabled=True)
        ours, peer = map(median, page.evaluate(TRANSFERS, [server.nodes[0], ROUNDS]))
        name = "an auto-approved transfer, times straight to Anvil"
        yield Figure(name, ours / peer, 1.5, detail=f"{ours:.1f} ms / {peer:.1f} ms")


def fixture_figures() -> Iterator[Figure]:
    """By Playwright's own clock. Each repeat of the file gets a new worker, one at a time."""
    with tempfile.TemporaryDirectory() as folder, wallet.website(wallet.EXAMPLE) as site:
        user = PlaywrightProject(Path(folder))
        user.install_tarball()
        (user.root / "reset.spec.js").write_text(SPEC)
        (user.root / "steps.js").write_text(REPORTER)
        user.env |= {"DAPP_URL": site, "TESTS": str(TESTS_OF_A_WORKER)}
        flags = ["--workers=1", f"--repeat-each={WORKERS}", "--reporter=./steps.js"]
        steps = [json.loads(line) for line in user.run("node", RUNNER, "test", *flags).splitlines()]

    def milliseconds(name: str) -> list[float]:
        return [duration for title, duration in steps if name in title]

    starts = milliseconds("start the wallet")
    points = milliseconds("set the wallet's reset point")
    resets = milliseconds("wallet.reset")
    expect(len(starts) == len(points) == WORKERS == len(resets) / TESTS_OF_A_WORKER, steps)
    seconds = [(start + point) / 1000 for start, point in zip(starts, points, strict=True)]
    detail = f"median of {len(seconds)}, at worst {max(seconds):.2f}"
    yield Figure("a worker's start with two chains, s", median(seconds), 2, detail=detail)
    detail = f"median of {len(resets)}, at worst {max(resets):.0f}"
    yield Figure("a reset with two chains, ms", median(resets), 20, detail=detail)
    users = [duration for title, duration in steps if title == "newUser"]
    expect(len(users) == len(resets), steps)
    detail = f"median of {len(users)}, at worst {max(users):.0f}"
    yield Figure("a new user with a context and a page, ms", median(users), 300, detail=detail)


def measure() -> Iterator[Figure]:
    yield from agent_figures()
    yield from fixture_figures()
