"""What a reply adds when the build, and not the code, is why something fails."""

import json

from support import VM, contains, error_code

LOADER = f"""{VM} contract A {{ function test_a() public {{
    (bool ok,) = vm.deployCode("Buoy.sol:Buoy").call(abi.encodeWithSignature("ring()"));
    require(ok, "silent"); }} }}"""
BUOY = 'contract Buoy { function ring() external pure { revert("rusted"); } }'


def test_an_artifact_that_nothing_imports(project):
    project.write(
        {"src/S.sol": "contract S {}", "test/A.t.sol": LOADER, "test/mocks/Buoy.sol": BUOY}
    )
    cold = project.call(match_test="test_a")
    assert "Under a filter" in cold["failures"][0]["cause"]
    project.call("build")
    built = project.call(match_test="test_a")
    [failure] = built["failures"]
    assert contains(failure, {"reason": "silent", "at": "test/A.t.sol:3"})
    assert "rusted" in "".join(failure["trace"]) and "warnings" not in built
    text = json.dumps([cold, built])
    assert "/forge-test-mcp-" not in text and "not allowed to be accessed" not in text


def test_a_compile_error_keeps_solcs_note(project):
    project.write(
        {
            "lib/north/Chart.sol": "struct Chart { uint256 scale; }",
            "lib/south/Chart.sol": "struct Chart { uint256 scale; }",
            "test/A.t.sol": '\nimport "../lib/north/Chart.sol";\nimport "../lib/south/Chart.sol";'
            "\ncontract A { function test_a() public {} }",
        }
    )
    for errors in (project.call("build")["errors"], project.call()["error"]["compilerErrors"]):
        assert contains(errors, [{"file": "test/A.t.sol", "line": 3}])
        assert "previous declaration" in str(errors) and "lib/north/Chart.sol" in str(errors)


def test_a_pragma_that_no_compiler_suits_gets_its_importer(project):
    project.write(
        {"src/Hull.sol": 'import "../lib/Keel.sol"; contract Hull {}', "lib/Keel.sol": ""}
    )
    (project.root / "lib/Keel.sol").write_text("pragma solidity 0.6.12; library Keel {}")
    result = project.call("build")
    assert error_code(result) == "SOLC_MISSING"
    assert "src/Hull.sol imports lib/Keel.sol" in result["error"]["message"]


def test_a_getter_that_is_too_deep_gets_its_file(project):
    members = " ".join(f"uint256 m{n};" for n in range(15))
    result = project.write(
        {
            "src/Fine.sol": "contract Fine { function f(uint256 a) external {} }",
            "src/Cargo.sol": f"contract Cargo {{ struct Row {{ {members} }}\nRow public row; }}",
            "test/A.t.sol": 'import "../src/Cargo.sol"; contract A { function test_a() public {} }',
        }
    ).call()
    assert error_code(result) == "COMPILE_FAILED"
    assert contains(result["error"]["compilerErrors"], [{"file": "src/Cargo.sol", "line": 2}])


def test_a_failure_under_coverage_gives_its_reason(project):
    source = """contract Mill { function grind() external pure returns (uint256 flour) {
        for (uint256 n = 1; n < 300; n++) flour ^= n * n; } }"""
    test = """import "../src/Mill.sol"; contract A { Mill mill = new Mill();
        function test_a() public view { uint256 before = gasleft(); mill.grind();
        require(before - gasleft() < 70000, "over budget"); } }"""
    config = "[profile.default]\noptimizer = true"
    project.write({"foundry.toml": config, "src/Mill.sol": source, "test/A.t.sol": test})
    assert project.call()["status"] == "passed"
    reply = json.dumps(project.call("coverage"))
    assert "over budget" in reply and "optimiz" in reply
