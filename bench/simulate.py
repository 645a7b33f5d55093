"""the time of `simulate`, against `forge script` with an Anvil that is already running"""

import json
import os
import shutil
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path

from bench.measure import WORK, Figure, expect, forge, ratio
from devtools import projects, toolchain
from devtools.client import Session, server_command

FILE = "script/Deploy.s.sol"
SCRIPT = """// SPDX-License-Identifier: MIT
pragma solidity ^0.8.24;
import {ERC1967Proxy} from "@openzeppelin/contracts/proxy/ERC1967/ERC1967Proxy.sol";
import {ERC20} from "@openzeppelin/contracts/token/ERC20/ERC20.sol";
import {Memberships} from "../src/Memberships.sol";
import {RentalMarket} from "../src/RentalMarket.sol";
import {RevenuePool} from "../src/RevenuePool.sol";
interface Vm { function startBroadcast() external; }
contract Dollar is ERC20("Dollar", "USD") {}
contract Deploy {
    function run(uint16 plans) external {
        address safe = address(0x5afe);
        Vm(address(uint160(uint256(keccak256("hevm cheat code"))))).startBroadcast();
        Dollar token = new Dollar();
        RevenuePool pool = new RevenuePool(token, safe);
        Memberships members = new Memberships(token, address(pool), msg.sender);
        for (uint16 n; n < plans; n++) members.addPlan(30e18, n);
        members.transferOwnership(safe);
        new ERC1967Proxy(
            address(new RentalMarket()),
            abi.encodeCall(RentalMarket.initialize, (safe, token, members, address(pool), 1000))
        );
    }
}
"""
OTHER_TRANSACTIONS = 6  # than those that add a plan


def application() -> Path:
    root = WORK / "simulate"
    shutil.rmtree(root, ignore_errors=True)
    projects.link_openzeppelin(shutil.copytree(Path(__file__).parent / "application", root))
    shutil.rmtree(root / "test")
    projects.write(root / FILE, SCRIPT)
    expect(forge(root, "build").returncode == 0, "a build")
    return root


@contextmanager
def running_anvil() -> Iterator[str]:
    argv = [toolchain.anvil(), "--port=0"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as anvil:
        assert anvil.stdout
        try:
            address = next(line.split()[-1] for line in anvil.stdout if "Listening on" in line)
            threading.Thread(target=anvil.stdout.read, daemon=True).start()
            yield f"http://{address}"
        finally:
            anvil.kill()


def measure() -> Iterator[Figure]:
    os.environ.pop("SOLC_CACHE", None)
    os.environ |= {"ANVIL_BIN": toolchain.anvil(), "FOUNDRY_OPTIMIZER": "true"}
    root, edits = application(), count()
    with running_anvil() as url, Session(server_command(root)) as session:

        def ours(transactions: int) -> int:
            plans = str(transactions - OTHER_TRANSACTIONS)
            reply = session.call("simulate", script=FILE, args=[plans])
            expect(reply.get("status") == "passed", reply)
            expect(reply["summary"]["transactions"] == transactions, reply)
            return len(json.dumps(reply, separators=(",", ":"), ensure_ascii=False).encode())

        def peer(transactions: int) -> None:
            words = ["--tc=Deploy", "--sig=run(uint16)", f"--rpc-url={url}", "--no-storage-caching"]
            done = forge(root, "script", FILE, *words, str(transactions - OTHER_TRANSACTIONS))
            expect(done.returncode == 0, done.stderr)

        def edit() -> None:
            projects.write(root / FILE, f"{SCRIPT}// {next(edits)}\n")

        for size, most_bytes in ((7, 3000), (200, 8192)):
            both = partial(ours, size), partial(peer, size)
            yield Figure(f"{size} transactions: bytes", ours(size), most_bytes)
            yield ratio(f"{size} transactions: times forge script", *both, rounds=10, at_most=1.5)
        both = partial(ours, 7), partial(peer, 7)
        yield ratio("7, after an edit of the script", *both, rounds=3, at_most=1.5, reset=edit)
