"""Every method that a page can call. A page reaches nothing else."""

import re
from typing import Any

from web3_wallet_tester.errors import Code, WalletError

# Importing these fills METHODS.
from web3_wallet_tester.methods import accounts, assets, chains, sending, signing  # noqa: F401
from web3_wallet_tester.methods.call import METHODS, Call

__all__ = ["Call", "answer", "is_known", "is_read"]

# What goes straight to the node. Anvil has many more, which cheat, or sign with its own keys.
FOR_THE_NODE = re.compile(
    r"eth_(get[A-Z]\w+|call|estimateGas|createAccessList|simulateV1|blockNumber|gasPrice|feeHistory"
    r"|maxPriorityFeePerGas|blobBaseFee|syncing|new\w*Filter|uninstallFilter|sendRawTransaction)"
    r"|net_listening|web3_clientVersion|web3_sha3"
)
EIP_5792 = {
    "wallet_getCallsStatus",
    "wallet_getCapabilities",
    "wallet_sendCalls",
    "wallet_showCallsStatus",
}
OWN_READS = {
    "eth_accounts",
    "eth_chainId",
    "eth_coinbase",
    "eth_subscribe",
    "eth_unsubscribe",
    "net_version",
    "personal_ecRecover",
    "wallet_getCallsStatus",
    "wallet_getCapabilities",
    "wallet_getPermissions",
    "wallet_showCallsStatus",
}


def is_known(name: str) -> bool:
    return name in (*METHODS, "eth_subscribe", "eth_unsubscribe") or bool(
        FOR_THE_NODE.fullmatch(name)
    )


def is_read(name: str) -> bool:
    """It changes nothing and signs nothing, so the history leaves it out."""
    if name in METHODS or not FOR_THE_NODE.fullmatch(name):
        return name in OWN_READS
    return name != "eth_sendRawTransaction"


def is_missing(call: Call) -> bool:
    """These get -32601, as from MetaMask. With 4200, viem's fallbacks don't work.

    After an error of eth_sendTransaction, viem tries wallet_sendTransaction. It reports the first
    error only if that method doesn't exist.
    """
    is_turned_off = call.wallet.faults.no_eip_5792 and call.method in EIP_5792
    return is_turned_off or call.method == "wallet_sendTransaction"


async def answer(call: Call) -> Any:
    if is_missing(call):
        raise WalletError(Code.METHOD_NOT_FOUND, f"The method {call.method} does not exist.")
    if call.method in METHODS:
        return await METHODS[call.method](call)
    if not FOR_THE_NODE.fullmatch(call.method):
        raise WalletError(Code.UNSUPPORTED, f"The wallet doesn't support {call.method[:80]}.")
    wallet = call.wallet
    wallet.faults.check_chain()
    if call.method == "eth_estimateGas":
        wallet.faults.check_funds()
    if call.method == "eth_getBalance" and wallet.faults.no_funds:  # even if some has come since
        own = [each.address.lower() for each in wallet.signers]
        if str(call[0]).lower() in own:
            return "0x0"
    return await wallet.world.sightings.read_for_a_page(wallet.node, call.method, call.params)
