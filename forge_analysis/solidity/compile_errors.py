"""Finds the files behind compile errors for which solc or forge names none, or too few."""

from __future__ import annotations

import re
from dataclasses import replace

from forge_analysis.solidity.outline import Member, Outline
from forge_test_mcp import Code, Diagnostic, Project, ToolError, build_folders, grouped

FILES_TRIED = 3
UNSUITED_FILE = re.compile(r"invalid solc version in (.+?): ")
VERSION = re.compile(r"\bpragma\s+solidity\s+([^;]*);")


def with_deepest_file(error: Diagnostic, project: Project) -> Diagnostic:
    """solc often names no file for "stack too deep". Compile the likeliest ones by themselves."""
    if error.file or not re.search(r"(?i)too deep", error.message):
        return error
    own = (
        file for file in project.tree.own if file.endswith(".sol") and file in project.tree.files
    )
    outlines = [Outline(file, project.tree.files[file].text) for file in own]
    structs = {
        member.tokens[1].text: [token.text for token in member.tokens].count(";")
        for outline in outlines
        for member in outline.members
        if member.tokens[0].text == "struct"
    }
    members = [
        (stack_slots(o, member, structs), o, member) for o in outlines for member in o.members
    ]
    members.sort(key=lambda each: -each[0])
    for (_, outline, member), *_ in grouped(members, lambda each: each[1])[:FILES_TRIED]:
        apart = build_folders(project.scratch / "stack")
        alone = project.forge("build", "--json", "--", outline.file, variables=apart)
        if re.search(r"(?i)too deep", alone.stdout):
            line = outline.line_of(member.span.start)
            name = f"`{member}`" if member.is_function else f"the getter of `{member}`"
            found = f"This file fails by itself, and {name} has the most variables in it."
            return replace(
                error,
                file=outline.file,
                line=line,
                message=f"{error.message} {found}",
                source=outline.lines[line - 1].strip(),
            )
    return error


def stack_slots(outline: Outline, member: Member, structs: dict[str, int]) -> int:
    """The getter of a public struct returns each of its members."""
    if not member.is_function:
        sizes = (structs.get(word, 0) for word in member.mentions)
        return max(sizes) if "public" in member.mentions else 0
    variables = sum(len(statement.declares) for statement in outline.statements(member))
    return len(member.parameters) + len(member.returned_names) + variables


def with_importers(message: str, project: Project) -> str:
    """forge names a file whose pragma no compiler suits, but not what imports it."""
    tree, lines = project.tree, list(dict.fromkeys(message.split("\n")))
    for file in dict.fromkeys(UNSUITED_FILE.findall(message)):
        for importer in sorted(each for each, places in tree.imports.items() if file in places):
            version = VERSION.search(tree.files[importer].code)
            needs = f", and one compiler must also suit its own {version[1]}" if version else ""
            lines.append(f"{importer} imports {file}{needs}.")
    return "\n".join(lines)


def with_files(error: ToolError, project: Project) -> ToolError:
    problem = error.problem
    if problem.code is Code.SOLC_MISSING:
        error.problem = replace(problem, message=with_importers(problem.message, project))
    elif problem.code is Code.COMPILE_FAILED:
        placed = [with_deepest_file(each, project) for each in problem.compiler_errors]
        error.problem = replace(problem, compiler_errors=placed)
    return error
