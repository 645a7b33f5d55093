// Open it as /?bank=ADDRESS.
import { ETHER, element, read, request, start, transact, word } from "./common.js";

const bank = new URLSearchParams(location.search).get("bank");
const SELECTORS = { deposit: "0xd0e30db0", withdraw: "0x3ccfd60b", balanceOf: "0x70a08231" };

async function refresh() {
  const [account] = await request("eth_accounts");
  element("#deposit").disabled = element("#withdraw").disabled = !account;
  if (account) element("#saved").textContent = (await read(bank, SELECTORS.balanceOf + word(account))) / ETHER;
}

start(refresh, {
  "#deposit": [() => transact(bank, SELECTORS.deposit, ETHER), "Deposited."],
  "#withdraw": [() => transact(bank, SELECTORS.withdraw, 0n), "Withdrawn."],
});
