// Carries messages between pages and the wallet, over a Playwright binding. The page opens no
// connection, so neither its CSP nor the rules for https and local networks get in the way.

/** @import { BrowserContext, Frame, Page } from "@playwright/test" */
/** @import { WalletProcess } from "./process.js" */

/**
 * What one frame has loaded. `sent` settles when the wallet has all of its messages so far.
 * @typedef {{id: string, user: number, page: Page, sent: Promise<unknown>}} Document
 */

const BINDING = "__web3TestWalletBinding";

class Relay {
  /** @type {Map<Frame, Document>} */
  #documents = new Map();
  /** @type {Set<Promise<unknown>>} */
  #underWay = new Set();
  #lastId = 0;

  /** @param {WalletProcess} wallet */
  constructor(wallet) {
    this.wallet = wallet;
  }

  /**
   * @param {BrowserContext} context
   * @param {number} user
   */
  async addTo(context, user) {
    const script = await this.wallet.request(`/provider.js?binding=${BINDING}`);
    await context.exposeBinding(BINDING, ({ frame }, verb, text) => this.#receive(user, frame, verb, text));
    await context.addInitScript(script);
    context.pages().forEach((page) => this.#watch(page));
    context.on("page", (page) => this.#watch(page));
  }

  /** Waits until the wallet has every message so far, so that none arrives after a reset. */
  async flush() {
    await Promise.all(this.#underWay);
  }

  /** @param {Page} page */
  #watch(page) {
    const closeAll = () => {
      for (const [frame, document] of this.#documents) {
        if (document.page === page) this.#close(frame);
      }
    };
    page.on("framedetached", (frame) => this.#close(frame));
    page.on("close", closeAll);
    page.on("crash", closeAll);
  }

  /**
   * @param {number} user
   * @param {Frame} frame
   * @param {unknown} verb
   * @param {unknown} text
   * @returns {Promise<string[]>}
   */
  async #receive(user, frame, verb, text) {
    if (verb === "open" && !frame.isDetached() && !frame.page().isClosed()) {
      const opened = { id: String(++this.#lastId), user, page: frame.page(), sent: this.#close(frame) };
      this.#documents.set(frame, opened);
      // The URL is Playwright's word. The page's text can only say that it is sandboxed.
      return this.#postInOrder(opened, { verb, url: frame.url(), text: String(text) });
    }
    const document = this.#documents.get(frame);
    if (document && verb === "send") return this.#postInOrder(document, { verb, text: String(text) });
    if (document && verb === "poll") return document.sent.then(() => this.#post(document, { verb }));
    return [];
  }

  /** @param {Frame} frame */
  async #close(frame) {
    const document = this.#documents.get(frame);
    this.#documents.delete(frame);
    if (document) await this.#postInOrder(document, { verb: "close" });
  }

  /**
   * @param {Document} document
   * @param {object} fields
   */
  #postInOrder(document, fields) {
    const posted = document.sent.then(() => this.#post(document, fields));
    document.sent = posted;
    this.#underWay.add(posted);
    return posted.finally(() => this.#underWay.delete(posted));
  }

  /**
   * @param {Document} document
   * @param {object} fields
   * @returns {Promise<string[]>} none if the wallet has gone, which the provider reports as 4900
   */
  #post(document, fields) {
    const route = `/api/relay?user=${document.user}`;
    return this.wallet.request(route, { document: document.id, ...fields }).then(JSON.parse, () => []);
  }
}

exports.Relay = Relay;
