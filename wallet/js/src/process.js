// Starts the wallet, which starts its Anvils, and talks to it.
const { spawn } = require("node:child_process");
const { existsSync } = require("node:fs");
const path = require("node:path");
const { createInterface } = require("node:readline");
const { WalletError } = require("./errors.js");
const { request } = require("./http.js");

/** @typedef {{url: string, chains: {chainId: number, rpcUrl: string}[]}} Addresses */

// The wallet would read these, but in a dApp's .env they are meant for something else.
const IGNORED_VARIABLES = ["ACCOUNT_INDEX", "ANVIL_RPC_URL", "CHAIN_ID", "MCP_PORT", "PRIVATE_KEY", "WS_PORT"];
const DISCONNECTED = 4900;
const INVALID_PARAMS = -32602;
const LOG_CHARACTERS = 4000;

class WalletProcess {
  /** The end of what it wrote to stderr. */
  log = "";
  /** @type {Addresses} */
  addresses = { url: "", chains: [] };

  /**
   * @param {Required<import("../index.js").WalletOptions>} options
   * @param {string} cwd
   */
  constructor(options, cwd) {
    const [program, ...first] = options.command;
    const env = { ...process.env };
    for (const name of IGNORED_VARIABLES) delete env[name];
    this.child = spawn(program, [...first, ...startArguments(options)], { cwd, env, windowsHide: true });
    this.child.stderr.setEncoding("utf8").on("data", (text) => {
      this.log = (this.log + text).slice(-LOG_CHARACTERS);
    });
    /** @type {Promise<string>} Why it ended. */
    this.ended = new Promise((resolve) => {
      this.child.on("error", (error) => resolve(cannotRun(program, error)));
      this.child.on("close", (code, signal) => resolve(`It ended with ${signal ?? `status ${code}`}.`));
    });
  }

  async waitUntilReady() {
    for await (const line of createInterface(this.child.stdout)) {
      if (line.startsWith("{")) {
        this.addresses = JSON.parse(line);
        return;
      }
    }
    throw new Error(`The wallet didn't start. ${await this.ended}\n${this.log}`.trim());
  }

  /** The wallet stops when its stdin closes, which also happens if this worker is killed. */
  async stop() {
    this.child.stdin.destroy();
    await this.ended;
  }

  /**
   * @param {string} route
   * @param {object} [fields] for a POST
   * @param {AbortSignal} [signal]
   */
  async request(route, fields, signal) {
    const url = this.addresses.url + route;
    const { status, body } = await request(url, JSON.stringify(fields, bigintsAsText), signal).catch((error) => {
      signal?.throwIfAborted();
      throw new WalletError(`The wallet doesn't answer: ${error.message}\n${this.log}`.trim(), DISCONNECTED);
    });
    if (status === 200) return body;
    if (!body.startsWith("{")) throw new Error(`The wallet failed: ${body}\n${this.log}`.trim());
    const { error, code } = JSON.parse(body);
    throw new WalletError(error, code);
  }

  /**
   * @param {string} tool
   * @param {object} [args]
   * @param {AbortSignal} [signal]
   * @param {number} [user]
   */
  async call(tool, args = {}, signal, user = 1) {
    if (typeof args !== "object") {
      throw new WalletError(`Give the arguments by name, in one object: wallet.${tool}({ … }).`, INVALID_PARAMS);
    }
    return JSON.parse(await this.request(`/api/tools/${tool}?user=${user}`, args, signal));
  }
}

/**
 * @param {string} _key
 * @param {unknown} value
 */
function bigintsAsText(_key, value) {
  return typeof value === "bigint" ? String(value) : value;
}

/** @param {Required<import("../index.js").WalletOptions>} options */
function startArguments({ chains, project, args }) {
  return [
    ...["start", "--json", "--exit-with-stdin", "--port=0", "--ws-port=0", "--anvil"],
    ...chains.flatMap(({ id }) => ["--anvil-url=http://127.0.0.1:0", `--chain-id=${id}`]),
    ...chains.filter(({ added }) => added === false).map(({ id }) => `--not-added=${id}`),
    `--project=${project}`,
    ...args,
  ];
}

/**
 * @param {string} program
 * @param {NodeJS.ErrnoException} error
 */
function cannotRun(program, error) {
  if (error.code !== "ENOENT") return `${program} can't be run: ${error.message}.`;
  const clone = path.resolve(__dirname, "../..");
  const source = existsSync(path.join(clone, "src/web3_wallet_tester")) ? clone : "/path/to/forge-test-mcp/wallet";
  return (
    `There is no program "${program}". Install the wallet, or name it in walletOptions.command:\n\n` +
    `    uv tool install ${source}`
  );
}

exports.WalletProcess = WalletProcess;
