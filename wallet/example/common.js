// What both pages need. They are ordinary dApps, and know nothing of the test wallet.
export const ETHER = 10n ** 18n;

export const element = (query) => document.querySelector(query);
export const request = (method, ...params) => window.ethereum.request({ method, params });
export const word = (value) => BigInt(value).toString(16).padStart(64, "0");
export const read = async (to, data) => BigInt(await request("eth_call", { to, data }, "latest"));
const say = (text) => (element("[role=status]").textContent = text);

export async function transact(to, data, wei) {
  const [from] = await request("eth_accounts");
  const hash = await request("eth_sendTransaction", { from, to, data, value: `0x${wei.toString(16)}` });
  say("Waiting for a block…");
  let receipt;
  while (!(receipt = await request("eth_getTransactionReceipt", hash))) {
    await new Promise((resolve) => setTimeout(resolve, 100));
  }
  if (receipt.status !== "0x1") throw new Error("the transaction reverted");
}

/** Each button has an action, and what to say when that is done. */
export function start(refresh, buttons) {
  const connect = [() => request("eth_requestAccounts"), "Connected."];
  for (const [button, [action, done]] of Object.entries({ "#connect": connect, ...buttons })) {
    element(button).onclick = async () => {
      say("Confirm in your wallet.");
      try {
        await action();
        await refresh();
        say(done);
      } catch (error) {
        say(error.code === 4001 ? "You declined." : `That failed: ${error.message}`);
      }
    };
  }
  window.ethereum?.on("accountsChanged", refresh);
}
