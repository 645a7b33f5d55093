"""The provider, as one script for a page."""

import json
from importlib.resources import files

from web3_wallet_tester import limits

PARTS = ("transport.js", "provider.js", "panel.js", "install.js")


def provider_script(*, url: str = "", binding: str = "", panel: bool = False, user: int = 1) -> str:
    """It reaches the wallet over the WebSocket at `url`, or through a Playwright binding."""
    folder = files("web3_wallet_tester") / "js"
    source = "\n".join((folder / name).read_text("utf-8") for name in PARTS)
    options = {"url": url, "user": user, "binding": binding, "panel": panel}
    options["limit"] = limits.MESSAGE_BYTES
    return f'(() => {{\n"use strict";\n{source}\ninstall({json.dumps(options)});\n}})();\n'


def bookmarklet(base_url: str) -> str:
    advice = "The test wallet did not load. Is it running? The CSP of this page may forbid it."
    script = f"{{src:'{base_url}/provider.js?panel=1',onerror:()=>alert('{advice}')}}"
    element = f"Object.assign(document.createElement('script'),{script})"
    return f"javascript:void(document.documentElement.append({element}))"
