"""Edits that the tests pass with and without, and what came out differently."""

import subprocess

import pytest
from support import VM, contains, error_code

pytestmark = pytest.mark.usefixtures("own_cache")
SHOP = """contract Shop {
    struct Order { address buyer; address receiver; uint64 price; int32 rating; }
    Order public order;
    uint256 public refunded;
    mapping(address => uint256) public credit;
    address owner = msg.sender;
    error Stranger();
    modifier onlyOwner() { if (msg.sender != owner) revert Stranger(); _; }
    function buy(address to, uint64 n) external { order = Order(msg.sender, to, n, 0); }
    function refund() external onlyOwner {
        give(order.buyer);
        refunded += order.price;
    }
    function give(address to) private { credit[to] += order.price; }
}"""
REFUND = "s.buy(address(this), 70); s.refund(); vm.assertEq(s.credit(address(this)), 70);"


def shop(project, test=REFUND, source=SHOP, more=""):
    suite = f'import "../src/Shop.sol"; contract T {{ Shop s = new Shop(); {more}'
    suite += f"function test_refund() public {{ {test} }} }}"
    return project.write({"src/Shop.sol": source, "test/T.t.sol": VM + suite}).commit()


def undone(result):
    return [each for each in result["survivors"] if each.get("undoes")]


def differences(result):
    return {line for each in undone(result) for line in each.get("differs", ())}


def test_another_member_of_a_struct(project):
    result = shop(project).edit("src/Shop.sol", "order.buyer)", "order.receiver)").call("mutate")
    head = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=project.root, text=True)
    assert (result["status"], result["base"]) == ("review", head.strip())
    assert result["survivors"] == [
        {
            "at": "src/Shop.sol:11",
            "original": "give(order.receiver)",
            "mutant": "give(order.buyer)",
            "why": "the tests pass with and without this edit of refund, and run alike: it is "
            "either a refactoring, or needs an input that no test has",
            "undoes": True,
        }
    ]
    better = "s.buy(address(7), 70); s.refund(); vm.assertEq(s.credit(address(7)), 70);"
    assert project.edit("test/T.t.sol", REFUND, better).call("mutate")["status"] == "passed"


def test_a_deleted_statement(project):
    shop(project).edit("src/Shop.sol", "refunded += order.price;", "")
    survivor = {"at": "src/Shop.sol:13", "original": "", "mutant": "refunded += order.price"}
    survivor["differs"] = ["test_refund: refunded ends as 0, and was 70"]
    for _ in range(2):  # the second call has a stored verdict
        assert contains(project.call("mutate"), {"status": "review", "survivors": [survivor]})
    shown = project.cli("mutate").stdout
    assert "was  refunded += order.price\n  now  (nothing)" in shown and "ends as 0" in shown


def test_a_modifier_that_was_deleted_with_its_declarations(project):
    shop(project).edit("src/Shop.sol", "external onlyOwner", "external")
    for line in SHOP.split("\n")[6:8]:
        project.edit("src/Shop.sol", line, "")
    survivor = {"at": "src/Shop.sol:10", "mutant": "onlyOwner", "undoes": True}
    assert contains(project.call("mutate"), {"status": "review", "survivors": [survivor]})


LEDGER = """contract Shop {
    struct Entry { uint64 amount; int32 rating; bool open; }
    /// @custom:storage-location erc7201:shop.main
    struct Main { uint128 fee; uint128 accrued; }
    mapping(address => mapping(uint256 => Entry)) entries;
    uint64[] history;
    string title;
    event Sold(address indexed buyer, uint256 price);
    error TooDear(uint256 most);
    function main() private pure returns (Main storage $) {
        bytes32 slot = keccak256(abi.encode(uint256(keccak256("shop.main")) - 1))
            & ~bytes32(uint256(0xff));
        assembly { $.slot := slot }
    }
    function rate(uint256 id) external { entries[msg.sender][id] = Entry(5, -2, true); }
    function note() external { history.push(9); history.push(11); }
    function name() external { title = "old"; }
    function accrue() external { main().fee = 1; main().accrued = 30; }
    function sell() external { emit Sold(msg.sender, 100); }
    function quote() external pure returns (uint256) { return 41; }
    function refuse() external { title = "x"; revert TooDear(50); }
    function send(address payable to) external payable { to.transfer(msg.value / 2); }
}
contract Proxy {
    address immutable target = address(new Shop());
    fallback(bytes calldata data) external payable returns (bytes memory) {
        (bool ok, bytes memory result) = target.delegatecall(data);
        if (!ok) assembly { revert(add(result, 32), mload(result)) }
        return result;
    }
}"""


@pytest.mark.parametrize("config", ["", "optimizer = true\ndynamic_test_linking = true"])
def test_what_differs_has_the_sources_names_behind_a_proxy(project, config):
    project.write({"foundry.toml": f"[profile.default]\n{config}"})
    test = """Shop p = Shop(address(new Proxy())); vm.label(address(0xa11), "ann");
        vm.prank(address(0xa11)); p.rate(3); p.note(); p.name(); p.accrue(); p.sell(); p.quote();
        try p.refuse() {} catch {} p.send{value: 12}(payable(address(0xa11)));"""
    shop(project, test, LEDGER)
    edits = {"-2": "-3", "(11)": "(12)", '"old"': '"new"', "= 30": "= 31", "100": "101"}
    edits |= {"41": "42", '"x"': '"y"', "(50)": "(51)", "/ 2": "/ 3"}
    for old, new in edits.items():
        project.edit("src/Shop.sol", old, new)
    result = project.call("mutate", max_bytes=30_000)
    assert differences(result) == {
        "test_refund: entries[ann][3].rating ends as -3, and was -2",
        "test_refund: history[1] ends as 12, and was 11",
        'test_refund: title ends as "new", and was "old"',
        "test_refund: accrued ends as 31, and was 30",
        "test_refund: Sold(buyer: the test, price: 101) is emitted, and it was "
        "Sold(buyer: the test, price: 100)",
        "test_refund: quote() returns 42, and returned 41",
        "test_refund: refuse() reverts with TooDear(51), and reverted with TooDear(50)",
        "test_refund: ann receives 4 wei, and received 6",
    }
    [reverted] = [each for each in undone(result) if each["original"] == 'title = "y"']
    assert "run alike" in reverted["why"]
    assert result["survivors"][: len(undone(result))] == undone(result)


def test_an_edit_that_runs_before_the_test_too(project):
    set_up = "function setUp() public { s.buy(address(this), 70); s.refund(); }"
    shop(project, "s.refund();", more=set_up).edit("src/Shop.sol", "refunded += order.price;", "")
    assert differences(project.call("mutate")) == {"test_refund: refunded ends as 0, and was 140"}


def test_a_secret_that_differs_stays_hidden(project):
    key = int("5ec2e7" * 10 + "abcd", 16)
    source = """contract Shop { uint256 whole; uint128 high; uint128 low; event Kept(bytes32);
        function keep(uint256 k) external { whole = k; high = uint128(k >> 128); low = uint128(k);
            emit Kept(bytes32(k)); } }"""
    shop(project, 's.keep(vm.envUint("PK"));', source).write({".env": f"PK={key:#x}"})
    body = source[source.index("whole = k") : source.rindex("} }")]
    result = project.edit("src/Shop.sol", body, "").call("mutate")
    assert len(differences(result)) == 4
    assert all("[redacted:PK]" in line for line in differences(result))
    assert "5ec2e7" not in str(result) and str(key >> 128)[:20] not in str(result)


def test_a_constant_and_a_constructor(project):
    source = """contract Shop { uint256 constant FEE = 30; uint256 fees; uint256 limit;
        constructor() { limit = 5; } function pay() external { fees += FEE; } }"""
    shop(project, "s.pay();", source).edit("src/Shop.sol", "30", "300")
    assert differences(project.edit("src/Shop.sol", "= 5", "= 7").call("mutate")) == {
        "test_refund: fees ends as 300, and was 30",
        "test_refund: limit ends as 7, and was 5",
    }


def test_a_tested_edit_does_not_hide_an_untested_one_nor_half_a_swap_the_whole(project):
    source = """contract Shop { uint256 public a; uint256 public b; uint256 public c;
        function f(uint256 x, uint256 y) external {
            a = x + 1;
            b = x + 2;
            c = larger(x, y); }
        function larger(uint256 x, uint256 y) private pure returns (uint256) { return x * y; } }"""
    shop(project, "s.f(3, 4); vm.assertEq(s.a(), 8); vm.assertEq(s.c(), 12);", source)
    for old, new in {"x + 1": "x + 5", "x + 2": "x + 6", "(x, y);": "(y, x);"}.items():
        project.edit("src/Shop.sol", old, new)
    shown = [(each["at"], each["mutant"]) for each in undone(project.call("mutate"))]
    assert shown == [("src/Shop.sol:4", "b = x + 2"), ("src/Shop.sol:5", "c = larger(x, y)")]


def test_a_new_variable_and_its_use_are_both_named(project):
    """Either may hold the mistake."""
    pointer = "Order storage o = order; give(o.buyer);"
    result = shop(project).edit("src/Shop.sol", "give(order.buyer);", pointer).call("mutate")
    assert [(each["original"], each["mutant"]) for each in undone(result)] == [
        ("Order storage o = order; give(o.buyer)", "give(order.buyer)"),
        ("give(o.buyer)", "give(order.buyer)"),
    ]


def test_only_compared_tests_are_said_to_run_alike(project):
    fuzzed = "function testFuzz_refund(uint64 n) public { s.buy(address(this), n); s.refund(); }"
    shop(project, more=fuzzed).edit("src/Shop.sol", "order.buyer)", "order.receiver)")
    [survivor] = undone(project.call("mutate", fuzz_runs=4))
    assert "of the 2 that may run it" in survivor["why"] and "either" not in survivor["why"]


def test_what_cannot_be_undone_is_named_and_no_pass(project):
    shop(project).edit(
        "src/Shop.sol",
        "give(address to) private { credit[to] += order.price",
        "give(address to, uint64 n) private { credit[to] += n",
    )
    result = project.edit("src/Shop.sol", "(order.buyer)", "(order.buyer, order.price)").call(
        "mutate"
    )
    assert result["status"] == "review"
    assert [each["mutant"] for each in undone(result)] == ["credit[to] += order.price"]
    assert sorted(each.partition(": ")[2] for each in result["notRun"]) == [
        f"the change to {name} can't be undone, since its earlier code doesn't compile here"
        for name in ("give", "refund")
    ]


def test_a_base_that_does_not_parse_or_had_another_compiler(project):
    other = "pragma solidity 0.7.6; import './Absent.sol';"
    other += "contract O { uint n; function f() public { n++; } }"
    shop(project, source=SHOP.replace("give(order.buyer);", "give(order.buyer"))
    (project.root / "src/O.sol").write_text(other)
    project.commit().write(
        {"src/Shop.sol": SHOP, "src/O.sol": "contract O { uint n; function f() public {} }"}
    )
    result = project.call("mutate")
    [left_out] = result["sourcesLeftOut"]
    assert result["status"] == "review" and left_out.startswith("src/Shop.sol: no edit was undone")
    assert contains(undone(result), [{"at": "src/O.sol:1", "mutant": "n++", "unreached": True}])


def test_a_change_on_a_branch_counts_from_where_that_began(project):
    shop(project)
    subprocess.run(["git", "checkout", "-qb", "work"], cwd=project.root, check=True)
    project.edit("src/Shop.sol", "refunded += order.price;", "").commit()
    assert len(undone(project.call("mutate"))) == 1
    assert project.call("mutate", base="HEAD")["summary"]["mutants"] == 0
    assert error_code(project.call("mutate", base="absent")) == "INVALID_ARGUMENTS"


def test_the_advice_for_an_equivalent_mutant_claims_nothing_about_the_tests(project):
    source = """contract Shop { function gap(uint256 a, uint256 b) external pure returns (uint256) {
        if (a <= b) return 0; return a - b; } }"""
    test = "require(s.gap(5, 2) == 3 && s.gap(2, 5) == 0 && s.gap(2, 2) == 0);"
    [survivor] = shop(project, test, source).call("mutate", path="src")["survivors"]
    assert survivor["why"] == "check gap with both sides of `a <= b` equal, if a tie matters there"
