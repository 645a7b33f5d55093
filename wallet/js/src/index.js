// The fixtures. All that the wallet decides, it decides in its own process.
const path = require("node:path");
const TOOL_NAMES = require("../tools.json");
const { chainAt, routeToChains } = require("./chains.js");
const { WalletError } = require("./errors.js");
const { withDefaults } = require("./options.js");
const { WalletProcess } = require("./process.js");
const { Relay } = require("./relay.js");
const { attachHistory } = require("./report.js");
const { test: base, expect } = require("./runner.js");

/** @import { BrowserContext, Fixtures, PlaywrightTestArgs, PlaywrightWorkerArgs } from "@playwright/test" */
/** @import { Wallet, WalletFixtures, WalletWorkerFixtures } from "../index.js" */
/** @import { Tools } from "../tools.js" */

/**
 * @typedef {object} PrivateFixtures
 * @property {WalletProcess} _walletProcess
 * @property {Relay} _walletRelay
 * @property {void} _walletResetPoint
 */

/**
 * @typedef {object} PrivateTestFixtures
 * @property {BrowserContext[]} _walletContexts
 * @property {(user: number) => Wallet} _walletOf
 */

const FOR_AGENTS = ["newUser", "switchUser"]; // a test has the fixture newUser
const START_TIMEOUT_MS = 120_000; // uvx may have to install the wallet first, or Anvil to fork

/**
 * Each call is a step in the report, and an error points at the test's own line.
 * @param {WalletProcess} wallet
 * @param {AbortSignal} signal
 * @param {number} user
 * @returns {Tools}
 */
function toolsOf(wallet, signal, user) {
  /** @type {any} */
  const tools = {};
  const title = user === 1 ? "wallet" : `user ${user}: wallet`;
  for (const name of TOOL_NAMES.filter((each) => !FOR_AGENTS.includes(each))) {
    tools[name] = async (/** @type {object | undefined} */ args) => {
      const caller = { stack: "" };
      Error.captureStackTrace(caller, tools[name]);
      return base.step(`${title}.${name}`, () =>
        wallet.call(name, args, signal, user).catch((error) => {
          error.stack = caller.stack.replace(/^.*/, () => String(error));
          throw error;
        }),
      );
    };
  }
  return tools;
}

/** @type {Fixtures<WalletFixtures & PrivateTestFixtures, WalletWorkerFixtures & PrivateFixtures, PlaywrightTestArgs, PlaywrightWorkerArgs>} */
const fixtures = {
  walletOptions: [{}, { scope: "worker", option: true }],

  _walletProcess: [
    async ({ walletOptions }, use, { config }) => {
      const wallet = new WalletProcess(withDefaults(walletOptions), path.dirname(config.configFile ?? "."));
      try {
        await wallet.waitUntilReady();
        await use(wallet);
      } finally {
        await wallet.stop();
      }
    },
    { scope: "worker", timeout: START_TIMEOUT_MS, title: "start the wallet" },
  ],

  _walletRelay: [({ _walletProcess }, use) => use(new Relay(_walletProcess)), { scope: "worker", box: true }],

  chains: [
    async ({ _walletProcess }, use) => {
      const [first, ...others] = _walletProcess.addresses.chains.map(chainAt);
      await use([first, ...others]);
    },
    { scope: "worker" },
  ],

  contracts: [({}, use) => use({}), { scope: "worker" }],

  // Automatic, so that it comes before any beforeAll hook, whichever file a worker runs first.
  _walletResetPoint: [
    async ({ _walletProcess, contracts: _deployed }, use) => {
      await _walletProcess.call("setResetPoint");
      await use();
    },
    { scope: "worker", auto: true, title: "set the wallet's reset point" },
  ],

  // Those of newUser. They close after the report, which would else call their requests abandoned.
  _walletContexts: [
    async ({ browser: _open }, use) => {
      /** @type {BrowserContext[]} */
      const contexts = [];
      await use(contexts);
      await Promise.all(contexts.map((each) => each.close()));
    },
    { box: true },
  ],

  // Gives a user's wallet for this test, and ends with the report.
  _walletOf: [
    async ({ _walletProcess, _walletRelay, walletOptions, chains, _walletContexts, context: _open }, use, testInfo) => {
      const testEnd = new AbortController();
      await _walletRelay.flush();
      await _walletProcess.request("/api/dismiss-users", {});
      await use((user) => ({
        ...toolsOf(_walletProcess, testEnd.signal, user),
        async addTo(/** @type {BrowserContext} */ target) {
          await _walletRelay.addTo(target, user);
          await routeToChains(target, chains, withDefaults(walletOptions).chains, _walletProcess);
        },
      }));
      // A call that went on waiting would answer a request of the next test.
      testEnd.abort(new Error("The test ended during a call to the wallet."));
      if (testInfo.status !== testInfo.expectedStatus) await attachHistory(testInfo, _walletProcess);
    },
    { box: true },
  ],

  wallet: [
    async ({ _walletOf, context }, use) => {
      const wallet = _walletOf(1);
      await wallet.reset();
      await wallet.addTo(context);
      await use(wallet);
    },
    { auto: true },
  ],

  newUser: async ({ _walletOf, _walletProcess, _walletContexts, browser }, use) => {
    await use((options) =>
      base.step("newUser", async () => {
        const wallet = _walletOf((await _walletProcess.call("newUser", options)).user);
        const context = await browser.newContext();
        _walletContexts.push(context);
        await wallet.addTo(context);
        return { context, page: await context.newPage(), wallet };
      }),
    );
  },
};

exports.test = base.extend(fixtures);
exports.expect = expect;
exports.WalletError = WalletError;
