"""What all users share: the chains, the project's artifacts and the history."""

import asyncio
from collections.abc import Sequence
from itertools import count

from web3_wallet_tester.artifacts import Artifacts
from web3_wallet_tester.history import History
from web3_wallet_tester.node import Node
from web3_wallet_tester.replacement import Sightings
from web3_wallet_tester.settings import Settings
from web3_wallet_tester.snapshots import ResetPoint, Snapshot
from web3_wallet_tester.transactions import Sender


class World:
    def __init__(self, settings: Settings, nodes: Sequence[Node]) -> None:
        self.settings = settings
        self.nodes = {node.chain_id: node for node in nodes}
        self.first_node = self.nodes[settings.chain_ids[0]] if settings.chain_ids else nodes[0]
        self.senders = {node: Sender(node) for node in nodes}
        self.turn = asyncio.Lock()  # one approval at a time acts on the chains, in their order
        self.artifacts = Artifacts(settings.project)
        self.history, self.sightings = History(), Sightings()
        self.paused: dict[Node, tuple[bool, int | None]] = {}  # how each was mining before
        self.snapshots: dict[str, Snapshot] = {}
        self.snapshot_ids = count(1)
        self.reset_points: list[ResetPoint] = []
        self.resets = 0
