// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

contract Dock {
    error Closed(uint256 berth);
    event Moored(uint256 berth);

    address master = address(0xA11CE);
    uint256 public depth = 10;
    mapping(address => uint256) public cargo;

    function dredge(uint256 n) external { require(msg.sender == master, "master only"); depth = n; }
    function load(address who, uint256 n) external { cargo[who] += n; }
    function unload(uint256 n) external { cargo[msg.sender] -= n; }
    function mine() external view returns (uint256) { return cargo[msg.sender]; }
    function enter(uint256 berth) external pure { revert Closed(berth); }
    function moor(uint256 berth) external { emit Moored(berth + 1); }
    function share(uint256 n) external view returns (uint256) { return n / depth; }
    receive() external payable { revert("no tolls"); }
}

library Crew {
    function deepen(Dock dock) public { dock.dredge(12); }
    function half(uint256 n) internal pure returns (uint256) { require(n % 2 == 0, "odd"); return n / 2; }
}

contract Office {
    address clerk = msg.sender;
    function handOver(address) external { clerk = clerk; }
    function stamp() external view { require(msg.sender == clerk, "clerk only"); }
}

contract Relay {
    function aim(address logic) external { assembly { sstore(0x1234, logic) } }
    fallback(bytes calldata data) external returns (bytes memory out) {
        address logic;
        bool ok;
        assembly { logic := sload(0x1234) }
        (ok, out) = logic.delegatecall(data);
        if (!ok) assembly { revert(add(out, 32), mload(out)) }
    }
}

contract CarelessRelay is Relay { address keeper = msg.sender; }

contract Log {
    uint256 public knots;
    uint256 public miles;
    mapping(uint256 => uint256) public legs;
    function note() external { knots = 7; miles = 80; legs[1] = 5; }
}
contract LogShifted {
    uint256 public wind;
    uint256 public knots;
    uint256 public miles;
    mapping(uint256 => uint256) public legs;
}
contract LogRenamed { uint256 public speed; uint256 public miles; }
contract LogBuilt { uint256 public knots = 7; }

library Tallies {
    struct Tally { uint256 n; }
    function bump(Tally storage tally) public { tally.n += 2; }
}
contract Counter {
    Tallies.Tally public tally;
    function bump() external { Tallies.bump(tally); }
}

interface Hook { function onERC1155Received(uint256) external returns (bytes4); }
interface Coin { function transfer(address) external returns (bool); function ping() external; }
contract OldCoin { function transfer(address) external {} }
contract Crate {}

contract Gauge {
    function level(uint256 pier) external pure returns (uint256) { return pier; }
    function range() external pure returns (uint256, uint256) { return (1, 2); }
}

contract Agent {
    error Refused();
    error OutOfGas();

    uint256 offers;

    function deliver() external {
        try Hook(msg.sender).onERC1155Received(1) {} catch (bytes memory why) {
            if (why.length == 0) revert Refused();
        }
    }
    function notify(uint256 n) external {
        try Hook(msg.sender).onERC1155Received(1) {} catch {}
        require(n > 5);
    }
    function remit(address to) external payable {
        (bool ok,) = to.call{value: msg.value}("");
        require(ok, "not remitted");
    }
    function refund() external payable {
        (bool ok, bytes memory why) = msg.sender.call{value: msg.value}("");
        if (!ok) raise(why);
    }
    function raise(bytes memory why) private pure {
        if (why.length == 0) revert Refused();
        assembly { revert(add(why, 32), mload(why)) }
    }
    function change() external payable { payable(msg.sender).transfer(msg.value); }
    function offer(uint256 n) external {
        (bool ok,) = msg.sender.call("");
        if (ok) offers += 1;
        if (n < 5) revert Refused();
    }
    function tip(uint256 n) external payable {
        payable(address(0xB0B0)).transfer(msg.value);
        require(n > 5);
    }
    function overdraw() external { payable(address(0xB0B0)).transfer(7); }
    function pack(uint256 n) external { new Crate{salt: bytes32(n / 10)}(); }
    function ping(Coin coin) external { coin.ping(); }
    function pay(Coin coin) external { coin.transfer(msg.sender); }
    function payChecked(Coin coin) external { require(coin.transfer(msg.sender)); }
    function doubled(Gauge gauge, uint256 pier) external pure returns (uint256) { return 2 * gauge.level(pier); }
    function lowest(Gauge gauge) external pure returns (uint256 low) { (low,) = gauge.range(); }
    function ship(Dock dock, uint256 gross) external {
        uint256 net = gross - gross / 8;
        dock.load(address(0xB0B0), net);
    }
    function refuel() external pure { revert OutOfGas(); }
    function rest(uint256 n) external pure returns (uint256) { return n % 7; }
}

contract Tide {
    bytes32 immutable chart = keccak256(abi.encode(block.chainid));
    function sail() external view { require(block.timestamp > 6 hours, "ebb"); }
    function lastTurn() external view returns (uint256) { return block.timestamp - 6 hours; }
    function settle() external view { require(block.number > 12, "unconfirmed"); }
    function admit(address pilot, uint8 v, bytes32 r, bytes32 s) external view {
        require(ecrecover(chart, v, r, s) == pilot, "unsigned");
    }
}

contract Hold { uint256 public tons; function stow(uint32 n) external { tons += n; } }
