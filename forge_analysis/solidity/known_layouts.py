"""Keeps the layouts between calls, so that solc is asked again only when declarations change."""

from __future__ import annotations

import json
import threading
from collections.abc import Iterable
from contextlib import suppress
from functools import cache

from forge_analysis.solidity.layouts import Layout, namespaces_in, storage_layouts
from forge_analysis.solidity.outline import outline_of
from forge_analysis.user_cache import digest_of
from forge_test_mcp import (
    MALFORMED,
    Code,
    Project,
    SourceTree,
    ToolError,
    read_json,
    save_state,
    state_file,
)

NO_PART_OF_A_LAYOUT = ("event", "error", "using")


class KnownLayouts:
    """Each request to solc is slow, so `prepare` the files that may be needed all at once."""

    def __init__(self, project: Project, tree: SourceTree) -> None:
        self.project, self.tree = project, tree
        self.by_file: dict[str, dict[str, Layout]] = {}
        self.declarations = cache(self.digest_of_declarations)
        self.lock = threading.Lock()

    def of(self, file: str, contract: str) -> Layout | None:
        self.prepare([file])
        return self.by_file.get(file, {}).get(contract)

    def prepare(self, files: Iterable[str]) -> None:
        with self.lock:
            solidity = (each for each in files if each.endswith(".sol") and each in self.tree.files)
            if unknown := sorted(f for f in solidity if f not in self.by_file and not self.load(f)):
                self.ask_solc(unknown)

    def ask_solc(self, files: list[str]) -> None:
        """If it fails, these files' slots go by their numbers."""
        self.by_file |= {file: {} for file in files}
        try:
            layouts = storage_layouts(self.project, self.tree, files)
        except ToolError as error:
            if error.problem.code is Code.SOLC_MISSING and len(files) > 1:  # their pragmas differ
                for file in files:
                    del self.by_file[file]
            return
        self.by_file |= layouts
        for file in files:
            state = {"key": self.key_of(file, layouts[file]), "layouts": layouts[file]}
            save_state(self.project, f"layouts/{digest_of(file)}", state)

    def load(self, file: str) -> bool:
        state = read_json(state_file(self.project, f"layouts/{digest_of(file)}"))
        with suppress(*MALFORMED):
            if state["key"] == self.key_of(file, state["layouts"]):
                self.by_file[file] = {
                    name: Layout(*parts) for name, parts in state["layouts"].items()
                }
        return file in self.by_file

    def key_of(self, file: str, layouts: object) -> str:
        """It covers the layouts too, so that damaged ones are never used."""
        imported = sorted(self.tree.reach(file) & self.tree.files.keys())
        return digest_of(
            [(each, self.declarations(each)) for each in imported], json.dumps(layouts)
        )

    def digest_of_declarations(self, file: str) -> str:
        """A dependency is seldom edited, so its whole text counts: that is quicker."""
        text = self.tree.files[file].text
        if file not in self.tree.own:
            return digest_of(text)
        outline = outline_of(file, text)
        left_out = {
            token.start
            for member in outline.members
            if member.tokens[0].text in NO_PART_OF_A_LAYOUT or member.is_function
            for token in member.tokens
        }
        words = [token.text for token in outline.tokens if token.start not in left_out]
        return digest_of(words, list(namespaces_in(file, text)))
