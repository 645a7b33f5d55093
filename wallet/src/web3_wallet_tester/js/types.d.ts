// The scripts of this folder share one scope: script.py joins them inside a function.

interface Options {
  url: string;
  user: number;
  binding: string;
  panel: boolean;
  limit: number;
}

interface WalletState {
  connected: boolean;
  chainId: string | null;
  accounts: string[];
  locked: boolean;
  ticket: string;
  pending: string[];
}

type WalletMessage =
  | ({ type: "state" } & WalletState)
  | { type: "response"; id: number; result?: unknown; error?: { code: number; message: string; data?: unknown } }
  | { type: "blocked"; reason: string }
  | { type: "message"; data: unknown };

/** Tells its listener of each message, and with null that the wallet has gone. Returns `send`. */
type Transport = (listener: (message: WalletMessage | null) => void) => (text: string) => void;

type Listener = (...args: any[]) => void;

interface RpcPayload {
  id?: unknown;
  method: string;
  params?: unknown;
}

interface Window {
  __WEB3_TEST_WALLET_WS_URL__?: string;
}
