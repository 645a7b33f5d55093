"""Every test of a project, replayed from one run of forge. A call for each would be slow."""

import pytest

import forge_test_mcp as server
from forge_analysis.diagnosis.analysis import Facts
from forge_analysis.diagnosis.run import Case, analyse_case
from forge_analysis.failures import as_failure, story_text
from forge_analysis.replay.recording import Recorder

BUILDS = {
    "plain": "",
    "optimizer": "optimizer = true\n",
    "via_ir": "optimizer = true\nvia_ir = true\n",
}
CHEATS = """
interface Cheats {
    function assertEq(uint256, uint256) external pure;
    function broadcast(address) external;
    function deal(address, uint256) external;
    function envInt(string calldata) external view returns (int256);
    function envString(string calldata) external view returns (string memory);
    function envUint(string calldata) external view returns (uint256);
    function label(address, string calldata) external;
    function prank(address) external;
    function startPrank(address) external;
    function stopPrank() external;
    function warp(uint256) external;
}
Cheats constant vm = Cheats(0x7109709ECfa91a80626fF3989D68f67F5b1DD12D);
"""


def each_build(group, builds=BUILDS):
    """Parameters for a fixture. One worker gets all tests of a build, and so compiles it once."""
    return [pytest.param(each, marks=pytest.mark.xdist_group(f"{group}-{each}")) for each in builds]


def in_a_job(project, work):
    """What `work` makes of the project, as the server opens it."""
    made = []

    def run(job, _):
        made.append(work(server.Project(job, None)))

    argv = [f"--root={project.root}", f"--forge={project.binary}"]
    job = server.Job(server.settings_from(vars(server.make_parser(()).parse_args(argv))))
    outcome = server.run_job(server.Tool("replay", "replay", "", (), run, None, None, {}), {}, job)
    assert made, outcome
    return made[0]


def with_traces(project, work, name=""):
    """What `work` makes of a recorder, and of each test's steps by its name."""

    def record(opened):
        runner = server.Runner(opened, {}, seed="1")
        report = runner.run()
        recorder = Recorder(runner, report)
        recorder.prepare_layouts([test.id for test in report.tests])
        recordings = recorder.record(
            [t for t in report.tests if name in t.id.name], server.ONE_INPUT
        )
        traces = {}
        for test, trace, problem in recordings:
            assert trace, problem
            traces[test.id.name] = trace
        return work(recorder, traces)

    return in_a_job(project, record)


def told(recorder, trace):
    """The parts of a failure's entry that come from its replay."""
    facts = Facts(recorder.names(trace))
    analysis = analyse_case(Case(as_failure(trace.result), recorder.runner, facts, trace.calls))
    story = story_text(analysis.story, len(analysis.story))
    return {
        "cause": analysis.cause,
        "values": analysis.values,
        "state": analysis.state,
        "story": story,
    }


def failures_of(project):
    return with_traces(
        project, lambda recorder, traces: {n: told(recorder, t) for n, t in traces.items()}
    )
