"""For a failed check, the bug is somewhere else. Following the wrong value back says where."""

import subprocess

import pytest
from support import SOLIDITY, VM, Project, contains, error_code, failure_of

from devtools import toolchain
from forge_analysis.diagnosis.symptoms import UNMET_EVENT

BANK = """contract Bank {
    uint256 public total;
    uint256 public visits;
    function deposit(uint256 amount) public {
        visits += 1;
        total += amount;
    }
    function withdraw(uint256 amount) public {
        visits += 1;
        total -= amount;
        visits += 0;
    }
    function fee(uint256 amount) public pure returns (uint256) {
        uint256 part = amount / 10;
        return part + 1;
    }
}"""
TESTS = """import "../src/Bank.sol"; contract A {
    Bank bank = new Bank();
    function test_in() public { bank.deposit(5); vm.assertEq(bank.total(), 5); }
    function test_out() public { bank.deposit(5); bank.withdraw(2); vm.assertEq(bank.total(), 3); }
    function test_fee() public { bank.deposit(5); uint256 fee = bank.fee(50); vm.assertEq(fee, 6); }
}"""


@pytest.fixture
def bank(project):
    return project.write({"src/Bank.sol": BANK, "test/A.t.sol": VM + TESTS})


def places(result):
    return [each["at"].rpartition("/")[2] for each in result.get("suspects", ())]


@pytest.mark.main_flow
def test_the_write_that_the_check_read(tmp_path, each_forge):
    project = Project(tmp_path, each_forge).write(
        {"src/Bank.sol": BANK, "test/A.t.sol": VM + TESTS}
    )
    result = project.edit("src/Bank.sol", "-= amount", "-= amount / 2").commit().call()
    assert places(result) == ["Bank.sol:10", "Bank.sol:6"]  # and not `visits`, or the getter
    assert "writes" in result["suspects"][0]["why"]
    [failure] = result["failures"]
    assert failure["values"] == {"bank.total()": "4"}
    assert failure["state"] == [
        "total: 0 → 5 at src/Bank.sol:6 (deposit)",
        "total: 5 → 4 at src/Bank.sol:10 (withdraw)",
    ]
    assert result["code"][0] == {
        "at": "src/Bank.sol:10",
        "lines": [
            "8 | function withdraw(uint256 amount) public {",
            "9 |     visits += 1;",
            "10 >     total -= amount / 2;",
            "11 |     visits += 0;",
            "12 | }",
        ],
    }


def test_the_statements_that_calculated_it(bank):
    result = bank.edit("src/Bank.sol", "/ 10", "/ 11").call()
    assert sorted(places(result)) == ["Bank.sol:14", "Bank.sol:15"]


def test_a_write_that_is_missing(bank):
    result = bank.edit("src/Bank.sol", "        total -= amount;\n", "").commit().call()
    assert places(result)[0] == "Bank.sol:8"
    assert result["suspects"][0]["why"].endswith("isn't a view, which left `total` as it was")
    assert result["failures"][0]["story"] == [
        "test: bank.deposit(5) ⇒ total: 0 → 5 (deposit, Bank.sol:6)",
        "test: bank.withdraw(2)",
        "bank.total() = 5",
    ]
    assert "cause" not in result["failures"][0]


@pytest.mark.parametrize("line_end", ["\n", "\r\n"], ids=["lf", "crlf"])
def test_a_change_of_code_and_not_of_comments_or_spacing(bank, line_end):
    bank.write({"src/Bank.sol": BANK.replace("\n", line_end)}).commit()
    bank.edit("src/Bank.sol", "amount / 10;", "amount/10; // a tenth")
    first, *others = bank.edit("src/Bank.sol", "part + 1", "part + 2").call()["suspects"]
    assert first["at"] == "src/Bank.sol:15"
    assert "changed since HEAD, was `return part + 1;`" in first["why"]
    assert not any("HEAD" in each["why"] for each in others)


def test_a_change_that_is_committed(bank):
    for words in (["init", "--initial-branch=main"], ["checkout", "-b", "work"]):
        subprocess.run(["git", *words], cwd=bank.root, check=True)
        bank.write({"note.txt": words[0]}).commit()
    bank.edit("src/Bank.sol", "/ 10", "/ 11").commit()
    assert "since this branch began, was `uint256 part" in bank.call()["suspects"][0]["why"]
    assert "since HEAD~1" in bank.call(base="HEAD~1")["suspects"][0]["why"]
    assert "changed" not in str(bank.call(base="HEAD")["suspects"])
    assert bank.call(base="HEAD~1", only="changed", traces=False)["status"] == "failed"
    assert error_code(bank.call(base="absent")) == "INVALID_ARGUMENTS"


def test_a_constant_that_changed(bank):
    bank.edit(
        "src/Bank.sol", "uint256 public visits;", "uint256 public visits; uint constant N = 10;"
    )
    bank.edit("src/Bank.sol", "/ 10", "/ N").commit()
    assert places(bank.edit("src/Bank.sol", "N = 10", "N = 11").call())[0] == "Bank.sol:3"


def test_a_dependency_is_suspected_last(bank):
    bank.write(
        {"lib/tenth/T.sol": "function tenth(uint256 a) pure returns (uint256) { return a / 10; }"}
    )
    bank.edit("src/Bank.sol", "contract", 'import "../lib/tenth/T.sol"; contract')
    suspects = places(bank.edit("src/Bank.sol", "amount / 10", "tenth(amount + 10)").call())
    assert suspects[2:] == ["T.sol:1"]


def test_a_deleted_line(bank):
    result = bank.commit().edit("src/Bank.sol", "        total -= amount;\n", "").call()
    assert "deleted `total -= amount;`" in result["suspects"][0]["why"]


def test_each_of_three_bugs_gets_a_place(project):
    result = project.copy(toolchain.ROOT / "examples").call()
    failure = failure_of(result, "test_withdrawEverything")
    assert contains(failure, {"at": "src/Vault.sol:18", "values": {"amount + fee": "1010"}})
    assert sorted(places(result)[:3]) == ["Vault.sol:18", "Vault.sol:25", "Vault.sol:31"]
    assert [each["at"] for each in result["code"][:3]] == [e["at"] for e in result["suspects"][:3]]
    assert all(each["story"] for each in result["failures"]) and len(result["failures"]) == 3


def test_an_invariant_s_values_are_those_of_its_sequence(project):
    failure = failure_of(
        project.copy(toolchain.ROOT / "examples").call(), "invariant_balancesAddUp"
    )
    calls = failure["sequence"]["calls"]
    deposited = sum(int(call["args"]) for call in calls if "deposit" in call["call"])
    assert failure["values"]["vault.total()"] == str(deposited)
    assert failure["reason"].endswith(f" != {deposited}")


def flow_marks():
    """By test, the line that a comment in solidity/flow/ marks as its bug."""
    lines = (SOLIDITY / "flow/src/Ledger.sol").read_text("utf-8").split("\n")
    marks = ((n, line.partition("// bug: ")[2]) for n, line in enumerate(lines, 1))
    return {test: f"Ledger.sol:{number}" for number, test in marks if test}


@pytest.fixture(
    scope="module",
    params=["", "optimizer = true", "optimizer = true\nvia_ir = true"],
    ids=["plain", "optimized", "via_ir"],
)
def ledger(request, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("flow")).copy(SOLIDITY / "flow")
    (project.root / "test/Vm.sol").write_bytes((SOLIDITY / "Vm.sol").read_bytes())
    return project.write({"foundry.toml": f"[profile.default]\n{request.param}\n"})


@pytest.mark.xdist_group("ledger")
@pytest.mark.parametrize("test", flow_marks())
def test_each_way_that_a_value_takes(ledger, test):
    assert flow_marks()[test] in places(ledger.call(match_test=rf"^{test}\("))[:2]


@pytest.mark.xdist_group("ledger")
def test_what_the_answer_holds(ledger):
    result = ledger.call(max_bytes=65536)
    assert failure_of(result, "test_packed")["state"] == [
        "account.shares: 0 → 8 at src/Ledger.sol:22 (mint)"
    ]
    event = failure_of(result, "test_event")
    assert event["values"] == {"fee (expected)": "2", "fee (emitted)": "3"}
    assert "src/Ledger.sol:51 emitted Paid(" in event["cause"] and "amount: 200" in event["cause"]
    assert "emitted nothing" in failure_of(result, "test_noEvent")["cause"]
    assert failure_of(result, "test_condition")["values"] == {"amount": "60", "room": "50"}
    assert failure_of(result, "test_sender")["values"]["msg.sender"] == f"0x{0xB0B:040x}"
    bounded = failure_of(result, "testFuzz_bounded")
    assert bounded["values"]["amount"] == bounded["reason"].split()[-3]


@pytest.mark.parametrize(
    "reason", ["Paid != expected Paid", "log != expected log", "Paid param mismatch at fee: …"]
)
def test_each_way_in_which_forge_says_that_an_event_differs(reason):
    assert UNMET_EVENT.search(reason)
    assert not UNMET_EVENT.search("Error != expected error: A() != B()")


def test_a_function_whose_caller_left_no_trace(project):
    """`via_ir` inlines `outer`, so that `inner` starts without any running function naming it."""
    library = """library Rates {
        function outer(uint256 amount) internal pure returns (uint256) { return inner(amount); }
        function inner(uint256 amount) internal pure returns (uint256 rate) {
            for (uint256 i; i < amount; i++) {
                rate += i * 7;
            }
        }
    }
    contract Desk {
        function quote(uint256 n) external pure returns (uint256) { return Rates.outer(n); }
        function again(uint256 n) external pure returns (uint256) { return Rates.inner(n) + 1; }
    }"""
    files = {
        "foundry.toml": "[profile.default]\noptimizer = true\nvia_ir = true",
        "src/Desk.sol": library,
        "test/A.t.sol": f'{VM} import "../src/Desk.sol"; contract A {{ Desk desk = new Desk();'
        "function test_a() public view { vm.assertEq(desk.quote(3), 18); } }",
    }
    first = project.write(files).commit().call()["suspects"][0]
    assert first["at"] == "src/Desk.sol:5" and "calculates" in first["why"]


def test_values_pass_the_redactor(project):
    key = "0x" + "5ec2e7" * 10 + "abcd"
    body = f'box.put(vm.envUint("PK")); vm.assertEq(box.kept(), 1 + uint256({key}));'
    files = {
        ".env": f"PK={key}",
        "src/Box.sol": "contract Box { uint256 public kept;"
        "function put(uint n) public { kept = n; } }",
        "test/A.t.sol": f'{VM} import "../src/Box.sol"; contract A {{ Box box = new Box();'
        f"function test_a() public {{ {body} }} }}",
    }
    [failure] = project.write(files).call()["failures"]
    assert "5ec2e7" not in str(failure) and str(int(key, 16))[:20] not in str(failure)
    assert failure["values"]["box.kept()"] == "[redacted:PK]"
    assert "0 → [redacted:PK]" in failure["state"][0]


@pytest.mark.linux
def test_a_red_call_starts_forge_twice_more_and_compiles_nothing(bank, compiles):
    bank.write({"foundry.toml": "[profile.default]\ndynamic_test_linking = true\n"})
    bank.edit("src/Bank.sol", "/ 10", "/ 11").forge("build")
    compiles.take()
    counting = bank.with_fake_forge(test='echo >> starts; "$real" "$@"')
    assert places(counting.call())
    assert (bank.root / "starts").read_text() == "\n" * 3
    assert compiles.take() == [set()]  # for the layouts, and no code
    assert places(counting.call()) and compiles.take() == []


SHOP = """contract Shop {
    address buyer = address(0xB0B);
    function sell(address seller) public payable {
        uint256 net = msg.value - 1;
        pay(seller, net);
    }
    function pay(address to, uint256 amount) private {
        (bool ok,) = to.call{value: amount}("");
        require(ok, "pay");
    }
}"""
SELLS = """import "../src/Shop.sol"; contract A { function test_sell() public {
    new Shop().sell{value: 9}(address(0xA11CE)); vm.assertEq(address(0xA11CE).balance, 8); } }"""


@pytest.mark.parametrize(
    ("old", "new", "line", "fact"),
    [
        ("- 1", "+ 1", 4, "a11ce.call{value: 10}()` ended with OutOfFunds"),
        ("- 1", "- 2", 4, f"Shop pays 0x{0xA11CE:040x} 7 wei (pay, Shop.sol:8)"),
        ("pay(seller", "pay(buyer", 5, f"Shop pays 0x{0xB0B:040x} 8 wei (pay, Shop.sol:8)"),
        ("pay(seller, net);", "net;", 3, "ran in a call that"),
    ],
)
def test_ether_is_followed_too(project, old, new, line, fact):
    project.write({"src/Shop.sol": SHOP.replace(old, new), "test/A.t.sol": VM + SELLS})
    result = project.call()
    assert f"Shop.sol:{line}" in places(result)[:2] and fact in str(result)


def test_the_branch_that_led_to_the_call_that_failed(project):
    gate = """contract Gate { function stop() internal pure { revert("no"); }
        function pass(uint256 n) public pure {
            if (n < 5)
                stop(); } }"""
    suite = 'import "../src/G.sol"; contract A { function test_a() public { new Gate().pass(1); } }'
    assert "G.sol:3" in places(project.write({"src/G.sol": gate, "test/A.t.sol": suite}).call())


def test_a_changed_constant_that_the_test_reads(project):
    suite = (
        'import "../src/C.sol"; contract A { function test_a() public { vm.assertEq(MAX, 1); } }'
    )
    project.write({"src/C.sol": "\nuint256 constant MAX = 1;", "test/A.t.sol": VM + suite}).commit()
    assert places(project.edit("src/C.sol", "= 1", "= 2").call()) == ["C.sol:2"]


def test_a_line_that_was_only_rearranged_comes_second(bank):
    bank.commit().edit("src/Bank.sol", "part + 1", "(1 + part)").edit(
        "src/Bank.sol", "/ 10", "/ 11"
    )
    assert places(bank.call()) == ["Bank.sol:14", "Bank.sol:15"]


def test_a_huge_offset_is_no_loop(project):
    suite = "contract A { function test_a() public { assembly { mstore(address(), 1) } } }"
    assert "far too large" in project.write({"test/A.t.sol": suite}).call()["failures"][0]["cause"]


def test_a_statement_that_only_precedes_the_return_is_no_suspect(project):
    source = """contract Quote { function both(uint96 n) public pure returns (uint96 a, uint96 b) {
        a = n * 2;
        b = n + 1; } }"""
    suite = """import "../src/Q.sol"; contract A { function test_a() public {
        (uint96 a,) = new Quote().both(4); vm.assertEq(a, 9); } }"""
    result = project.write({"src/Q.sol": source, "test/A.t.sol": VM + suite}).call()
    assert places(result) == ["Q.sol:2"]


def test_a_function_that_the_optimizer_removed(project):
    files = {
        "foundry.toml": "[profile.default]\noptimizer = true",
        "src/Cast.sol": "library Cast {\nfunction short(uint n) internal pure returns (uint8) {} }",
        "test/A.t.sol": f'{VM} import "../src/Cast.sol"; contract A {{'
        "function test_a() public pure { vm.assertEq(Cast.short(3), 3); } }",
    }
    assert places(project.write(files).call()) == ["Cast.sol:2"]
