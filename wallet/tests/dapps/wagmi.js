import * as wagmi from "@wagmi/core";
import { MESSAGE, RECIPIENT, chain, typedData } from "./shared.js";

const transport = wagmi.custom(window.ethereum);
const config = wagmi.createConfig({
  chains: [chain(31337), chain(31338)],
  transports: { 31337: transport, 31338: transport },
  pollingInterval: 50,
});
// wagmi keeps this itself, from the provider's events.
const state = () => {
  const { address, chainId } = wagmi.getConnection(config);
  return { account: address, chainId };
};

window.dapp = {
  state,
  async connect() {
    const connector = wagmi.getConnectors(config).find(({ id }) => id === "com.test.web3wallet");
    await wagmi.connect(config, { connector });
  },
  switchChain: async (chainId) => void (await wagmi.switchChain(config, { chainId })),
  addChain: (chainId) => window.dapp.switchChain(chainId), // wagmi adds one that the wallet lacks
  accounts: async () => (await ethereum.request({ method: "eth_chainId" }), wagmi.getConnection(config).addresses),
  async balanceAt(url) {
    const own = wagmi.createConfig({ chains: [chain(31337)], transports: { 31337: wagmi.http(url) }, storage: null });
    return String((await wagmi.getBalance(own, { address: state().account })).value);
  },
  async send() {
    const hash = await wagmi.sendTransaction(config, { to: RECIPIENT, value: 1n });
    return (await wagmi.waitForTransactionReceipt(config, { hash })).status === "success";
  },
  async sign() {
    const signature = await wagmi.signMessage(config, { message: MESSAGE });
    return wagmi.verifyMessage(config, { address: state().account, message: MESSAGE, signature });
  },
  async signTyped() {
    const { account, chainId } = state();
    const signature = await wagmi.signTypedData(config, typedData(chainId));
    return wagmi.verifyTypedData(config, { address: account, signature, ...typedData(chainId) });
  },
};
