"""Proxies, roles and upgrades, on OpenZeppelin's contracts."""

import pytest
from deploy_scripts import SAFE, calls_in, contracts_in, findings_in, module_project

from devtools import projects

pytestmark = [pytest.mark.pinned, pytest.mark.xdist_group("proxies")]

VAULT = """
import "@openzeppelin/contracts-upgradeable/access/OwnableUpgradeable.sol";
import "@openzeppelin/contracts-upgradeable/proxy/utils/UUPSUpgradeable.sol";
import "@openzeppelin/contracts/access/AccessControl.sol";
abstract contract Base is OwnableUpgradeable, UUPSUpgradeable {
    constructor() { _disableInitializers(); }
    function initialize(address owner) external initializer { __Ownable_init(owner); }
    function _authorizeUpgrade(address) internal override onlyOwner {}
}
contract Vault is Base { uint256 public fee; }
contract Longer is Base { uint256 public fee; uint256 public cap; }
contract Shifted is Base { uint256 public cap; uint256 public fee; }
contract Mint is AccessControl {
    bytes32 public constant MINTER_ROLE = keccak256("MINTER_ROLE");
    constructor() { _grantRole(DEFAULT_ADMIN_ROLE, msg.sender); }
}"""
SCRIPT = """import "./Cheats.sol"; import "../src/Vault.sol";
import "@openzeppelin/contracts/proxy/transparent/TransparentUpgradeableProxy.sol";
contract Deploy {
    function setUp() external {}
    function init(address owner) internal pure returns (bytes memory) {
        return abi.encodeCall(Base.initialize, owner);
    }
    function proxy(bytes memory data) internal returns (Vault) {
        vm.startBroadcast();
        return Vault(address(new ERC1967Proxy(address(new Vault()), data)));
    }
    function uups() external { proxy(init(SAFE)); }
    function late() external { proxy("").initialize(SAFE); }
    function never() external { proxy(""); }
    function transparent(bool handsOver) external {
        vm.startBroadcast();
        address admin = handsOver ? SAFE : msg.sender;
        new TransparentUpgradeableProxy(address(new Vault()), admin, init(SAFE));
    }
    function upgrade(bool fits) external {
        Vault vault = proxy(init(msg.sender));
        vault.upgradeToAndCall(fits ? address(new Longer()) : address(new Shifted()), "");
        vault.transferOwnership(SAFE);
    }
    function roles(bool renounces) external {
        vm.startBroadcast();
        Mint mint = new Mint();
        mint.grantRole(mint.MINTER_ROLE(), SAFE);
        mint.grantRole(0, SAFE);
        if (renounces) mint.renounceRole(0, msg.sender);
    }
}"""


@pytest.fixture(scope="module")
def simulate(tmp_path_factory):
    files = {"src/Vault.sol": VAULT, "script/Deploy.s.sol": SCRIPT}
    with module_project(tmp_path_factory, files) as project:
        projects.link_openzeppelin(project.root)
        yield lambda sig, *args: project.call(
            "simulate", script="script/Deploy.s.sol", sig=sig, args=list(args)
        )


def test_uups_with_its_initializer_decoded(simulate):
    result = simulate("uups")
    call = f"new ERC1967Proxy(implementation: Vault, _data: initialize(owner: {SAFE}))"
    assert calls_in(result)[1] == ("deployer", "ERC1967Proxy", call)
    assert contracts_in(result)["ERC1967Proxy"] == {"implementation": "Vault", "owner": SAFE}
    assert findings_in(result) == []


def test_an_initializer_that_could_be_front_run(simulate):
    message = "Between transactions 2 and 3, anyone can call `initialize` first."
    assert findings_in(simulate("late")) == [("open_initializer", "ERC1967Proxy", message)]


def test_an_initializer_that_never_runs(simulate):
    message = "Anyone can still call `initialize` after the last transaction."
    assert findings_in(simulate("never")) == [("open_initializer", "ERC1967Proxy", message)]


def test_a_transparent_proxy_and_its_admin(simulate):
    result = simulate("transparent", True)
    assert result["transactions"][1]["creates"] == ["ProxyAdmin"]
    assert contracts_in(result) == {
        "Vault": {},
        "TransparentUpgradeableProxy": {
            "implementation": "Vault",
            "admin": "ProxyAdmin",
            "owner": SAFE,
        },
        "ProxyAdmin": {"owner": SAFE},
    }
    assert findings_in(result) == []
    kept = findings_in(simulate("transparent", False))
    assert [each[:2] for each in kept] == [("deployer_keeps_control", "ProxyAdmin")]


def test_an_upgrade_that_fits_and_one_that_does_not(simulate):
    result = simulate("upgrade", True)
    assert contracts_in(result)["ERC1967Proxy"]["implementation"] == "Longer"
    assert (findings_in(result), "notChecked" in result) == ([], False)
    [(kind, name, message)] = findings_in(simulate("upgrade", False))
    assert (kind, name) == ("storage", "ERC1967Proxy")
    assert message.startswith("From Vault to Shifted: ")
    assert "`fee`" in message


def test_roles_by_name_and_one_that_the_deployer_keeps(simulate):
    result = simulate("roles", True)
    assert calls_in(result)[1][2] == f"grantRole(role: MINTER_ROLE, account: {SAFE})"
    roles = {"DEFAULT_ADMIN_ROLE": [SAFE], "MINTER_ROLE": [SAFE]}
    assert (contracts_in(result), findings_in(result)) == ({"Mint": {"roles": roles}}, [])
    [(_, _, message)] = findings_in(simulate("roles", False))
    assert message == "deployer deploys it, and at the end still holds: DEFAULT_ADMIN_ROLE."
