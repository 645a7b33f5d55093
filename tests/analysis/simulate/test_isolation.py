"""A script gets no secret, reaches no real chain, and leaves nothing behind."""

import json

import pytest
from deploy_scripts import (
    ANVILS_FIRST,
    CHEATS,
    SAFE,
    calls_in,
    contracts_in,
    module_project,
    watched_node,
)
from eth_account import Account
from support import alive, descendants, error_code, wait_for

pytestmark = pytest.mark.xdist_group("isolation")

KEY, SHELLS_KEY, FILED_KEY = (f"0x{part * 8}" for part in ("a1b2c3d4", "9e8f7a6b", "5c4d3e2f"))
PHRASE = "ozone drill grab fiber curtain grace pudding thank cruise elder eight picnic"
URL_KEY = "k3yOfTheN0de9f8e7d6c5b4a"
SHOP = """contract Shop {
    address public owner = msg.sender;
    function transferOwnership(address to) external { require(msg.sender == owner); owner = to; }
    function note(string calldata text) external {}
}"""
SEND = json.dumps(json.dumps([{"from": ANVILS_FIRST, "to": SAFE, "value": "0x1"}]))
SCRIPT = f"""import "./Cheats.sol"; import "../src/Shop.sol";
contract Deploy {{
    function handOver(Shop shop) external {{ vm.broadcast(); shop.transferOwnership(SAFE); }}
    function sends() external {{
        vm.rpc("eth_sendTransaction", {SEND});
        vm.rpc("main", "eth_sendTransaction", {SEND});
        vm.rpc(vm.envString("MAIN_RPC_URL"), "eth_sendTransaction", {SEND});
        vm.rpc(vm.rpcUrl("main"), "eth_sendTransaction", {SEND});
        vm.createSelectFork("main");
        vm.rpc("eth_sendTransaction", {SEND});
    }}
    function usesKeys() external {{
        uint256 key = vm.envUint("PRIVATE_KEY");
        require(vm.addr(key) == vm.envAddress("DEPLOYER"), "another account");
        vm.broadcast(key);
        Shop shop = new Shop();
        vm.broadcast(vm.envUint("SIGNER"));
        shop.note(vm.readFile("keys/deployer.txt"));
        vm.broadcast(vm.deriveKey(vm.envString("MNEMONIC"), 0));
        shop.note("");
        vm.writeFile("keys/deployer.txt", "overwritten");
    }}
    function readsDotenv() external view {{ vm.readFile(".env"); }}
    function runsAProgram() external {{
        string[] memory command = new string[](1);
        command[0] = "true";
        vm.ffi(command);
    }}
    function endless() external {{ vm.sleep(600000); }}
}}"""
CONFIG = """[profile.default]
ffi = true
fs_permissions = [{access = "read-write", path = "./"}]
[rpc_endpoints]
main = "${MAIN_RPC_URL}"
"""


@pytest.fixture(scope="module")
def node():
    with watched_node(URL_KEY) as node:
        yield node


@pytest.fixture(scope="module")
def shop(tmp_path_factory, node):
    variables = {"PRIVATE_KEY": KEY, "DEPLOYER": Account.from_key(KEY).address}
    variables |= {"MNEMONIC": f'"{PHRASE}"', "MAIN_RPC_URL": node.url}
    files = {
        "foundry.toml": CONFIG,
        ".env": "".join(f"{name}={value}\n" for name, value in variables.items()),
        "keys/deployer.txt": FILED_KEY,
        "src/Shop.sol": SHOP,
        "script/Deploy.s.sol": SCRIPT,
    }
    with module_project(tmp_path_factory, files) as project:
        project.forge("build")
        yield project


def simulate(project, sig, *flags, **arguments):
    return project.call("simulate", flags, script="script/Deploy.s.sol", sig=sig, **arguments)


def files_of(project):
    return {path: path.is_file() and path.read_bytes() for path in project.root.rglob("*")}


def test_a_fork_has_the_nodes_contracts_and_leaves_them_alone(shop, node):
    code = json.loads((shop.root / "out/Shop.sol/Shop.json").read_text())["bytecode"]["object"]
    sent = node.ask("eth_sendTransaction", {"from": ANVILS_FIRST, "data": code})
    address = wait_for(lambda: node.ask("eth_getTransactionReceipt", sent))["contractAddress"]
    result = simulate(
        shop, "handOver", "--allow-fork", fork="main", args=[address], sender=ANVILS_FIRST
    )
    assert result["chain"] == {"id": 777, "fork": "main", "block": 1}
    assert calls_in(result) == [
        (ANVILS_FIRST.lower(), f"Shop {address}", f"transferOwnership(to: {SAFE})")
    ]
    assert contracts_in(result) == {f"Shop {address}": {"existing": True, "owner": SAFE}}
    assert f'--rpc-url main --account "$ACCOUNT" --sender {ANVILS_FIRST}' in result["command"]
    assert node.ask("eth_getStorageAt", address, "0x0", "latest").endswith(ANVILS_FIRST[2:].lower())


def test_the_forked_node_gets_only_reads(shop, node):
    node.methods.clear()
    result = simulate(shop, "sends", "--allow-fork", fork="main")
    assert result.get("status") == "passed", str(result)
    assert "It gives eth_sendTransaction to `vm.rpc`" in " ".join(result["notes"])
    assert "eth_chainId" in node.methods
    others = {"eth_chainId", "eth_blockNumber", "eth_gasPrice", "net_version"}
    assert {each for each in node.methods if not each.startswith("eth_get")} <= others
    assert node.ask("eth_getBalance", SAFE, "latest") == "0x0"
    assert URL_KEY not in json.dumps(result)


def test_a_node_that_is_down_is_named_without_its_url(shop, monkeypatch):
    monkeypatch.setenv("MAIN_RPC_URL", f"http://127.0.0.1:0/{URL_KEY}")
    result = simulate(shop, "sends", "--allow-fork", fork="main")
    assert error_code(result) == "ANVIL_FAILED"
    assert "The forked node didn't answer" in result["error"]["stderr"]
    assert URL_KEY not in json.dumps(result)


def test_without_fork_the_node_hears_nothing(shop, monkeypatch):
    with watched_node(URL_KEY) as untouched:  # the other may still get the last reads of a fork
        monkeypatch.setenv("MAIN_RPC_URL", untouched.url)
        assert simulate(shop, "sends")["status"] == "passed"
        assert untouched.methods == []


@pytest.mark.parametrize(
    "statements",
    [
        'vm.createSelectFork("URL");',
        'vm.rpc("URL", "eth_chainId", "[]");',
        'string memory url = "URL"; vm.createSelectFork(url);',
        'vm.createSelectFork(string.concat("URL", "/"));',
    ],
)
def test_an_endpoint_of_its_own_is_refused_with_its_line(project, statements):
    body = statements.replace("URL", "http://127.0.0.1:0")
    script = f'import "./Cheats.sol"; contract Deploy {{ function run() external {{\n{body} }} }}'
    project.write({"script/Cheats.sol": CHEATS, "script/Deploy.s.sol": script})
    result = simulate(project, "run")
    assert error_code(result) == "SCRIPT_REFUSED"
    assert result["error"]["message"].startswith("script/Deploy.s.sol:2 names an endpoint")


def test_no_key_and_no_address_of_one_gets_to_the_script_or_the_reply(shop, tmp_path, monkeypatch):
    monkeypatch.setenv("SIGNER", SHELLS_KEY)
    seen = tmp_path / "seen"
    spy = f'{{ env; cat "$FOUNDRY_CONFIG" keys/*; ls -a; }} >{seen}; "$real" "$@" | tee -a {seen}'
    watched = shop.with_fake_forge(script=spy)
    before = files_of(shop)
    result = simulate(watched, "usesKeys")
    assert files_of(shop) == before
    assert [sender for sender, _, _ in calls_in(result)] == ["PRIVATE_KEY", "SIGNER", "MNEMONIC[0]"]
    assert result["files"] == ["keys/deployer.txt"]
    Account.enable_unaudited_hdwallet_features()
    accounts = [*map(Account.from_key, (KEY, SHELLS_KEY, FILED_KEY)), Account.from_mnemonic(PHRASE)]
    secrets = [text[-40:] for each in accounts for text in (each.key.hex(), each.address)]
    given = seen.read_text()
    assert "PRIVATE_KEY=0x" in given
    for secret in (*secrets, PHRASE, URL_KEY, "\n.env\n"):
        assert secret.lower() not in (given + json.dumps(result)).lower()


def test_dotenv_cannot_be_read_as_a_file(shop):
    result = simulate(shop, "readsDotenv")
    assert result["status"] == "failed"
    assert "Files of secrets were kept from it: .env" in result["notes"]


def test_ffi_is_off_even_if_the_server_allows_it(shop):
    [failure] = simulate(shop, "runsAProgram", "--allow-ffi")["failures"]
    assert "FFI is disabled" in failure["reason"]


@pytest.mark.parametrize("ending", ["cancel", "timeout"])
def test_no_process_outlives_the_call(shop, ending):
    with shop.session("--timeout=2" if ending == "timeout" else "--timeout=60") as session:
        call = session.start("simulate", script="script/Deploy.s.sol", sig="endless")
        started = wait_for(lambda: descendants(session, "script"))
        assert any("anvil" in each.name() for each in started)
        if ending == "cancel":
            session.notify("notifications/cancelled", requestId=call)
        else:
            assert error_code(json.loads(session.text(call))) == "TIMEOUT"
        wait_for(lambda: not any(map(alive, started)))
