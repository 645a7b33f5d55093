const INSTALLED = Symbol.for("web3-wallet-tester");
const ICON =
  '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 96 96">' +
  '<rect width="96" height="96" rx="20" fill="#1c2330"/>' +
  '<path d="M26 50l15 15 29-33" fill="none" stroke="#6ee7b7" stroke-width="10"/></svg>';

/** crypto.randomUUID is missing on plain-HTTP pages other than localhost. */
function randomUuid() {
  const digit = () => crypto.getRandomValues(new Uint8Array(1))[0] % 16;
  return "xxxxxxxx-xxxx-4xxx-8xxx-xxxxxxxxxxxx".replace(/x/g, () => digit().toString(16));
}

/**
 * EIP-6963: now, again for listeners that come late, and whenever a dApp asks.
 * @param {object} provider
 */
function announce(provider) {
  const info = Object.freeze({
    uuid: randomUuid(),
    name: "Web3 Test Wallet",
    rdns: "com.test.web3wallet",
    icon: `data:image/svg+xml;base64,${btoa(ICON)}`,
  });
  const detail = Object.freeze({ info, provider });
  const tell = () => dispatchEvent(new CustomEvent("eip6963:announceProvider", { detail }));
  addEventListener("eip6963:requestProvider", tell);
  tell();
  for (const delay of [100, 1000]) setTimeout(tell, delay);
}

/** @param {Options} options */
function install({ url, user, binding, panel, limit }) {
  if (INSTALLED in window) return;
  Reflect.set(window, INSTALLED, true);
  const transport = binding
    ? bindingTransport(binding)
    : socketTransport(window.__WEB3_TEST_WALLET_WS_URL__ ?? url, user);
  const provider = createProvider(transport, limit, panel && window === top ? createPanel() : () => {});
  // Where another wallet has locked this, dApps still find ours through EIP-6963.
  Reflect.defineProperty(window, "ethereum", { value: provider, writable: true, configurable: true });
  announce(provider);
  dispatchEvent(new Event("ethereum#initialized"));
}
