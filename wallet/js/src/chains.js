// The worker's Anvils, as a test and as a dApp reach them.
const { WalletError } = require("./errors.js");
const { request } = require("./http.js");

/** @import { BrowserContext } from "@playwright/test" */
/** @import { AnvilChain, ChainOptions } from "../index.js" */
/** @import { WalletProcess } from "./process.js" */

const USUAL_RPC_URLS = ["http://127.0.0.1:8545", "http://localhost:8545"];

/**
 * @param {{chainId: number, rpcUrl: string}} node
 * @returns {AnvilChain}
 */
function chainAt({ chainId, rpcUrl }) {
  return {
    id: chainId,
    rpcUrl,
    async rpc(method, ...params) {
      const reply = await request(rpcUrl, JSON.stringify({ jsonrpc: "2.0", id: 1, method, params }));
      const { result, error } = JSON.parse(reply.body);
      if (error) throw new WalletError(`${method}: ${error.message}`, error.code);
      return result;
    },
  };
}

/**
 * The node's answer to one request or a batch. The wallet has to know which transactions a page
 * has read, so it answers for those.
 * @param {AnvilChain} chain
 * @param {string} body
 * @param {WalletProcess} wallet
 */
async function answer(chain, body, wallet) {
  const reply = await request(chain.rpcUrl, body);
  if (!body.includes("eth_getTransactionByHash")) return reply;
  const answers = JSON.parse(reply.body);
  for (const { id, method, params } of [JSON.parse(body)].flat()) {
    const own = [answers].flat().find((each) => each.id === id && "result" in each);
    if (own && method === "eth_getTransactionByHash") {
      own.result = JSON.parse(await wallet.request("/api/transaction", { chainId: chain.id, params }));
    }
  }
  return { ...reply, body: JSON.stringify(answers) };
}

/**
 * A dApp is built with fixed RPC URLs, while each worker's Anvil has a port of its own.
 * @param {BrowserContext} context
 * @param {AnvilChain[]} chains
 * @param {ChainOptions[]} options in the same order
 * @param {WalletProcess} wallet
 */
async function routeToChains(context, chains, options, wallet) {
  for (const [index, chain] of chains.entries()) {
    for (const url of options[index].dappRpcUrls ?? (index === 0 ? USUAL_RPC_URLS : [])) {
      await context.route(typeof url === "string" ? new URL(url).href : url, async (route) => {
        const reply = await answer(chain, route.request().postData() ?? "", wallet).catch(() => null);
        await (reply ? route.fulfill({ ...reply, contentType: "application/json" }) : route.abort());
      });
    }
  }
}

exports.chainAt = chainAt;
exports.routeToChains = routeToChains;
