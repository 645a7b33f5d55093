"""The story has each call of a test: who made it, and what it changed that bears on the failure."""

import re

import pytest
from replayed import BUILDS, CHEATS, each_build, failures_of
from support import Project

SETTINGS = BUILDS | {"isolated": "isolate = true\ndynamic_test_linking = true\n"}
BANK = """contract Bank {
    struct Loan { address taker; uint256 sum; uint256 due; int8 grade; }
    mapping(address => uint256) public held;
    mapping(uint256 => Loan) public loans;
    uint256 public total;
    uint256 public stamp;
    uint256 unrelated;
    constructor(uint256 first) { unrelated = first; }
    function put(uint256 n) public {
        held[msg.sender] += n;
        unrelated++;
    }
    function add(uint256 n) external { total += n; }
    function touch() external { stamp = block.timestamp; }
    function borrow(uint256 n) external {
        loans[1] = Loan(msg.sender, n, 30, -2);
    }
    function worth() external view returns (uint256) {
        Loan memory loan = loans[1];
        return uint160(loan.taker) + loan.sum + loan.due + uint8(-loan.grade);
    }
    function slip(uint256 n) external { put(n); revert("slipped"); }
    function attempt() external { try this.fumble() {} catch {} }
    function fumble() external { total = 99; pay(address(0xB0B), 4); require(gasleft() == 0); }
    function pay(address to, uint256 n) public { payable(to).transfer(n); }
    function fund() external payable {}
}"""
SUITES = f"""import "../src/Bank.sol"; {CHEATS}
address constant ANN = address(0xA11);
address constant BOB = address(0xB0B);
contract BankTest {{
    Bank bank;
    function setUp() public {{ bank = new Bank(1); vm.deal(address(bank), 50); }}
    function test_senders() public {{
        vm.prank(ANN); bank.add(1);
        bank.add(2);
        vm.broadcast(BOB); bank.add(3);
        vm.assertEq(bank.total(), 0);
    }}
    function test_keys() public {{ vm.prank(ANN); bank.put(40); vm.assertEq(bank.held(ANN), 0); }}
    function test_warps() public {{
        vm.warp(1000); vm.warp(1000 + 2 days); bank.touch(); vm.assertEq(bank.stamp(), 0);
    }}
    function test_fuzz(uint8 n) public {{ bank.add(n); require(bank.total() < 100); }}
    function test_loop() public {{
        for (uint256 i; i < 200; i++) bank.add(2);
        vm.assertEq(bank.total(), 0);
    }}
    function test_struct() public {{ vm.prank(ANN); bank.borrow(7); vm.assertEq(bank.worth(), 0); }}
    function test_caught() public {{
        try bank.slip(5) {{}} catch {{}}
        vm.assertEq(bank.held(address(this)), 5);
    }}
    function test_caught_inside() public {{
        bank.attempt(); vm.assertEq(bank.total() + BOB.balance, 5);
    }}
    function test_ether() public {{
        bank.fund{{value: 9}}(); bank.pay(BOB, 6); vm.assertEq(address(bank).balance, 0);
    }}
    function test_creation() public {{ Bank other = new Bank(8); vm.assertEq(other.total(), 1); }}
}}
contract PrankedTest {{
    Bank bank;
    function setUp() public {{ bank = new Bank(1); vm.startPrank(ANN); bank.put(1); }}
    function test_lasting_prank() public {{ bank.put(2); vm.assertEq(bank.held(ANN), 0); }}
}}
contract Handler {{
    Bank bank;
    constructor(Bank given) {{ bank = given; }}
    function step() external {{ bank.add(1); }}
}}
contract InvariantTest {{
    Bank bank;
    Handler handler;
    function setUp() public {{ bank = new Bank(1); handler = new Handler(bank); }}
    function targetContracts() public view returns (address[] memory all) {{
        all = new address[](1); all[0] = address(handler);
    }}
    function targetSenders() public pure returns (address[] memory all) {{
        all = new address[](1); all[0] = ANN;
    }}
    function invariant_small() public view {{ require(bank.total() < 2); }}
}}"""
STORIES = {
    "test_senders": [
        "ANN: bank.add(1) ⇒ total: 0 → 1 (add, Bank.sol:13)",
        "test: bank.add(2) ⇒ total: 1 → 3 (add, Bank.sol:13)",
        "BOB: bank.add(3) ⇒ total: 3 → 6 (add, Bank.sol:13)",
        "bank.total() = 6",
    ],
    "test_keys": [
        "ANN: bank.put(40) ⇒ held[ANN]: 0 → 40 (put, Bank.sol:10)",
        "bank.held(ANN) = 40",
    ],
    "test_lasting_prank": [
        "(set-up) ANN: bank.put(1) ⇒ held[ANN]: 0 → 1 (put, Bank.sol:10)",
        "ANN: bank.put(2) ⇒ held[ANN]: 1 → 3 (put, Bank.sol:10)",
        "ANN: bank.held(ANN) = 3",
    ],
    "test_warps": [
        "vm.warp(1000)",
        "vm.warp(173800) +2 days",
        "test: bank.touch() ⇒ stamp: 0 → 173800 (touch, Bank.sol:14)",
        "bank.stamp() = 173800",
    ],
    "test_loop": [
        "test: bank.add(2) ⇒ total: 0 → 2 (add, Bank.sol:13)",
        "… 198 more",
        "test: bank.add(2) ⇒ total: 398 → 400 (add, Bank.sol:13)",
        "bank.total() = 400",
    ],
    "test_struct": [
        "ANN: bank.borrow(7) ⇒ loans[1] gets {taker: ANN, sum: 7, due: 30, grade: -2, …}"
        " (borrow, Bank.sol:16)",
        "bank.worth() = 2616",
    ],
    "test_ether": [
        "(set-up) vm.deal(bank, 50)",
        "test: bank.fund{value: 9}() ⇒ test pays bank 9 wei (test_ether, Bank.t.sol:46)",
        "test: bank.pay(BOB, 6) ⇒ bank pays BOB 6 wei (pay, Bank.sol:25)",
    ],
    "test_creation": ["test: new Bank(8)", "Bank.total() = 0"],
    "invariant_small": [
        "ANN: handler.step() ⇒ bank.total: 0 → 1 (add, Bank.sol:13)",
        "ANN: handler.step() ⇒ bank.total: 1 → 2 (add, Bank.sol:13)",
        "bank.total() = 2",
    ],
}


@pytest.fixture(scope="module", params=each_build("story", SETTINGS))
def bank(request, tmp_path_factory):
    config = f"[profile.default]\n{SETTINGS[request.param]}"
    files = {"foundry.toml": config, "src/Bank.sol": BANK, "test/Bank.t.sol": SUITES}
    return Project(tmp_path_factory.mktemp("bank")).write(files)


@pytest.fixture(scope="module")
def stories(bank):
    return {name: failure["story"] for name, failure in failures_of(bank).items()}


@pytest.mark.parametrize("name", STORIES)
def test_the_story(stories, name):
    assert stories[name] == STORIES[name]


def test_what_a_caught_revert_took_back_is_not_told(stories):
    text = "\n".join(stories["test_caught"] + stories["test_caught_inside"])
    assert 'test: bank.slip(5) reverts with Error("slipped")' in text
    assert "test: bank.attempt()" in text
    assert not re.search(r"held\[|total:|pays|1 → 2", text)


@pytest.mark.parametrize("bank", each_build("story", ["plain"]), indirect=True)
def test_a_fuzz_tests_story_is_of_its_counterexample_and_fits_a_small_reply(bank):
    [failure] = bank.call(match_test="test_fuzz", max_bytes=2048)["failures"]
    n = re.fullmatch(r"bank.total\(\) = (\d+)", failure["story"][-1])[1]
    assert failure["story"][0] == f"test: bank.add({n}) ⇒ total: 0 → {n} (add, Bank.sol:13)"
    assert re.search(rf"\b{n}\b", str(failure["counterexample"]))
