"""Transactions and batches."""

from typing import Any

from web3_wallet_tester import atomic
from web3_wallet_tester.batches import Batch
from web3_wallet_tester.methods.call import Call, method
from web3_wallet_tester.replacement import replaced_by
from web3_wallet_tester.requests import Category, Request
from web3_wallet_tester.simulation import simulate
from web3_wallet_tester.transactions import Transaction
from web3_wallet_tester.values import (
    Json,
    hex_quantity,
    json_list,
    json_object,
    units,
)


@method("eth_sendTransaction", "eth_signTransaction")
async def send_transaction(call: Call) -> Any:
    wallet, fields = call.wallet, json_object(call[0], "The transaction")
    signer, sender = call.signer(fields.get("from")), wallet.world.senders[wallet.node]
    transaction = Transaction.parse(fields, signer.address, wallet.node.chain_id)

    async def send(approved: Request) -> str:
        wallet.faults.check_funds()
        [ready] = approved.calls
        if "gas" not in ready.given and await replaced_by(ready, approved.node):
            # The node would estimate it on top of the transaction that it replaces.
            [outcome] = await simulate(approved.node, wallet.artifacts, [ready])
            ready = ready if outcome.failure else ready.with_gas(outcome.gas * 3 // 2 + 50_000)
        if call.method == "eth_signTransaction":
            return (await sender.sign(signer, ready))[0]
        hash_ = await sender.send(signer, ready)
        wallet.world.sightings.note_sent(hash_)
        return hash_

    summary = f"Send {units(transaction.value)} ETH to {transaction.to or 'a new contract'}"
    summary = f"Call {transaction.to}" if transaction.to and transaction.data else summary
    return await call.once_approved(
        Category.TRANSACTION, summary, send, signer, calls=[transaction]
    )


@method("wallet_sendCalls")
async def send_calls(call: Call) -> Any:
    wallet, fields = call.wallet, json_object(call[0], "The batch")
    signer = call.signer(fields.get("from"))
    batch = Batch.parse(fields, call.origin, signer.address, wallet.node)
    wallet.batches.require_new(batch)
    await batch.require_support(signer.address)

    async def send(approved: Request) -> Json:
        batch.calls = approved.calls
        wallet.faults.check_funds()
        wallet.batches.require_new(batch)  # its twin may have been approved meanwhile
        await batch.send(signer, wallet.world.senders[batch.node], wallet.artifacts)
        wallet.batches.add(batch)
        return {"id": batch.id}

    summary = f"Send a batch of {len(batch.calls)}"
    return await call.once_approved(
        Category.TRANSACTION,
        summary,
        send,
        signer,
        calls=batch.calls,
        in_one_transaction=batch.needs_delegation,
    )


@method("wallet_getCallsStatus", "wallet_showCallsStatus")
async def calls_status(call: Call) -> Json | None:
    batch = call.wallet.batches.find(call.origin, call[0])
    return await batch.status() if call.method == "wallet_getCallsStatus" else None


@method("wallet_getCapabilities")
async def capabilities(call: Call) -> Json:
    account = call.signer(call[0]).address
    nodes = call.wallet.nodes
    asked = (
        nodes.keys()
        if call[1] is None
        else {hex_quantity(each, "A chain id") for each in json_list(call[1], "The chain ids")}
    )
    found = {}
    for id_ in sorted(nodes.keys() & asked - call.wallet.not_added):
        status = "unsupported" if await atomic.why_unsupported(nodes[id_], account) else "supported"
        found[hex(id_)] = {"atomic": {"status": status}}
    return found
