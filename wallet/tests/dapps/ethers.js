import { BrowserProvider, JsonRpcProvider, toQuantity, verifyMessage, verifyTypedData } from "ethers";
import { MESSAGE, RECIPIENT, typedData } from "./shared.js";

const provider = () => new BrowserProvider(window.ethereum, undefined, { pollingInterval: 50, cacheTimeout: -1 });
const chainId = async () => Number((await provider().getNetwork()).chainId);

window.dapp = {
  state: async () => ({ account: (await provider().listAccounts())[0]?.address, chainId: await chainId() }),
  connect: async () => (await provider().getSigner()).address,
  switchChain: (id) => provider().send("wallet_switchEthereumChain", [{ chainId: toQuantity(id) }]),
  async send(gasLimit) {
    const signer = await provider().getSigner();
    return (await (await signer.sendTransaction({ to: RECIPIENT, value: 1n, gasLimit })).wait()).status === 1;
  },
  async sign(message = MESSAGE) {
    const signer = await provider().getSigner();
    return verifyMessage(message, await signer.signMessage(message)) === signer.address;
  },
  addChain: (id) => provider().send("wallet_addEthereumChain", [{ chainId: toQuantity(id), rpcUrls: ["https://node.invalid"] }]),
  accounts: async () => (await provider().listAccounts()).map(({ address }) => address),
  balanceAt: async (url) => String(await new JsonRpcProvider(url).getBalance(await provider().getSigner())),
  watchAsset: (options) => provider().send("wallet_watchAsset", { type: "ERC20", options }),
  async sendAndSeeReplacement() {
    const sent = await (await provider().getSigner()).sendTransaction({ to: RECIPIENT, value: 1n });
    return sent.wait().catch(({ reason }) => reason);
  },
  // ethers has no batches of its own.
  async batchOrOneByOne() {
    const calls = ["0x1", "0x2"].map((value) => ({ to: RECIPIENT, value }));
    try {
      await provider().send("wallet_sendCalls", [{ version: "2.0.0", chainId: "0x7a69", atomicRequired: false, calls }]);
    } catch (error) {
      if (error.code !== "UNSUPPORTED_OPERATION") throw error;
      for (const call of calls) await (await provider().getSigner()).sendTransaction(call);
    }
  },
  async signTyped() {
    const signer = await provider().getSigner();
    const { domain, types, message } = typedData(await chainId());
    return verifyTypedData(domain, types, message, await signer.signTypedData(domain, types, message)) === signer.address;
  },
};
