"""The plans of scripts that need no library, and the errors on the way to one."""

import json

import pytest
from deploy_scripts import SAFE, calls_in, contracts_in, findings_in, module_project
from support import error_code

pytestmark = pytest.mark.xdist_group("plans")

CONTRACTS = f"""
contract Shop {{
    address public owner;
    uint16 public fee;
    error FeeTooHigh(uint16 fee);
    constructor(address first) payable {{ owner = first; }}
    function setFee(uint16 bps) external {{
        if (bps > 1000) revert FeeTooHigh(bps);
        fee = bps;
    }}
    function transferOwnership(address to) external {{ require(msg.sender == owner); owner = to; }}
    function greet(string calldata text) external {{}}
    function setLane(bytes32 lane) external {{}}
    function needsEther() external {{ require(address(this).balance > 0, "empty"); fee = 1; }}
}}
contract Owned {{ address public owner = msg.sender; }}
library Math {{ function double(uint256 n) public pure returns (uint256) {{ return 2 * n; }} }}
contract Doubler {{ uint256 n; function set(uint256 to) external {{ n = Math.double(to); }} }}
contract Large {{ string public constant TEXT = "{"x" * 24_500}"; }}
contract JustFits {{ string public constant TEXT = "{"x" * 23_500}"; }}
"""
SCRIPT = """import "./Cheats.sol"; import "../src/Shop.sol";
contract Deploy {
    function run() external {
        uint256 key = vm.envUint("PRIVATE_KEY");
        vm.startBroadcast(key);
        Shop shop = new Shop{value: 1.5 ether}(vm.addr(key));
        shop.setFee(250);
        shop.transferOwnership(vm.envAddress("SAFE"));
        vm.writeFile("deployed/shop.txt", "done");
    }
    function keeps() external { vm.startBroadcast(); new Shop(msg.sender); }
    function salted() external { vm.startBroadcast(); new Shop{salt: bytes32(uint256(7))}(SAFE); }
    function withFee(uint16 bps, string calldata text) external {
        vm.startBroadcast();
        Shop shop = new Shop(SAFE);
        shop.setFee(bps);
        shop.greet(text);
    }
    function twoSenders() external {
        vm.broadcast(vm.envUint("PRIVATE_KEY"));
        Shop shop = new Shop(SAFE);
        vm.broadcast(vm.envUint("ADMIN_KEY"));
        shop.setFee(5);
    }
    function pays() external {
        vm.deal(msg.sender, 2 ether);
        vm.startBroadcast();
        new Shop{value: 1 ether}(SAFE);
    }
    function deals() external {
        vm.startBroadcast();
        Shop shop = new Shop(SAFE);
        vm.deal(address(shop), 1);
        shop.needsEther();
    }
    function many() external {
        vm.startBroadcast();
        for (uint16 n; n < 100; n++) new Shop(n == 60 ? msg.sender : SAFE).setFee(n);
    }
    function mixesUp() external {
        vm.startBroadcast(vm.envUint("PRIVATE_KEY"));
        new Shop(msg.sender);
    }
    function losesIt() external { vm.startBroadcast(); new Owned{salt: 0}(); }
    function configured() external {
        vm.startBroadcast();
        vm.envString("ETHERSCAN_API_KEY");
        new Shop(vm.envAddress("SHOP_PROXY")).setLane(vm.envBytes32("LANE"));
        new Shop(vm.envAddress("ETH_FROM"));
        new Shop(vm.envAddress("COLD_KEY"));
    }
    function unset() external view { vm.envAddress("TREASURY"); }
    function nothing() external {}
}"""
OTHERS = """import "./Cheats.sol"; import "../src/Shop.sol";
contract Linked { function run() external { vm.startBroadcast(); new Doubler().set(4); } }
contract TooLarge { function run() external { vm.startBroadcast(); new Large(); } }
contract Fits { function run() external { vm.startBroadcast(); new JustFits(); } }
contract BadSetUp { function setUp() external view { require(block.chainid == 1, "wrong chain"); }
    function run() external {} }
contract BadBirth { constructor() { require(block.chainid == 1, "wrong chain"); }
    function run() external {} }"""
LANE = f"0x{'8af39899' * 8}"
VARIABLES = {
    "PRIVATE_KEY": f"0x{'a1b2c3d4' * 8}",
    "ADMIN_KEY": f"0x{'9e8f7a6b' * 8}",
    "ETHERSCAN_API_KEY": "K3Y0FTHE3XPL0RER9Q8W7E6R5T",
    "LANE": LANE,
    "SAFE": SAFE,
    "SHOP_PROXY": f"0x{'12' * 20}",
    "ETH_FROM": f"0x{'34' * 20}",
    "COLD_KEY": f"0x{'56' * 20}",
}
FILES = {
    "foundry.toml": '[profile.default]\nfs_permissions = [{access = "write", path = "deployed"}]\n',
    ".env": "".join(f"{name}={value}\n" for name, value in VARIABLES.items()),
    "deployed/.gitkeep": "",
    "src/Shop.sol": CONTRACTS,
    "script/Deploy.s.sol": SCRIPT,
    "script/Others.s.sol": OTHERS,
}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    with module_project(tmp_path_factory, FILES) as project:
        project.forge("build")
        yield project


def simulate(project, sig="run", **arguments):
    return project.call("simulate", **{"script": "script/Deploy.s.sol", "sig": sig} | arguments)


def test_a_plain_deployment(shop):
    result = simulate(shop)
    assert findings_in(result) == []
    assert calls_in(result) == [
        ("deployer", "Shop", "new Shop(first: deployer)"),
        ("deployer", "Shop", "setFee(bps: 250)"),
        ("deployer", "Shop", f"transferOwnership(to: SAFE {SAFE})"),
    ]
    assert result["transactions"][0]["value"] == result["summary"]["value"] == str(15 * 10**17)
    assert 21_000 < result["transactions"][2]["gas"] < 30_000
    assert result["summary"]["gas"] == sum(each["gas"] for each in result["transactions"])
    assert contracts_in(result) == {"Shop": {"owner": f"SAFE {SAFE}"}}
    assert result["variables"] == ["PRIVATE_KEY (a stand-in)", "SAFE"]
    assert result["files"] == ["deployed/shop.txt"]
    assert "PRIVATE_KEY had a stand-in" in result["notes"][0]
    assert result["command"] == (
        'forge script script/Deploy.s.sol:Deploy --rpc-url "$RPC_URL" --account "$ACCOUNT" '
        '--sender "$SENDER" --broadcast'
    )
    assert len(json.dumps(result)) < 3000


def test_the_terminal_shows_the_owner_and_the_fee(shop):
    output = shop.cli("simulate", "script/Deploy.s.sol")
    assert output.returncode == 0
    for line in ("2. deployer: Shop.setFee(bps: 250)", f"owner: SAFE {SAFE}", "sends 1.5 ether"):
        assert line in output.stdout


def test_create2_gives_the_address_that_forge_gives(shop):
    result = simulate(shop, "salted")
    assert calls_in(result) == [("deployer", "Shop", f"new Shop(first: {SAFE}) with salt 0x7")]
    plain = shop.forge("script", "script/Deploy.s.sol", "--sig=salted", "-vvvv").stdout
    assert f"new shop@{result['contracts'][0]['address']}" in plain.lower()


def test_a_linked_library_is_deployed_first(shop):
    result = simulate(shop, script="script/Others.s.sol:Linked")
    assert [call for _, _, call in calls_in(result)] == [
        "new Math() with salt 0x0",
        "new Doubler()",
        "set(to: 4)",
    ]


def test_arguments_stay_text(shop):
    result = simulate(shop, "withFee(uint16,string)", args=[30, "--broadcast; $(id)"])
    assert [call for _, _, call in calls_in(result)[1:]] == [
        "setFee(bps: 30)",
        'greet(text: "--broadcast; $(id)")',
    ]
    assert "--sig 'withFee(uint16,string)'" in result["command"]
    assert result["command"].endswith(" --broadcast -- 30 '--broadcast; $(id)'")


def test_two_senders_go_by_their_variables(shop):
    result = simulate(shop, "twoSenders")
    assert [sender for sender, _, _ in calls_in(result)] == ["PRIVATE_KEY", "ADMIN_KEY"]
    assert '--account "$ACCOUNT1" --account "$ACCOUNT2"' in result["command"]


def test_a_sender_without_funds_fails(shop):
    result = simulate(shop, "pays", sender=SAFE)
    assert (result["status"], "command" in result) == ("failed", False)
    assert f"{SAFE} has 0 wei, and sends {10**18}." in result["failures"][0]["cause"]


def test_a_transaction_that_needs_a_cheatcode_fails(shop):
    [failure] = simulate(shop, "deals")["failures"]
    assert failure["reason"] == 'Transaction 2 of 2 fails: it reverts with Error("empty").'


def test_a_script_that_reverts_has_its_line_and_story(shop):
    result = simulate(shop, "withFee(uint16,string)", args=["2000", "hi"])
    [failure] = result["failures"]
    assert (result["status"], failure["at"]) == ("failed", "src/Shop.sol:8")
    assert failure["story"] == [
        "deployer: new Shop(SAFE)",
        "deployer: Shop.setFee(2000) reverts with FeeTooHigh(2000)",
    ]
    assert failure["trace"][:2] == ['Deploy::withFee(2000, "hi")', "  VM::startBroadcast()"]


def test_a_deployer_that_stays_the_owner(shop):
    message = "deployer deploys it, and at the end still holds: owner."
    assert findings_in(simulate(shop, "keeps")) == [("deployer_keeps_control", "Shop", message)]


def test_the_factory_as_the_owner(shop):
    result = simulate(shop, "losesIt")
    assert contracts_in(result) == {"Owned": {"owner": "the CREATE2 factory"}}
    assert findings_in(result)[0][2].startswith("The CREATE2 factory, for which nobody can act")


def test_the_scripts_own_sender_is_not_the_keys_account(shop):
    result = simulate(shop, "mixesUp")
    assert calls_in(result) == [("deployer", "Shop", "new Shop(first: the script's msg.sender)")]


def test_ordinary_variables_get_through_and_a_stand_in_shows_as_one(shop):
    calls = [call for _, _, call in calls_in(simulate(shop, "configured"))]
    assert calls[:3] == [
        f"new Shop(first: SHOP_PROXY {VARIABLES['SHOP_PROXY']})",
        "setLane(lane: <the value of LANE>)",
        f"new Shop(first: ETH_FROM {VARIABLES['ETH_FROM']})",
    ]
    assert calls[3].startswith("new Shop(first: COLD_KEY")
    freed = simulate(shop, "configured", flags=["--no-redact=*"])
    assert calls_in(freed)[1][2] == f"setLane(lane: {LANE})"
    assert "PRIVATE_KEY (a stand-in)" in simulate(shop, flags=["--no-redact=*"])["variables"]


@pytest.mark.parametrize(("contract", "line"), [("BadSetUp", 5), ("BadBirth", 7)])
def test_a_revert_before_the_function_has_its_line(shop, contract, line):
    [failure] = simulate(shop, script=f"script/Others.s.sol:{contract}")["failures"]
    assert (failure["reason"], failure["at"]) == ("wrong chain", f"script/Others.s.sol:{line}")


def test_a_contract_that_is_too_large_and_one_that_fits(shop):
    [(kind, name, message)] = findings_in(simulate(shop, script="script/Others.s.sol:TooLarge"))
    assert (kind, name) == ("too_large", "Large")
    assert message.endswith("and the limit is 24576.")
    assert findings_in(simulate(shop, script="script/Others.s.sol", contract="Fits")) == []


def test_200_transactions_are_folded(shop):
    result = simulate(shop, "many")
    assert (result["summary"]["transactions"], result["summary"]["deployed"]) == (200, 100)
    assert sum(each.get("count", 1) for each in result["transactions"]) == 200
    assert sum(each["gas"] for each in result["transactions"]) == result["summary"]["gas"]
    assert sum(each.get("count", 1) for each in result["contracts"]) == 100
    assert [each[:2] for each in findings_in(result)] == [("deployer_keeps_control", "Shop#61")]
    assert result["truncated"]["folded"]


def test_a_script_that_broadcasts_nothing_says_so(shop):
    result = simulate(shop, "nothing")
    assert (result["transactions"], "command" in result) == ([], False)
    assert "It broadcasts nothing" in result["notes"][0]


def test_what_is_built_is_not_compiled_again(project, own_cache, compiles):
    script = "contract Deploy { function run() external {} }"
    project.write({"script/Deploy.s.sol": script, "src/A.sol": "contract A {}"}).forge("build")
    assert compiles.take()
    assert simulate(project)["status"] == "passed"
    assert compiles.take() == []


@pytest.mark.parametrize(
    ("arguments", "code", "named", "next_step"),
    [
        ({"script": "script/Deplyo.s.sol"}, "INVALID_ARGUMENTS", "Deplyo", "script/Deploy.s.sol"),
        ({"script": "script/Others.s.sol"}, "INVALID_ARGUMENTS", "several", "Linked"),
        ({"contract": "Depoly"}, "INVALID_ARGUMENTS", "Depoly", "Deploy"),
        ({"sig": "saltde"}, "INVALID_ARGUMENTS", "`saltde`", "salted"),
        ({"sig": "withFee", "args": ["1"]}, "INVALID_ARGUMENTS", "args", "one entry of args"),
        ({"sig": "withFee", "args": ["x", "y"]}, "INVALID_ARGUMENTS", "args", "with its types"),
        ({"sig": "unset"}, "CONFIG_ERROR", "TREASURY", "Set it in .env"),
        ({"sender": "me"}, "INVALID_ARGUMENTS", "sender", "40 hex digits"),
        ({"fork": "main"}, "INVALID_ARGUMENTS", "--allow-fork", "Ask the user"),
    ],
)
def test_an_error_names_its_cause_and_the_next_step(shop, arguments, code, named, next_step):
    result = simulate(shop, **arguments)
    assert error_code(result) == code
    assert named in result["error"]["message"]
    assert next_step in result["error"]["hint"]


def test_doctor_shows_anvil_and_a_missing_one_is_named(shop, monkeypatch):
    assert "1.7.1 at " in next(e for e in shop.cli("doctor").stdout.split("\n") if "anvil" in e)
    monkeypatch.setenv("ANVIL_BIN", "absent")
    result = simulate(shop)
    assert error_code(result) == "ANVIL_NOT_FOUND"
    assert "absent" in result["error"]["message"]
    assert "Only simulate needs it" in shop.cli("doctor").stdout
