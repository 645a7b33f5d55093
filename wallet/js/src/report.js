// What a failed test's report says about the wallet.

/** @import { TestInfo } from "@playwright/test" */
/** @import { Tools } from "../tools.js" */
/** @import { WalletProcess } from "./process.js" */
/** @typedef {Awaited<ReturnType<Tools["getHistory"]>>} History */

const MOST_REQUESTS = 1000;

/**
 * @param {TestInfo} testInfo
 * @param {WalletProcess} wallet
 */
async function attachHistory(testInfo, wallet) {
  /** @type {History} */
  let history;
  try {
    history = await wallet.call("getHistory", { limit: MOST_REQUESTS });
  } catch (error) {
    return testInfo.attach("wallet history", { body: String(error) });
  }
  const lines = history.map(describe).join("\n") || "No page asked for anything that needs approval.";
  await testInfo.attach("wallet history", { body: `${lines}\n${wallet.log}`.trim() });
  const body = JSON.stringify(history, null, 2);
  await testInfo.attach("wallet history.json", { body, contentType: "application/json" });
}

/** @param {History[number]} request */
function describe({ user, outcome, summary, risk, error, replacedBy }) {
  const flags = risk.map(({ flag }) => ` [${flag}]`).join("");
  const who = user ? `user ${user}, ` : "";
  const line = `${who}${outcome}: ${summary}${flags}`;
  if (error) return `${line} (${error.code}: ${error.message})`;
  return replacedBy ? `${line} (replaced by ${replacedBy})` : line;
}

exports.attachHistory = attachHistory;
