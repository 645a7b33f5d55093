// Each dApp offers the same actions, through its own library, as `window.dapp`.
export const RECIPIENT = "0x1111111111111111111111111111111111111111";
export const MESSAGE = "héllo";
export const typedData = (chainId) => ({
  domain: { name: "Mail", version: "1", chainId },
  primaryType: "Mail",
  types: {
    Mail: [{ name: "to", type: "Person[]" }, { name: "stamp", type: "uint256" }],
    Person: [{ name: "name", type: "string" }, { name: "wallet", type: "address" }],
  },
  message: { to: [{ name: "A", wallet: RECIPIENT }], stamp: 2n ** 200n },
});
// Never dialled: all goes through the wallet.
export const chain = (id) => ({
  id,
  name: `Local ${id}`,
  nativeCurrency: { name: "Ether", symbol: "ETH", decimals: 18 },
  rpcUrls: { default: { http: ["https://node.invalid"] } },
});
