"""A programmable Ethereum wallet for testing dApps.

    page ── bridge or binding ──▶ page ──▶ methods ──▶ approvals ──▶ transactions ──▶ node
    agent or test ── mcp_server, web or testing ──▶ control ──┘

Each of the `users` has a `wallet`, and they share a `world`.
A page reaches only `methods`, and nothing there approves a request or changes a policy.
"""

__version__ = "0.1.0"
