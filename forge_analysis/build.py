"""The module's `build`, with contract sizes, and with a place for errors that solc gives none."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from functools import partial
from pathlib import Path

from forge_test_mcp import (
    BUILD,
    Allowance,
    Argument,
    Build,
    Job,
    Json,
    ProcessOutput,
    Project,
    Status,
    Style,
    StyledLines,
    Tool,
    ToolError,
    build_json,
    build_project,
    clipped,
    expecting_a_report,
    fit_build,
    join_first_few,
    json_lines,
    show_build,
    without_empty,
)


@dataclass(frozen=True)
class ContractSize:
    """A contract's bytes, and how many more EIP-170 and EIP-3860 allow."""

    contract: str
    runtime: int
    runtime_margin: int
    init: int
    init_margin: int

    @property
    def margin(self) -> int:
        return min(self.runtime_margin, self.init_margin)


def parse_sizes(output: ProcessOutput, root: Path) -> list[ContractSize]:
    """Read `forge build --sizes --json`, tightest first. It exits with 1 if one is too large."""
    names = ("runtime_size", "runtime_margin", "init_size", "init_margin")
    with expecting_a_report(output, root):
        table = {} if "Nothing to compile" in output.stdout else json_lines(output.stdout, dict)[-1]
        sizes = [
            ContractSize(contract, *(int(row[name]) for name in names))
            for contract, row in table.items()
        ]
    return sorted(sizes, key=lambda each: each.margin)


def sizes_json(sizes: Sequence[ContractSize]) -> list[Json]:
    names = ("contract", "runtime", "runtimeMargin", "init", "initMargin")
    return [dict(zip(names, astuple(each), strict=True)) for each in sizes]


SIZES_SHOWN = 10


@dataclass(frozen=True)
class SizedBuild(Build):
    sizes: Sequence[ContractSize] = ()


def build_with_places(project: Project, force: bool) -> Build:
    try:
        built = build_project(project, force)
    except ToolError as error:
        from forge_analysis.solidity.compile_errors import with_files

        raise with_files(error, project) from None
    if all(error.file for error in built.errors):
        return built
    from forge_analysis.solidity.compile_errors import with_deepest_file

    return replace(built, errors=[with_deepest_file(each, project) for each in built.errors])


def build_and_measure(job: Job, args: Json) -> SizedBuild:
    project = Project(job, args["profile"])
    built = SizedBuild(**vars(build_with_places(project, args["force"])))
    if not (args["sizes"] and built.status is Status.PASSED):
        return built
    output = project.forge("build", "--json", "--sizes", variables={"FOUNDRY_SIZES": "true"})
    built = replace(built, sizes=parse_sizes(output, project.root))
    if over := [each.contract for each in built.sizes if each.margin < 0]:
        note = f"Too large to deploy: {join_first_few(over)}. {built.note}".strip()
        return replace(built, status=Status.FAILED, note=note)
    return built


def sized_build_json(build: SizedBuild, budget: int, allowance: Allowance) -> Json:
    sizes = sizes_json(build.sizes[: min(SIZES_SHOWN, allowance.length)])
    return build_json(build, budget, allowance) | clipped(without_empty(sizes=sizes), allowance)


def show_sizes(result: Json) -> StyledLines:
    for each in result.get("sizes", ()):
        sizes = "{runtime} bytes ({runtimeMargin} left), init {init} ({initMargin} left)"
        yield Style.PLAIN, f"{each['contract']}: {sizes.format(**each)}"


SIZES = Argument("sizes", bool, "Add the largest contracts and their margins", False)
MEASURING_BUILD = Tool(
    BUILD.name,
    BUILD.command,
    BUILD.description,
    (*BUILD.arguments, SIZES),
    build_and_measure,
    partial(fit_build, render=sized_build_json),
    partial(show_build, more=show_sizes),
    BUILD.annotations,
)
