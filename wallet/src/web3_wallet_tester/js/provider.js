const PATIENCE_MS = 5000;

class ProviderRpcError extends Error {
  /** @param {{code: number, message: string, data?: unknown}} fields */
  constructor({ code, message, data }) {
    super(message);
    this.code = code;
    if (data !== undefined) this.data = data;
  }
}

const UNREACHABLE =
  "The test wallet can't be reached. Is `web3-wallet-tester start` running?" +
  (location.protocol === "https:" ? " An https page also needs the permission local-network-access." : "");

/**
 * An EIP-1193 provider. It has no private fields, which would break behind the Proxy in which
 * frameworks such as Vue wrap it.
 * @param {Transport} transport
 * @param {number} limit the largest message, in bytes
 * @param {(state: WalletState) => void} onState
 */
function createProvider(transport, limit, onState) {
  /** @type {WalletState} */
  let state = { connected: false, chainId: null, accounts: [], locked: false, ticket: "", pending: [] };
  /** @type {Map<string, Listener[]>} */
  const listeners = new Map();
  /** @type {Map<number, {resolve(value: unknown): void, reject(error: Error): void}>} */
  const unanswered = new Map();
  /** @type {Set<() => void>} */
  const unsent = new Set();
  let reachable = false;
  let blockedBy = ""; // why waiting can't help, such as what the browser forbids
  let lastId = 0;
  const unreachable = () => new ProviderRpcError({ code: 4900, message: blockedBy || UNREACHABLE });

  /** @type {(event: string, ...args: unknown[]) => void} */
  function emit(event, ...args) {
    for (const listener of listeners.get(event) ?? []) {
      try {
        listener(...args);
      } catch (error) {
        reportError(error); // one listener's bug mustn't silence the others
      }
    }
  }

  /** @param {WalletState} next */
  function update(next) {
    const before = state;
    state = next;
    if (next.connected && !before.connected) emit("connect", { chainId: next.chainId });
    if (before.connected && !next.connected) {
      emit("disconnect", new ProviderRpcError({ code: 4900, message: "The wallet is disconnected." }));
    }
    if (before.chainId !== null) {
      if (next.chainId !== before.chainId) emit("chainChanged", next.chainId);
      if (next.accounts.join() !== before.accounts.join()) emit("accountsChanged", [...next.accounts]);
    }
    onState(next);
  }

  const send = transport((message) => {
    reachable = message !== null && message.type !== "blocked";
    if (message === null) {
      for (const { reject } of unanswered.values()) reject(unreachable());
      unanswered.clear();
      update({ ...state, connected: false, pending: [] });
    } else if (message.type === "blocked") {
      if (blockedBy !== message.reason) console.error(message.reason);
      blockedBy = message.reason;
      for (const flush of unsent) flush();
    } else if (message.type === "state") {
      blockedBy = "";
      update(message);
      for (const flush of unsent) flush();
    } else if (message.type === "message") {
      emit("message", { type: "eth_subscription", data: message.data });
    } else {
      const caller = unanswered.get(message.id);
      unanswered.delete(message.id);
      if (message.error) caller?.reject(new ProviderRpcError(message.error));
      else caller?.resolve(message.result);
    }
  });

  /** @type {(payload: RpcPayload) => Promise<unknown>} */
  const request = (payload) =>
    new Promise((resolve, reject) => {
      const id = ++lastId;
      const text = JSON.stringify(
        { type: "request", id, method: payload?.method, params: payload?.params },
        (_, value) => (typeof value === "bigint" ? `0x${value.toString(16)}` : value),
      );
      if (text.length * 3 > limit && new Blob([text]).size > limit) {
        throw new ProviderRpcError({ code: -32005, message: `The request has over ${limit} bytes.` });
      }
      const flush = () => {
        unsent.delete(flush);
        if (blockedBy) return reject(unreachable());
        unanswered.set(id, { resolve, reject });
        send(text);
      };
      if (reachable || blockedBy) return flush();
      unsent.add(flush); // the page has just loaded, or the wallet is restarting
      setTimeout(() => unsent.delete(flush) && reject(unreachable()), PATIENCE_MS);
    });

  /** @type {(payload: RpcPayload) => Promise<{result?: unknown, error?: unknown}>} */
  const respond = (payload) =>
    request(payload)
      .then((result) => ({ result }), (error) => ({ error }))
      .then((outcome) => ({ id: payload.id, jsonrpc: "2.0", ...outcome }));

  /** @type {(payload: RpcPayload | RpcPayload[], callback?: Listener) => void} */
  function sendAsync(payload, callback) {
    if (Array.isArray(payload)) Promise.all(payload.map(respond)).then((all) => callback?.(null, all));
    else respond(payload).then((response) => callback?.(response.error ?? null, response));
  }

  const provider = {
    isMetaMask: true,
    isWeb3TestWallet: true,
    request,
    isConnected: () => state.connected,

    /** @type {(event: string, listener: Listener) => object} */
    on(event, listener) {
      listeners.set(event, [...(listeners.get(event) ?? []), listener]);
      return provider;
    },
    /** @type {(event: string, listener: Listener) => object} */
    removeListener(event, listener) {
      const isOther = (/** @type {Listener} */ each) =>
        each !== listener && Reflect.get(each, "listener") !== listener;
      listeners.set(event, (listeners.get(event) ?? []).filter(isOther));
      return provider;
    },
    /** @type {(event: string, listener: Listener) => object} */
    once(event, listener) {
      /** @type {Listener} */
      const first = (...args) => {
        provider.removeListener(event, first);
        listener(...args);
      };
      return provider.on(event, Object.assign(first, { listener }));
    },
    /** @type {(event?: string) => object} */
    removeAllListeners(event) {
      if (event === undefined) listeners.clear();
      else listeners.delete(event);
      return provider;
    },

    // What dApps from before EIP-1193 use.
    enable: () => request({ method: "eth_requestAccounts" }),
    sendAsync,
    /** @type {(first: string | RpcPayload, second?: any) => unknown} */
    send: (first, second) =>
      typeof first === "string"
        ? request({ method: first, params: second }).then((result) => ({ jsonrpc: "2.0", result }))
        : sendAsync(first, second),
    get chainId() {
      return state.chainId;
    },
    get networkVersion() {
      return state.chainId && String(Number(state.chainId));
    },
    get selectedAddress() {
      return state.accounts[0] ?? null;
    },
    _metamask: {
      // The request makes it wait for the wallet's first word.
      isUnlocked: () => request({ method: "eth_chainId" }).then(() => !state.locked),
    },
  };
  return Object.assign(provider, { addListener: provider.on, off: provider.removeListener });
}
