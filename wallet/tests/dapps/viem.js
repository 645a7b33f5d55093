import { createWalletClient, custom, publicActions, verifyMessage, verifyTypedData } from "viem";
import { MESSAGE, RECIPIENT, chain, typedData } from "./shared.js";

const client = createWalletClient({ transport: custom(window.ethereum), pollingInterval: 50 }).extend(publicActions);
const state = async () => ({ account: (await client.getAddresses())[0], chainId: await client.getChainId() });

window.dapp = {
  state,
  connect: () => client.requestAddresses(),
  switchChain: (id) => client.switchChain({ id }),
  async send(gas) {
    const { account, chainId } = await state();
    const hash = await client.sendTransaction({ account, chain: chain(chainId), to: RECIPIENT, value: 1n, gas });
    return (await client.waitForTransactionReceipt({ hash })).status === "success";
  },
  async sign(message = MESSAGE) {
    const { account } = await state();
    const signature = await client.signMessage({ account, message });
    return verifyMessage({ address: account, message, signature });
  },
  async signTyped() {
    const { account, chainId } = await state();
    const signature = await client.signTypedData({ account, ...typedData(chainId) });
    return verifyTypedData({ address: account, signature, ...typedData(chainId) });
  },
  async sendAndSeeReplacement() {
    const { account, chainId } = await state();
    const hash = await client.sendTransaction({ account, chain: chain(chainId), to: RECIPIENT, value: 1n });
    let reason;
    await client.waitForTransactionReceipt({ hash, onReplaced: (replacement) => ({ reason } = replacement) });
    return reason;
  },
  watchAsset: (options) => client.watchAsset({ type: "ERC20", options }),
  async batchOrOneByOne() {
    const { account, chainId } = await state();
    const calls = [1n, 2n].map((value) => ({ to: RECIPIENT, value }));
    await client.sendCalls({ account, chain: chain(chainId), calls, experimental_fallback: true });
  },
  async atomicBatch() {
    const { account, chainId } = await state();
    const calls = [1n, 2n].map((value) => ({ to: RECIPIENT, value }));
    const { id } = await client.sendCalls({ account, chain: chain(chainId), calls, forceAtomic: true });
    const { status, atomic, receipts } = await client.waitForCallsStatus({ id });
    return { status, atomic, receipts: receipts.length };
  },
};
