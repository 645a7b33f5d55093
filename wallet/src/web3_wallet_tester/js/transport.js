const TICKET = "web3-wallet-tester ticket";
const USER = "web3-wallet-tester user";

/**
 * Reconnects for as long as the page lives.
 * @param {string} url
 * @param {number} usualUser whose tab it is, unless a URL in the tab has said `?walletUser=2`
 * @returns {Transport}
 */
function socketTransport(url, usualUser) {
  return (listener) => {
    /** @type {WebSocket} */
    let socket;
    let pause = 100;
    // Keeps this tab connected across a restart of the wallet. Some pages have no storage.
    let ticket = "";
    let user = new URLSearchParams(location.search).get("walletUser");
    function start() {
      try {
        if (user) sessionStorage.setItem(USER, user);
        else user = sessionStorage.getItem(USER);
        ticket = sessionStorage.getItem(TICKET) ?? "";
      } catch {}
      open();
    }

    let blocked = false;
    /** @param {string} cause */
    function giveUp(cause) {
      const wayRound = "The Playwright fixtures need no WebSocket.";
      if (!blocked) listener({ type: "blocked", reason: `${cause} ${wayRound}` });
      blocked = true;
    }
    addEventListener("securitypolicyviolation", ({ blockedURI, disposition }) => {
      if (disposition !== "enforce" || !`${blockedURI}/`.startsWith(`${new URL(url).origin}/`)) return;
      giveUp(
        `This page's Content-Security-Policy (CSP) blocks the test wallet's WebSocket. ` +
          `Add ${url} to its connect-src, or give the browser context bypassCSP: true.`,
      );
    });

    function open() {
      if (blocked) return;
      try {
        socket = new WebSocket(`${url}?${new URLSearchParams({ ticket, user: user ?? String(usualUser) })}`);
      } catch (error) {
        // A bad URL, or mixed content. Later, since the provider is still being made.
        return queueMicrotask(() => giveUp(`The browser refuses the test wallet's WebSocket: ${error}`));
      }
      socket.onmessage = ({ data }) => {
        /** @type {WalletMessage} */
        const message = JSON.parse(data);
        if (message.type === "state" && message.ticket !== ticket) {
          ticket = message.ticket;
          try {
            sessionStorage.setItem(TICKET, ticket);
          } catch {}
        }
        if (message.type !== "blocked") pause = 100;
        listener(message);
      };
      socket.onclose = () => {
        listener(null);
        setTimeout(open, (pause = Math.min(pause * 1.5, 1000)));
      };
    }

    // Chromium can lose a local file's storage if it is touched before the browser knows of the
    // new document. Once the browser has answered a question, any question, it does know.
    if (location.protocol === "file:") navigator.permissions.query({ name: "geolocation" }).then(start, start);
    else start();
    return (text) => socket.send(text);
  };
}

/**
 * A binding can't push, so the page always keeps one call waiting for what the wallet has to say.
 * @param {string} name
 * @returns {Transport}
 */
function bindingTransport(name) {
  return (listener) => {
    /** @type {(verb: string, text?: string) => Promise<string[]>} */
    const call = Reflect.get(window, name);

    async function listen() {
      await call("open", self.origin);
      for (let texts; (texts = await call("poll")).length; ) {
        for (const text of texts) listener(JSON.parse(text));
      }
    }

    listen()
      .catch(() => {})
      .then(() => listener(null));
    return (text) => void call("send", text).catch(() => {});
  };
}
