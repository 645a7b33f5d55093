"""Which contract a test deployed, and that contract's storage layout."""

from __future__ import annotations

from functools import cache

from forge_analysis.mutate.workers import Worker
from forge_analysis.replay.artifacts import Artifacts, Program
from forge_analysis.solidity.known_layouts import KnownLayouts
from forge_analysis.solidity.layouts import Layout
from forge_test_mcp import SourceTree, holds_tests


def files_that_use(edited_files: set[str], tree: SourceTree) -> list[str]:
    """Without the tests. These are the likely ones to need a layout."""
    sources = (file for file in tree.own if not holds_tests(file, tree.root, tree.config))
    return [file for file in sources if not edited_files.isdisjoint(tree.reach(file))]


class BuiltContracts:
    """Those in one worker's copy, until it compiles again."""

    def __init__(self, worker: Worker, layouts: KnownLayouts) -> None:
        workspace, self.layouts = worker.workspace, layouts
        self.artifacts = Artifacts(workspace.project.tree, since=float("inf"))
        self.users_name = workspace.users_name
        self.files_of = cache(lambda program: set(program.source_files))

    def layout_of(self, program: Program) -> Layout | None:
        file, name = self.artifacts.contracts[program.path]
        return self.layouts.of(self.users_name(file), name)
