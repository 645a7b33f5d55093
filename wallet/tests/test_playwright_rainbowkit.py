"""A wagmi and RainbowKit dApp, tested by a @playwright/test suite on two workers."""

import os
import shutil
import subprocess
from pathlib import Path

from devtools import toolchain
from devtools import wallet as tools
from devtools.playwright_project import PlaywrightProject, outcomes

SUITES = Path(__file__).parent / "suites"
FLOWS = [
    "connects and signs in",
    "approves with a lower cap, and transfers",
    "signs a permit that the token accepts",
    "rejects",
    "adds a chain and switches to it",
    "speeds up a transaction",
    "has no funds",
    "reloads while locked",
]


def test_the_suite_passes_on_two_workers(tmp_path):
    user = PlaywrightProject(tmp_path)
    user.install_tarball()
    shutil.copytree(SUITES / "rainbowkit", tmp_path, dirs_exist_ok=True)
    tools.build(tmp_path)
    bundle = ["node", SUITES / "bundle.cjs", "app/main.jsx", "app", *toolchain.WALLET_SDKS]
    env = os.environ | {"NODE_PATH": str(toolchain.WEB / "node_modules")}
    subprocess.run(bundle, cwd=tmp_path, env=env, check=True)
    with tools.website(tmp_path / "app") as url:
        results = user.test(env={"DAPP_URL": url})
    assert outcomes(results) == dict.fromkeys(FLOWS, "passed")
    assert {result["workerIndex"] for result in results.values()} == {0, 1}
