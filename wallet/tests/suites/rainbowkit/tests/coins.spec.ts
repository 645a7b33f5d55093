import { readFileSync } from "node:fs";
import { expect, test as base } from "web3-wallet-tester";

const ACCOUNT = "0xf39Fd6e51aad88F6F4ce6aB8827279cffFb92266";

const test = base.extend({
  contracts: async ({ chains }, use) => {
    const { bytecode } = JSON.parse(readFileSync("out/Coin.sol/Coin.json", "utf8"));
    const receipt = await chains[0].rpc("eth_sendTransactionSync", { from: ACCOUNT, data: bytecode.object });
    await use({ coin: receipt.contractAddress });
  },
});

test.beforeEach(async ({ page, wallet }) => {
  await page.goto("/");
  await page.getByRole("button", { name: "Connect Wallet" }).click();
  await page.getByRole("button", { name: "Web3 Test Wallet" }).click();
  await wallet.connectDapp();
  await expect(page.getByTestId("balance")).toHaveText("100");
  await expect(page.getByTestId("allowance")).toHaveText("0");
});

test("connects and signs in", async ({ page, wallet }) => {
  await expect(page.getByTestId("rk-account-button")).toContainText("0xf3…2266");
  await page.getByRole("button", { name: "Sign in" }).click();
  expect(await wallet.approveNext()).toMatchObject({ method: "personal_sign", risk: [] });
  await expect(page.getByRole("status")).toHaveText(`Signed in as ${ACCOUNT}.`);
});

test("approves with a lower cap, and transfers", async ({ page, wallet, contracts }) => {
  await page.getByRole("button", { name: "Approve" }).click();
  expect((await wallet.waitForRequest()).risk).toMatchObject([{ flag: "UNLIMITED_APPROVAL" }]);
  await wallet.approveNext({ spendingCap: "40" });
  await expect(page.getByTestId("allowance")).toHaveText("40");

  await page.getByRole("button", { name: "Transfer" }).click();
  const { receipt } = await wallet.approveNext();
  expect(receipt?.to?.toLowerCase()).toBe(contracts.coin);
  expect(receipt?.events).toMatchObject([{ name: "Transfer", args: { from: ACCOUNT, value: "10" } }]);
  await expect(page.getByTestId("balance")).toHaveText("90");
});

test("signs a permit that the token accepts", async ({ page, wallet }) => {
  await page.getByRole("button", { name: "Permit" }).click();
  expect((await wallet.approveNext()).risk).toMatchObject([{ flag: "PERMIT" }]);
  await wallet.approveNext();
  await expect(page.getByTestId("allowance")).toHaveText("25");
});

test("rejects", async ({ page, wallet, chains }) => {
  await page.getByRole("button", { name: "Transfer" }).click();
  await wallet.rejectNext();
  await expect(page.getByRole("status")).toHaveText("User rejected the request.");
  expect(await chains[0].rpc("eth_blockNumber")).toBe("0x1");
});

test("adds a chain and switches to it", async ({ page, wallet, chains }) => {
  await chains[1].rpc("anvil_setBalance", ACCOUNT, `0x${(7n * 10n ** 18n).toString(16)}`);
  await page.getByTestId("rk-chain-button").click();
  await page.getByRole("button", { name: "Sidechain" }).click();
  expect((await wallet.approveNext()).method).toBe("wallet_addEthereumChain");
  await expect(page.getByTestId("rk-account-button")).toContainText("7 SIDE");
  expect(await wallet.getChainId()).toBe(31338);

  await page.getByTestId("rk-chain-button").click();
  await page.getByRole("button", { name: "Foundry" }).click();
  expect((await wallet.approveNext()).method).toBe("wallet_switchEthereumChain");
  await expect(page.getByTestId("rk-account-button")).toContainText("ETH");
});

test("speeds up a transaction", async ({ page, wallet }) => {
  await wallet.injectFault({ fault: "pending" });
  await page.getByRole("button", { name: "Transfer" }).click();
  await wallet.approveNext();
  await wallet.speedUpTransaction();
  await wallet.clearFaults();
  await expect(page.getByRole("status")).toHaveText("transfer: success, repriced");
  await expect(page.getByTestId("balance")).toHaveText("90");
});

test("has no funds", async ({ page, wallet }) => {
  await wallet.injectFault({ fault: "noFunds" });
  await page.reload();
  await expect(page.getByTestId("rk-account-button")).toContainText(/^0 ETH/);
  await wallet.setAutoApprove({ enabled: true });
  await page.getByRole("button", { name: "Transfer" }).click();
  await expect(page.getByRole("status")).toContainText("exceeds the balance");
});

test("reloads while locked", async ({ page, wallet }) => {
  await page.reload();
  await expect(page.getByText("The wallet is connected.")).toBeVisible();

  await wallet.lock();
  await page.reload();
  await page.getByRole("button", { name: "Connect Wallet" }).click();
  await page.getByRole("button", { name: "Web3 Test Wallet" }).click();
  expect((await wallet.waitForRequest()).method).toBe("wallet_requestPermissions");
  await expect(page.getByTestId("rk-account-button")).toBeHidden();

  await wallet.unlock();
  await expect(page.getByTestId("rk-account-button")).toContainText("0xf3…2266");
});
