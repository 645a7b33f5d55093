"""Which origins are connected, and to which accounts.

A connected tab holds a ticket, with which it stays connected when the wallet is restarted. A new
browser holds none, so every test run starts disconnected.
"""

import hmac
import os
from contextlib import suppress
from pathlib import Path
from secrets import token_bytes

from web3_wallet_tester.accounts import Signer
from web3_wallet_tester.origins import is_opaque


class Permissions:
    def __init__(self, secret: bytes) -> None:
        self.secret = secret
        self.granted: dict[str, bool] = {}
        self.chosen: dict[str, list[Signer]] = {}  # any other site has the selected account
        self.honours_tickets = True

    def __contains__(self, origin: str) -> bool:
        return self.granted.get(origin, False)

    @property
    def origins(self) -> list[str]:
        return [origin for origin, granted in self.granted.items() if granted]

    def revoke_all(self) -> None:
        """Also of tabs that hold a ticket, and haven't shown it yet."""
        self.granted.clear()
        self.chosen.clear()
        self.honours_tickets = False

    def ticket(self, origin: str) -> str:
        return f"{origin} {hmac.new(self.secret, origin.encode(), 'sha256').hexdigest()}"

    def redeem(self, origin: str, ticket: str) -> str:
        """Returns the page's origin. An opaque one gets back the name that is on its ticket."""
        named = ticket.encode(errors="replace").decode().rpartition(" ")[0]
        is_own = named == origin or (is_opaque(named) and is_opaque(origin))
        given, expected = ticket.encode(errors="replace"), self.ticket(named).encode()
        if not (is_own and hmac.compare_digest(given, expected)):
            return origin
        if self.honours_tickets:
            self.granted.setdefault(named, True)  # a revocation since the restart stands
        return named


def lasting_secret() -> bytes:
    """Without a cache folder to keep it in, tabs must connect again after a restart."""
    with suppress(OSError, RuntimeError):
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        file = cache / "web3-wallet-tester" / "ticket-secret"
        file.parent.mkdir(0o700, parents=True, exist_ok=True)
        if not file.is_file() or file.stat().st_size != 32:
            file.touch(0o600)
            file.write_bytes(token_bytes(32))
        if len(secret := file.read_bytes()) == 32:
            return secret
    return token_bytes(32)
