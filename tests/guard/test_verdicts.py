"""Command lines, and the verdicts that they get."""

import subprocess
import sys
from pathlib import Path

import pytest
from guard_support import ANVIL_KEY, GUARD, init, verdict, write

from forge_guard import judge_command, main


def listed_commands():
    for line in (Path(__file__).parent / "commands.txt").read_text("utf-8").splitlines():
        if line.startswith(("[deny]", "[ask]", "[pass]")):
            expected = line[1:].partition("]")[0]
        elif line and not line.startswith("# "):
            yield expected, line.replace("⏎", "\n")


def test_the_listed_commands(tmp_path):
    commands = list(listed_commands())
    assert len(commands) > 300
    wrong = [(text, got) for want, text in commands if (got := verdict(text, tmp_path)) != want]
    assert wrong == []


@pytest.mark.parametrize(
    ("expected", "command"),
    [
        ("ask", "forge config"),
        ("ask", "cd src && forge co --json"),
        ("ask", "forge test --help"),
        ("ask", "cast send -h"),
        ("ask", "cast help call"),
        ("pass", "forge --help"),
        ("pass", "cd / && forge test --help"),
        ("pass", 'cd "$(mktemp -d)" && forge config'),
        ("ask", "(cd /); forge config"),
        ("ask", "cp .env.example .env"),
        ("ask", "echo A=1 > .env"),
        ("ask", "rm .env"),
        ("pass", "cp -n .env.example .env"),
        ("pass", "[ -f .env ] || cp .env.example .env"),
        ("pass", "test ! -e ./.env && echo A=1 > .env"),
        ("pass", "[[ -f .env ]] ||\n  cp .env.example .env"),
        ("pass", "ls && if [ ! -f .env ]\nthen\n  cp .env.example .env\nfi"),
        ("pass", "if ! [ -f .env ]; then cp .env.example .env; fi"),
        ("ask", "[ -f .env ] && cp .env.example .env"),
        ("ask", "! [ -f .env ] || cp .env.example .env"),
        ("ask", "[ -f other ] || cp .env.example .env"),
        ("ask", "[ -f .env ] || ls; cp .env.example .env"),
        ("ask", "false && [ -f .env ] || cp .env.example .env"),
        ("ask", "if [ -f .env ]; then cp .env.example .env; fi"),
        ("ask", "if [ ! -f .env ]; then ls; else cp .env.example .env; fi"),
        ("ask", "[ -f foundry.toml ] || cp other.toml foundry.toml"),
        ("pass", "grep -q RPC_URL .env"),
        ("ask", "forge --profile ci config"),
        ("ask", "grep -r --exclude='.env*' SEED ."),
        ("pass", "grep -r --exclude='*.env*' SEED ."),
        ("ask", "grep -rn 'mnemonic\\|PRIVATE_KEY' ."),
        ("ask", "rg --hidden '0x[0-9a-f]{64}'"),
        ("pass", "grep -rn 'function transfer' ."),
        ("pass", "grep -rn PRIVATE_KEY src"),
        ("pass", "grep -rn --exclude='.env*' PRIVATE_KEY ."),
        ("deny", "cat notes.txt"),
        ("pass", "source tools/.env/bin/activate && python -m venv tools/.env"),
        ("ask", "rm *"),
        ("ask", "grep -rn '0x[0-9a-f]\\{2\\}' ."),
        ("ask", "grep -r --exclude=.env API_KEY ."),
        ("ask", "rm -rf web"),
        ("pass", "rm -rf src"),
        ("ask", "git clean -fdx"),
        ("pass", "git clean -fd"),
        ("ask", "cd / && forge config --root HERE"),
    ],
)
def test_in_a_project_with_a_dotenv(tmp_path, expected, command):
    files = {".env": "PRIVATE_KEY=0x12\n", "src/A.sol": "", "tools/.env/bin/activate": "hash -r"}
    write(tmp_path, files | {"foundry.toml": "", "web/app/.env.local": "API_KEY=1"})
    write(tmp_path, {"prod.env": "SEED=1"})
    (tmp_path / "notes.txt").symlink_to(".env")
    assert verdict(command.replace("HERE", str(tmp_path)), tmp_path) == expected


LOCAL = "--rpc-url http://127.0.0.1:8545"


@pytest.mark.parametrize(
    ("expected", "command"),
    [
        ("pass", "anvil --fork-url $RPC"),
        ("pass", f"cast send $TO {LOCAL} --private-key {ANVIL_KEY}"),
        ("pass", "cast send $TO -r localhost:8545 --unlocked --from $WHO"),
        ("pass", f"cast erc20 transfer a b 1 --rpc-url=http://[::1]:1 --private-key={ANVIL_KEY}"),
        ("pass", f"forge create A {LOCAL} --unlocked --broadcast"),
        ("pass", f"forge script D {LOCAL} --broadcast --mnemonics '{'test ' * 11}junk'"),
        ("ask", f"forge script D {LOCAL} --broadcast --unlocked --ffi"),
        ("deny", f"cast send $TO {LOCAL}"),
        ("deny", f"cast send $TO --private-key {ANVIL_KEY}"),
        ("deny", f"cast send $TO {LOCAL} --private-key $KEY"),
        ("deny", f"cast send $TO {LOCAL} --private-key 0x{'1' * 64}"),
        ("deny", f"cast send $TO {LOCAL} --unlocked --account me"),
        ("deny", f"cast send $TO {LOCAL} --unlocked -l"),
        ("deny", f"cast send $TO {LOCAL} --unlocked --flashbots"),
        ("deny", f"cast send $TO {LOCAL} --unlocked -r https://node.invalid"),
        ("deny", f"ETH_KEYSTORE=k cast send $TO {LOCAL} --unlocked"),
        ("deny", "cast send $TO --rpc-url $RPC --unlocked"),
        ("deny", "cast send $TO --rpc-url localhost --unlocked"),  # may be an endpoint's name
        ("deny", "cast send $TO --rpc-url http://localhost.node.invalid --unlocked"),
        ("deny", "cast send $TO --rpc-url http://localhost:1@node.invalid --unlocked"),
        ("deny", f"cast wallet sign hello {LOCAL} --private-key {ANVIL_KEY}"),
        ("pass", f"cast --profile ci vault deposit a 1 b {LOCAL} --unlocked"),
        ("pass", "npx hardhat run scripts/deploy.js --network localhost"),
        ("ask", "npx hardhat run scripts/deploy.js --network sepolia"),
        ("deny", f"cast safe propose a b {LOCAL} --private-key {ANVIL_KEY}"),
        ("deny", f"cast send $TO {LOCAL} --unlocked --sponsor-url=https://node.invalid"),
        ("deny", "cat .env"),
    ],
)
def test_allow_local(tmp_path, expected, command):
    assert verdict(command, tmp_path, allow_local=True) == expected
    assert verdict(command, tmp_path) != "pass"


KEY = "0x" + "5e" * 32


@pytest.mark.parametrize(
    "command", ["cast send --private-key={}", "cast {}", "x --private-key {}", "cat {}/.env"]
)
def test_a_refusal_says_what_to_do_and_repeats_no_key(command):
    text = judge_command(command.format(KEY)).explained()
    assert "show" in text and "person" in text and KEY[2:10] not in text


@pytest.mark.parametrize(
    ("command", "word", "status"), [("cast s", "deny", 2), ("anvil", "ask", 1), ("ls", "pass", 0)]
)
def test_check(command, word, status):
    for argument in (command, "-"):
        argv = [sys.executable, GUARD, "check", argument]
        done = subprocess.run(argv, input=command, capture_output=True, text=True)
        assert (done.stdout.split()[0], done.returncode) == (word, status)


@pytest.mark.parametrize("command", ["forge script D", "forge script D --broadcast"])
def test_the_answer_to_a_script_points_to_simulate(tmp_path, command):
    assert "call the tool `simulate`" in judge_command(command, str(tmp_path)).explained()
    assert verdict("forge-test-mcp simulate script/D.s.sol", tmp_path) == "pass"


def test_check_uses_the_options_that_init_saved(tmp_path, monkeypatch):
    write(tmp_path, {"foundry.toml": "", "src/A.sol": ""})
    monkeypatch.chdir(tmp_path / "src")
    init(tmp_path, "--allow-local")
    assert (main(["check", "anvil"]), main(["check", "--no-allow-local", "anvil"])) == (0, 1)
    init(tmp_path, "--no-allow-local")
    assert (main(["check", "anvil"]), main(["check", "--allow-local", "anvil"])) == (1, 0)
    for broken in ("", "[]", '{"choices": {"allow_local": "no"}}'):
        write(tmp_path, {".forge-guard/record.json": broken})
        assert main(["check", "anvil"]) == 1
