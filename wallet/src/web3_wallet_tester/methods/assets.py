"""Tokens that a page asks the wallet to show, by EIP-747."""

import re
from typing import Any

from web3_wallet_tester import limits
from web3_wallet_tester.effects import symbol_and_decimals
from web3_wallet_tester.errors import invalid
from web3_wallet_tester.methods.call import Call, method
from web3_wallet_tester.node import Node
from web3_wallet_tester.requests import Category, Request
from web3_wallet_tester.values import Json, address, cut, json_object, quantity
from web3_wallet_tester.wallet import Wallet

LONGEST_SYMBOL, MOST_DECIMALS = 11, 36  # MetaMask's


def node_of(options: Json, wallet: Wallet) -> Node:
    if options.get("chainId") is None:
        return wallet.node
    if not (node := wallet.nodes.get(quantity(options["chainId"], "chainId"))):
        raise invalid("chainId must be one of the wallet's chains.")
    return node


async def erc20_details(options: Json, token: str, node: Node) -> Json:
    """As in MetaMask, the request and the contract must agree, and one of them must say."""
    symbol, decimals = options.get("symbol"), options.get("decimals")
    if decimals is not None and not re.fullmatch("[0-9]{1,3}", str(decimals)):
        raise invalid("decimals must be a whole number, 0 or more.")
    if not isinstance(symbol, str | None):
        raise invalid("symbol must be a string.")
    own_symbol, own_decimals = await symbol_and_decimals(node, token)
    if own_symbol and symbol is not None and symbol.upper() != own_symbol.upper():
        raise invalid(f"The contract's symbol is {cut(own_symbol, 32)}, not {cut(symbol, 32)}.")
    if own_decimals is not None and decimals is not None and int(decimals) != own_decimals:
        raise invalid(f"The contract has {own_decimals} decimals, not {decimals}.")
    symbol, decimals = own_symbol or symbol, own_decimals if decimals is None else decimals
    if not symbol or decimals is None:
        raise invalid("Give symbol and decimals, since the contract doesn't tell both.")
    if len(symbol) > LONGEST_SYMBOL:
        raise invalid(f"symbol may have up to {LONGEST_SYMBOL} characters.")
    if int(decimals) > MOST_DECIMALS:
        raise invalid(f"decimals may be up to {MOST_DECIMALS}.")
    return {"symbol": symbol, "decimals": int(decimals)}


@method("wallet_watchAsset")
async def watch_asset(call: Call) -> Any:
    fields, assets = json_object(call[0], "The asset"), call.wallet.assets
    options = json_object(fields.get("options"), "options")
    if fields.get("type") not in ("ERC20", "ERC721", "ERC1155"):
        raise invalid("type must be ERC20, ERC721 or ERC1155.")
    token, node = address(options.get("address"), "address"), node_of(options, call.wallet)
    if options["address"] not in (token, token.lower()):  # lower case has no checksum
        raise invalid("The checksum of address is wrong. Is it mistyped?")
    if await node.call("eth_getCode", token, "latest") == "0x":
        raise invalid(f"Chain {node.chain_id} has no contract at {token}. Deploy the token first.")
    asset: Json = {"type": fields["type"], "address": token}
    asset |= {name: str(options[name])[:80] for name in ("symbol", "tokenId") if name in options}
    if fields["type"] == "ERC20":
        asset |= await erc20_details(options, token, node)

    def watch(_: Request) -> bool:
        if len(assets) < limits.REMEMBERED:
            assets[str(asset)] = asset
        return True

    summary = f"Show the {asset['type']} token at {token}"
    return await call.once_approved(Category.OTHER, summary, watch)
