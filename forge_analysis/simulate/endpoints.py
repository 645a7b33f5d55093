"""Refuses a script that names an endpoint of its own: `vm.rpc` would send to it, even in a dry run.

Aliases and variables lead to our Anvil. So does forge's proxy setting, but forge uses no proxy for
a local address, a WebSocket or a socket file. A script that may compute its endpoint may therefore
hold none of those anywhere.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from forge_analysis.simulate.request import Request
from forge_analysis.solidity.outline import Outline, Statement, outline_of
from forge_analysis.solidity.tokens import Token
from forge_test_mcp import FRAMEWORK, Code, SourceTree, ToolError

DIALS = re.compile(r"\b(create(Select)?Fork|rpc(Json)?)\s*\(")
ENDPOINT = re.compile(r"(?i)^\W*(https?|wss?|file):|\blocalhost:|\b\d+(\.\d+){3}:\d|\.ipc\b")
BEYOND_A_PROXY = re.compile(r"(?i)^\W*(wss?|file):|localhost|\b127\.|\b0\.0\.0\.0|\[::1?\]|\.ipc\b")


def is_text(token: Token) -> bool:
    return token.text[0] in "\"'"


def endpoint_arguments(statement: Statement) -> Iterator[Sequence[Token]]:
    """`vm.rpc` with two arguments uses the chain that is selected."""
    for call in statement.calls:
        is_a_fork = call.name in ("createFork", "createSelectFork") and call.arguments
        if is_a_fork or (call.name in ("rpc", "rpcJson") and len(call.arguments) == 3):
            yield call.arguments[0]


def refusal(place: str, outcome: str = "The script didn't run.") -> ToolError:
    message = f"{place} names an endpoint of its own. {outcome}"
    return ToolError(Code.SCRIPT_REFUSED, message)


def check_endpoints(request: Request, tree: SourceTree) -> None:
    files = sorted(tree.reach(request.file) & tree.files.keys())
    sources = [tree.files[file] for file in files if not FRAMEWORK.search(file)]
    if not any(DIALS.search(each.code) for each in sources):
        return
    outlines = [outline_of(each.file, each.text) for each in sources]
    statements: list[tuple[Outline, Statement]] = [
        (outline, statement)
        for outline in outlines
        for member in outline.members
        for statement in outline.statements(member)
    ]
    arguments = [each for _, statement in statements for each in endpoint_arguments(statement)]
    used = {token for argument in arguments for token in argument}
    names = {token.text for token in used if token.is_name}
    is_computed = any(len(each) > 1 or not is_text(each[0]) for each in arguments)
    for outline, statement in statements:
        for token in filter(is_text, statement.tokens):
            is_dialled = statement.assigns in names or any(
                token in each for each in endpoint_arguments(statement)
            )
            if (is_dialled and ENDPOINT.search(token.text)) or (
                is_computed and BEYOND_A_PROXY.search(token.text)
            ):
                raise refusal(f"{outline.file}:{outline.line_of(token.start)}")
    if is_computed and any(map(ENDPOINT.search, request.args)):
        raise refusal("args")
