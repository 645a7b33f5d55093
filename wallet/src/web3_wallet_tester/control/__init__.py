"""All that an agent or a test can do to the wallet. MCP, HTTP and Python share these methods."""

from web3_wallet_tester.control.chain import ChainTools
from web3_wallet_tester.control.flows import FlowTools
from web3_wallet_tester.control.people import UserTools
from web3_wallet_tester.control.settings import SettingsTools


class Control(SettingsTools, FlowTools, ChainTools, UserTools):
    pass
