import type {
  BrowserContext,
  Page,
  PlaywrightTestArgs,
  PlaywrightTestOptions,
  PlaywrightWorkerArgs,
  PlaywrightWorkerOptions,
  TestType,
} from "@playwright/test";
import type { Tools } from "./tools.js";

export { expect } from "@playwright/test";
export type * from "./tools.js";

export interface ChainOptions {
  id: number;
  /** With `false`, the chain has a node, but the dApp must add it before it can switch to it. */
  added?: boolean;
  /**
   * Where the dApp looks for this chain's node. A page's HTTP requests to these go to the worker's
   * Anvil instead. The first chain's default is port 8545 of 127.0.0.1 and localhost.
   */
  dappRpcUrls?: (string | RegExp)[];
}

export interface WalletOptions {
  /** The program and its first arguments. The default is `["web3-wallet-tester"]`. */
  command?: string[];
  /** One Anvil for each. The wallet starts on the first. The default is `[{ id: 31337 }]`. */
  chains?: ChainOptions[];
  /** The Foundry project whose artifacts name calls and events, from the config file's folder. */
  project?: string;
  /** More options of `web3-wallet-tester start`, such as `["--auto", "--account=3"]`. */
  args?: string[];
}

/** One of the worker's Anvils. */
export interface AnvilChain {
  id: number;
  rpcUrl: string;
  /** Calls the node directly, so the wallet neither asks nor records. */
  rpc<Result = any>(method: string, ...params: unknown[]): Promise<Result>;
}

/** Has each tool as a method, which throws a `WalletError` where the tool fails. */
export interface Wallet extends Omit<Tools, "newUser" | "switchUser"> {
  /** Puts the provider into a context that the test made. Call it before a page loads there. */
  addTo(context: BrowserContext): Promise<void>;
}

/** Another person: a browser context, a blank page in it, and their wallet. */
export interface WalletUser {
  context: BrowserContext;
  page: Page;
  wallet: Wallet;
}

export interface WalletFixtures {
  /** Reset before each test, and already in the test's context. */
  wallet: Wallet;
  /** Adds a person for this test, by default with the first of Anvil's accounts that nobody has. */
  newUser(options?: { accountIndex?: number }): Promise<WalletUser>;
}

export interface WalletWorkerFixtures {
  walletOptions: WalletOptions;
  /** In the order of `walletOptions.chains`. */
  chains: [AnvilChain, ...AnvilChain[]];
  /** Override it to deploy once for each worker. Every test finds the chains as it left them. */
  contracts: Record<string, `0x${string}`>;
}

export const test: TestType<
  PlaywrightTestArgs & PlaywrightTestOptions & WalletFixtures,
  PlaywrightWorkerArgs & PlaywrightWorkerOptions & WalletWorkerFixtures
>;

export class WalletError extends Error {
  constructor(message: string, code: number);
  /** The wallet's or the node's error code. */
  readonly code: number;
}
