"""How much the wallet takes from pages. docs/wallet.md states each of these."""

MESSAGE_BYTES = 2 << 20
PENDING_REQUESTS = 512
REQUESTS_OF_A_PAGE = 1024  # unanswered ones, reads included
PAGES = 256
USERS = 32
SUBSCRIPTIONS_OF_A_PAGE = 32
CALLS_OF_A_BATCH = 100
REMEMBERED = 1024  # the history, batches, watched assets, and why earlier requests are gone
