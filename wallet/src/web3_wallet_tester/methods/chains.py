"""Chains: which one is selected, switching and adding."""

from urllib.parse import urlsplit

from web3_wallet_tester.errors import Code, WalletError, invalid
from web3_wallet_tester.methods.call import Call, method
from web3_wallet_tester.node import Node
from web3_wallet_tester.requests import Category, Request
from web3_wallet_tester.values import (
    Json,
    hex_chain_id,
    json_list,
    json_object,
)


@method("eth_chainId", "net_version")
async def chain_id(call: Call) -> str:
    return (hex if call.method == "eth_chainId" else str)(call.wallet.chain_id)


@method("wallet_switchEthereumChain")
async def switch_chain(call: Call) -> None:
    node = call.wallet.node_for(hex_chain_id(json_object(call[0], "The chain").get("chainId")))
    if node.chain_id in call.wallet.not_added:
        message = f"Unrecognized chain ID {node.chain_id:#x}. Add it with wallet_addEthereumChain."
        raise WalletError(Code.UNKNOWN_CHAIN, message)
    await ask_to_switch(call, node, f"Switch to chain {node.chain_id}")


@method("wallet_addEthereumChain")
async def add_chain(call: Call) -> None:
    """The wallet must have a node for the chain: a page's rpcUrls are checked, but not dialled."""
    fields = json_object(call[0], "The chain")
    wanted = hex_chain_id(fields.get("chainId"))
    check_chain_details(fields)
    node = call.wallet.node_for(wanted)
    verb = "Add and switch" if wanted in call.wallet.not_added else "Switch"
    await ask_to_switch(call, node, f"{verb} to chain {wanted}")


async def ask_to_switch(call: Call, node: Node, summary: str) -> None:
    def act(approved: Request) -> None:
        call.wallet.not_added.discard(node.chain_id)
        if approved.switches:
            call.wallet.switch_chain(node)

    if node.chain_id != call.wallet.chain_id:
        await call.once_approved(Category.CHAIN, summary, act)


def check_chain_details(fields: Json) -> None:
    """By EIP-3085. Like MetaMask, it allows http: for this machine."""
    if not fields.get("rpcUrls"):
        raise invalid("rpcUrls must list at least one URL.")
    for name in ("rpcUrls", "blockExplorerUrls", "iconUrls"):
        if fields.get(name) is not None and not all(map(is_url, json_list(fields[name], name))):
            raise invalid(f"Each of {name} must be an https: URL, or http: on localhost.")
    if not isinstance(fields.get("chainName"), str | None):
        raise invalid("chainName must be a string.")
    if fields.get("nativeCurrency") is not None:
        currency = json_object(fields["nativeCurrency"], "nativeCurrency")
        if not all(isinstance(currency.get(name), str) for name in ("name", "symbol")):
            raise invalid("nativeCurrency needs a name and a symbol, as strings.")
        if type(currency.get("decimals")) is not int or currency["decimals"] < 0:
            raise invalid("nativeCurrency.decimals must be a whole number, 0 or more.")


def is_url(value: object) -> bool:
    try:
        place = urlsplit(value if isinstance(value, str) else "")
    except ValueError:
        return False
    is_local = place.hostname in ("localhost", "127.0.0.1", "::1")
    schemes = ("https", "wss", "http", "ws") if is_local else ("https", "wss")
    return bool(place.hostname) and place.scheme in schemes
