// For a seller and a buyer. Open it as /stall.html?stall=ADDRESS.
import { ETHER, element, read, request, start, transact, word } from "./common.js";

const stall = new URLSearchParams(location.search).get("stall");
const SELECTORS = { offer: "0x761610fc", buy: "0xa6f2ae3a", price: "0xa035b1fe" };
let price = 0n;

async function refresh() {
  const [account] = await request("eth_accounts");
  if (account) price = await read(stall, SELECTORS.price);
  element("#price").textContent = price ? `A lamp, for ${price / ETHER} ETH.` : "Nothing is for sale.";
  element("#offer").disabled = !account || price > 0n;
  element("#buy").disabled = !account || price === 0n;
}

start(refresh, {
  "#offer": [() => transact(stall, SELECTORS.offer + word(2n * ETHER), 0n), "Offered."],
  "#buy": [() => transact(stall, SELECTORS.buy, price), "Bought."],
});
setInterval(() => refresh().catch(() => {}), 250); // the other person may have acted
