// Generated from the tools' schemas by `./dev wallet-types`. Don't edit it.

export interface Tools {
  /** Go wrong until wallet_clearFaults. reject: refuse each request, or `times` of them.
   * wrongChain: claim to be on chainId. pending: mine nothing. */
  injectFault(args: {
    fault: "reject" | "wrongChain" | "disconnect" | "noFunds" | "pending" | "noEip5792";
    times?: number | null;
    chainId?: number | null;
  }): Promise<ActiveFaults>;
  /** End every fault, and mine what was left pending. */
  clearFaults(): Promise<ActiveFaults>;
  /** Save the chain's state. */
  snapshot(): Promise<SavedSnapshot>;
  /** Go back to a snapshot, as often as you like. */
  revert(args: {
    snapshotId: string;
  }): Promise<RestoredSnapshot>;
  /** Start afresh: every user, the history, and every chain. */
  reset(args?: {
    /** @default false */
    keepChains?: boolean;
  }): Promise<Done>;
  /** Make reset return to the chains' present state. */
  setResetPoint(): Promise<Done>;
  /** Set the ether of the account, or of any address. */
  setBalance(args: {
    eth: number | string;
    address?: string | null;
  }): Promise<NewBalance>;
  /** Move the chain's clock on, and mine a block. */
  advanceTime(args: {
    seconds: number;
  }): Promise<NewTime>;
  /** A mined transaction's receipt, with decoded events. */
  getTransactionReceipt(args: {
    hash: string;
  }): Promise<Receipt>;
  /** Wait until a transaction is mined: `confirmed` or `reverted`, with decoded events. */
  waitForTx(args: {
    hash: string;
    /** @default 30000 */
    timeoutMs?: number;
  }): Promise<MinedTransaction>;
  /** Resend a pending transaction, by default the oldest, with higher fees. */
  speedUpTransaction(args?: {
    hash?: string | null;
  }): Promise<Replacement>;
  /** Replace one with an empty transaction. */
  cancelTransaction(args?: {
    hash?: string | null;
  }): Promise<Replacement>;
  /** Each waiting request, decoded and simulated, with its risks. */
  getPendingRequests(): Promise<Array<PendingRequest>>;
  /** The oldest request, decoded and simulated, once there is one. */
  waitForRequest(args?: {
    /** @default 30000 */
    timeoutMs?: number;
  }): Promise<PendingRequest>;
  /** Approve one request. */
  approveRequest(args: {
    requestId: string;
    spendingCap?: bigint | string | number | null;
    /** @default true */
    switchChain?: boolean;
  }): Promise<Approval>;
  /** Wait for the oldest request and approve it. Returns its risks, and a transaction's
   * receipt. spendingCap replaces a token approval's amount, in base units. switchChain false
   * only adds a chain. */
  approveNext(args?: {
    /** @default 10000 */
    timeoutMs?: number;
    spendingCap?: bigint | string | number | null;
    /** @default true */
    switchChain?: boolean;
  }): Promise<Approval>;
  /** Reject one request. */
  rejectRequest(args: {
    requestId: string;
    reason?: string | null;
    /** @default 4001 */
    code?: number;
  }): Promise<Rejection>;
  /** Wait for the oldest request and reject it. */
  rejectNext(args?: {
    reason?: string | null;
    /** @default 10000 */
    timeoutMs?: number;
    /** @default 4001 */
    code?: number;
  }): Promise<Rejection>;
  /** Wait for the dApp to ask to connect, and approve that and any switch of chain. */
  connectDapp(args?: {
    timeoutMs?: number | null;
    accounts?: Array<number> | null;
  }): Promise<Connection>;
  /** Approve requests until none has come for settleMs. Those outside the allow rules stay
   * pending. `policy` adds rules for this call. */
  drainRequests(args?: {
    /** @default 15000 */
    timeoutMs?: number;
    /** @default 300 */
    settleMs?: number;
    /** @default 50 */
    maxDepth?: number;
    policy?: Policy | null;
  }): Promise<Drained>;
  /** Wait until the queue has been empty for settleMs. */
  waitForIdle(args?: {
    /** @default 300 */
    settleMs?: number;
    /** @default 15000 */
    timeoutMs?: number;
  }): Promise<Idle>;
  /** Add a person with their own account, connections and queue. */
  newUser(args?: {
    accountIndex?: number | null;
  }): Promise<NewUser>;
  /** Make the tools act for this user. */
  switchUser(args?: {
    /** @default 1 */
    user?: number;
  }): Promise<UserSwitch>;
  /** The account's address. */
  getAddress(): Promise<string>;
  /** The chain's id. */
  getChainId(): Promise<number>;
  /** The account's ether. */
  getBalance(): Promise<string>;
  /** Anvil's ten accounts. */
  listAccounts(): Promise<Array<Account>>;
  /** Account, chain, balance, and how many requests wait. */
  getStatus(): Promise<Status>;
  /** The status, with the chains, open pages, policy, faults and pending requests. */
  getContext(): Promise<Context>;
  /** The script to inject before a page loads. If you can, pass on /provider.js unread. */
  getProviderScript(args?: {
    wsUrl?: string | null;
  }): Promise<Script>;
  /** The latest requests, with risks and outcomes; also those that never waited. */
  getHistory(args?: {
    /** @default 100 */
    limit?: number;
  }): Promise<Array<HistoryEntry>>;
  /** Use Anvil's account 0 to 9. With connect false, sites keep theirs. */
  switchAccount(args: {
    accountIndex: number;
    /** @default true */
    connect?: boolean;
  }): Promise<AccountSwitch>;
  /** Use a test key of your own. wallet_setBalance funds it. */
  setPrivateKey(args: {
    privateKey: string;
  }): Promise<AccountSwitch>;
  /** Switch to another chain that the wallet has a node for. */
  setChainId(args: {
    chainId: number;
  }): Promise<ChainSwitch>;
  /** Choose the accounts (0 to 9) of one connected site, or all. */
  setSiteAccounts(args: {
    accounts: Array<number>;
    origin?: string | null;
  }): Promise<Sites>;
  /** Disconnect one site, or all. */
  disconnect(args?: {
    origin?: string | null;
  }): Promise<Disconnection>;
  /** Hide the account from pages. */
  lock(): Promise<LockState>;
  /** Undo lock. */
  unlock(): Promise<LockState>;
  /** Approve new requests at once, within the policy. */
  setAutoApprove(args: {
    enabled: boolean;
  }): Promise<AutoApproval>;
  /** Change the given rules; [] or null clears one. denyMethods, denyTo and chainId reject, in
   * every mode. allowMethods, allowTo and maxValueEth limit auto-approval and draining. */
  setPolicy(args?: {
    /** @default "manual" */
    mode?: "manual" | "auto";
    allowMethods?: Array<string>;
    denyMethods?: Array<string>;
    maxValueEth?: number | null;
    allowTo?: Array<string>;
    denyTo?: Array<string>;
    chainId?: number | null;
  }): Promise<PolicyChange>;
}

export type Account = {
  index: number | null;
  address: string;
};

export type AccountSwitch = {
  success: boolean;
  accountIndex: number | null;
  address: string;
  balance: string;
};

export type ActiveFaults = {
  success: boolean;
  faults: Array<string>;
};

export type Approval = {
  success: boolean;
  id: string;
  method: string;
  summary: string;
  result: any;
  risk: Array<RiskFlag>;
  receipt?: Receipt;
  receipts?: Array<Receipt>;
};

export type ApprovedRequest = {
  id: string;
  method: string;
  summary: string;
  result: any;
  risk: Array<RiskFlag>;
};

export type AutoApproval = {
  success: boolean;
  autoApprove: boolean;
};

export type BalanceChange = {
  address: string;
  asset: string;
  change: string;
  token?: string;
  tokenId?: string;
};

export type BriefRequest = {
  id: string;
  method: string;
  summary: string;
};

export type Chain = {
  chainId: number;
  url: string;
  added: boolean;
};

export type ChainSwitch = {
  success: boolean;
  chainId: number;
};

export type Connection = {
  success: boolean;
  connected: boolean;
  origins: Array<string>;
  address: string;
  chainId: number;
  approved: Array<string>;
  pending: Array<BriefRequest>;
};

export type Context = {
  address: string;
  accountIndex: number | null;
  chainId: number;
  pendingRequests: number;
  autoApprove: boolean;
  locked: boolean;
  balance: string | null;
  nodeError?: string;
  user: number;
  users: Array<User>;
  sites: Record<string, Array<string>>;
  chains: Array<Chain>;
  pages: Array<OpenPage>;
  policy: Record<string, any>;
  faults: Array<string>;
  watchedAssets: Array<Record<string, any>>;
  pending: Array<BriefRequest>;
};

export type Disconnection = {
  success: boolean;
  disconnected: Array<string>;
};

export type Done = {
  success: boolean;
};

export type Drained = {
  status: "idle" | "maxDepth" | "timeout";
  approved: Array<ApprovedRequest>;
  rejected: Array<RefusedRequest>;
  pending: Array<BriefRequest>;
};

export type ErrorReport = {
  code: number;
  message: string;
};

export type Event = {
  address?: string;
  name?: string;
  args?: Record<string, any>;
  topics?: Array<string>;
  data?: string;
  omitted?: number;
};

export type HistoryEntry = {
  id: string;
  method: string;
  summary: string;
  origin: string;
  timestamp: number;
  risk: Array<RiskFlag>;
  outcome: "pending" | "approved" | "rejected" | "failed" | "abandoned";
  asked: boolean;
  result?: any;
  error?: ErrorReport;
  replacedBy?: string;
  user?: number;
};

export type Idle = {
  idle: boolean;
  pendingCount: number;
};

export type LockState = {
  success: boolean;
  locked: boolean;
};

export type MinedTransaction = {
  success: boolean;
  blockNumber?: number;
  gasUsed?: string;
  from?: string;
  to?: string;
  contractAddress?: string;
  events?: Array<Event>;
  revertReason?: string;
  transactionHash: string;
  status: "confirmed" | "reverted";
};

export type NewBalance = {
  success: boolean;
  address: string;
  balance: string;
};

export type NewTime = {
  success: boolean;
  timestamp: number;
};

export type NewUser = {
  success: boolean;
  user: number;
  address: string;
  howToOpen: string;
};

export type OpenPage = {
  origin: string;
  connected: boolean;
};

export type PendingRequest = {
  id: string;
  method: string;
  summary: string;
  params: any;
  timestamp: number;
  origin: string;
  category: "connect" | "chain" | "transaction" | "sign" | "other";
  decoded: Record<string, any> | null;
  risk: Array<RiskFlag>;
  simulation?: Simulation;
};

/** Deny rules bind everyone. Allow rules bound what is approved without being looked at. */
export type Policy = {
  /** @default "manual" */
  mode?: "manual" | "auto";
  allowMethods?: Array<string>;
  denyMethods?: Array<string>;
  maxValueEth?: number | null;
  allowTo?: Array<string>;
  denyTo?: Array<string>;
  chainId?: number | null;
};

export type PolicyChange = {
  success: boolean;
  policy: Record<string, any>;
  warning?: string;
};

export type Receipt = {
  blockNumber?: number;
  gasUsed?: string;
  from?: string;
  to?: string;
  contractAddress?: string;
  events?: Array<Event>;
  revertReason?: string;
  transactionHash: string;
  status: "success" | "reverted" | "pending";
};

export type RefusedRequest = {
  id: string;
  method: string;
  summary: string;
  reason: string;
};

export type Rejection = {
  success: boolean;
  id: string;
  method: string;
  summary: string;
};

export type Replacement = {
  success: boolean;
  hash: string;
  replaced: string;
  nonce: number;
};

export type RestoredSnapshot = {
  success: boolean;
  blockNumber: number;
};

export type RiskFlag = {
  flag: string;
  detail: string;
};

export type SavedSnapshot = {
  success: boolean;
  snapshotId: string;
};

export type Script = {
  script: string;
  usageSnippet: string;
};

export type Simulation = {
  success: boolean;
  gasUsed?: string;
  balanceChanges?: Array<BalanceChange>;
  events?: Array<Event>;
  revertReason?: string;
};

export type Sites = {
  success: boolean;
  sites: Record<string, Array<string>>;
};

export type Status = {
  address: string;
  accountIndex: number | null;
  chainId: number;
  pendingRequests: number;
  autoApprove: boolean;
  locked: boolean;
  balance: string | null;
  nodeError?: string;
};

export type User = {
  user: number;
  address: string;
};

export type UserSwitch = {
  success: boolean;
  user: number;
  address: string;
};
