"""What an EIP forbids gets -32602, before anyone is asked."""

from wallet_support import FIRST, OTHER, SECOND, batch, typed

CURRENCY = {"name": "Ether", "symbol": "ETH", "decimals": 18}
CHAIN = {"chainId": "0x7a69", "rpcUrls": ["https://node.invalid"], "nativeCurrency": CURRENCY}
BAD_IDS = [{"chainId": each} for each in (31337, "7a69", "0x07a69", "0x0", "0x", None)]
TOKEN = {"address": SECOND, "symbol": "TKN", "decimals": 6}
# For each method: a good parameter, and changes that each spoil it.
CASES = {
    "wallet_switchEthereumChain": ({"chainId": "0x7a69"}, BAD_IDS),
    "wallet_addEthereumChain": (
        CHAIN | {"blockExplorerUrls": None, "iconUrls": ["http://localhost:3000/a.svg"]},
        [
            *BAD_IDS,
            *({"rpcUrls": each} for each in (None, [], "https://a.invalid", ["a.invalid"], [7])),
            *({"rpcUrls": [each]} for each in ("http://a.invalid", "file:///a", "https://[")),
            {"blockExplorerUrls": ["no URL"]},
            {"iconUrls": ["no URL"]},
            {"chainName": 7},
            *({"nativeCurrency": CURRENCY | {"decimals": each}} for each in (-1, "18", 1.5, None)),
            *({"nativeCurrency": CURRENCY | {name: None}} for name in ("name", "symbol")),
        ],
    ),
    "wallet_sendCalls": (
        batch({"to": OTHER, "value": "0x1"}),
        [
            *BAD_IDS,
            *({"version": each} for each in ("9.9", None, 2)),
            *({"atomicRequired": each} for each in (None, "false")),
            *({"id": each} for each in (7, "a" * 8195)),
            *({"calls": [{"to": OTHER, "value": each}]} for each in (1, "1")),
            {"calls": []},
            {"from": "123"},
        ],
    ),
    "wallet_watchAsset": (
        {"type": "ERC20", "options": TOKEN},
        [
            {"options": TOKEN | change}
            for change in (
                {"address": SECOND.replace("C", "c", 1)},
                {"decimals": -1},
                {"decimals": 37},
                {"symbol": "ABCDEFGHIJKL"},
                {"chainId": 1},
            )
        ],
    ),
    "eth_sendTransaction": (
        {"to": OTHER},
        [
            {"to": "123"},
            {"maxFeePerGas": "0x1", "maxPriorityFeePerGas": "0x2"},
            {"accessList": [{"address": OTHER, "storageKeys": ["0x01"]}]},
            {"accessList": [{"address": "123", "storageKeys": []}]},
        ],
    ),
    "wallet_requestPermissions": ({"eth_accounts": {}}, [{"eth_accounts": True}]),
    "wallet_revokePermissions": ({"eth_accounts": {}}, [{"eth_accounts": None}]),
}
# For each type: a good value, and bad ones.
VALUES = {
    "uint256[2]": ([1, 2], [[1, 2, 3], [1], 1]),
    "uint8[1][]": ([[1], [2]], [[[1, 2]], [[256]]]),
    "address": (OTHER, ["123", 123, "0x123", f"{OTHER}1", "9" * 49]),
    "bool": (False, ["false", 2]),
    "string": ("1", [1, {}]),
    "bytes2": ("0x0102", ["0x01", "0x010203", "ab"]),
    "bytes": ("0x", ["text", 1]),
    "uint256": ("0x1", [True, -1, 1.5, "one"]),
}


def test_parameters(wallet, tab):
    wallet.rpc("anvil_setCode", SECOND, "0x00")
    wallet.set_auto_approve(True)
    assert tab.ask("wallet_getCapabilities", FIRST, [31337])["code"] == -32602
    assert tab.ask("wallet_getCallsStatus", 7)["code"] == -32602
    for method, (good, changes) in CASES.items():
        for change in changes:
            assert tab.ask(method, good | change).get("code") == -32602, (method, change)
        assert "result" in tab.ask(method, good), method


def test_typed_data(wallet, tab):
    def sign(kind, value):
        return tab.ask("eth_signTypedData_v4", FIRST, typed({"a": kind}, {"a": value}))

    wallet.set_auto_approve(True)
    for kind, (good, bad) in VALUES.items():
        assert "result" in sign(kind, good), kind
        assert [sign(kind, each).get("code") for each in bad] == [-32602] * len(bad), kind
    assert "uint256" in sign("uint", 1)["message"]
