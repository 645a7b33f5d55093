// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import "../src/Harbour.sol";

interface Cheats {
    function addr(uint256) external pure returns (address);
    function assertApproxEqRel(uint256, uint256, uint256) external pure;
    function assertEq(uint256, uint256) external pure;
    function assertFalse(bool) external pure;
    function assertTrue(bool) external pure;
    function chainId(uint256) external;
    function envOr(string calldata, uint256) external view returns (uint256);
    function etch(address, bytes calldata) external;
    function expectCall(address, bytes calldata) external;
    function expectEmit() external;
    function expectRevert() external;
    function expectRevert(bytes4) external;
    function mockCall(address, bytes calldata, bytes calldata) external;
    function prank(address) external;
    function revertToState(uint256) external returns (bool);
    function setEnv(string calldata, string calldata) external;
    function sign(uint256, bytes32) external pure returns (uint8, bytes32, bytes32);
    function snapshotState() external returns (uint256);
    function startBroadcast() external;
    function startPrank(address) external;
    function stopBroadcast() external;
    function warp(uint256) external;
}

Cheats constant vm = Cheats(address(uint160(uint256(keccak256("hevm cheat code")))));
address constant MASTER = address(0xA11CE);
address constant SAILOR = address(0x5A110);

contract Deckhand { function dredge(Dock dock) external { dock.dredge(3); } }

contract Deployment {
    function run(address heir) external returns (Office office) {
        vm.startBroadcast();
        office = new Office();
        if (heir != address(0)) office.handOver(heir);
        vm.stopBroadcast();
    }
}

abstract contract Base {
    Dock dock = new Dock();
    Agent agent = new Agent();

    function behind(Relay relay, address logic) internal returns (address payable) {
        relay.aim(logic);
        return payable(address(relay));
    }
    function hoax(address who) internal { vm.prank(who); }
}

/// The test is at fault in each of these.
contract Mistakes is Base {
    Office office;
    uint256 ghost;

    function setUp() public { office = new Deployment().run(address(0)); dock.load(SAILOR, 9); }
    modifier asMaster() { vm.prank(MASTER); _; }

    function test_internalRevert() public { vm.expectRevert(); Crew.half(3); }
    function test_selectorAlone() public { vm.expectRevert(Dock.Closed.selector); dock.enter(4); }
    function test_expectationOnAnArgument() public { vm.expectRevert(); dock.dredge(dock.depth()); }
    function test_expectationOnTheLineBefore() public {
        vm.expectRevert();
        uint256 n = dock.depth();
        dock.dredge(n);
    }
    function test_expectationBehindAProxy() public {
        Dock front = Dock(behind(new Relay(), address(dock)));
        vm.expectRevert();
        front.dredge(front.depth());
    }
    function test_rawCall() public {
        vm.expectRevert();
        (bool paid,) = address(dock).call{value: 2}("");
        vm.assertFalse(paid);
    }
    function test_prankOnAnArgument() public { vm.prank(MASTER); dock.dredge(dock.depth() * 2); }
    function test_prankOnTwoArguments() public { hoax(MASTER); dock.dredge(dock.depth() + dock.cargo(SAILOR)); }
    function test_prankInAModifier() public asMaster { vm.assertEq(dock.depth(), 10); dock.dredge(1); }
    function test_prankOnTheLineBefore() public {
        vm.prank(SAILOR);
        uint256 all = dock.cargo(SAILOR);
        dock.unload(all);
    }
    function test_prankBehindAProxy() public {
        Dock front = Dock(behind(new Relay(), address(dock)));
        front.load(SAILOR, 4);
        vm.prank(SAILOR);
        front.unload(front.cargo(SAILOR));
    }
    function test_prankAndALibrary() public { vm.startPrank(MASTER); Crew.deepen(dock); }
    function test_prankAndAHelper() public { Deckhand hand = new Deckhand(); vm.prank(MASTER); hand.dredge(dock); }
    function test_broadcast() public view { office.stamp(); }
    function test_noCallback() public { agent.deliver(); }
    function test_noReceive() public { agent.remit{value: 3}(address(this)); }
    function test_noReceiveForAHelper() public { agent.refund{value: 3}(); }
    function test_noReceiveForATransfer() public { agent.change{value: 3}(); }
    function test_mockTooShort() public {
        Gauge gauge = new Gauge();
        vm.mockCall(address(gauge), abi.encodeCall(Gauge.range, ()), abi.encode(6));
        agent.lowest(gauge);
    }
    function test_snapshot() public {
        uint256 id = vm.snapshotState();
        ghost = dock.share(50);
        vm.revertToState(id);
        vm.assertEq(dock.share(50), ghost);
    }
}

/// A rule has a fact to state, and the source stays under suspicion.
contract Surprises is Base {
    Tide tide = new Tide();
    Gauge gauge = new Gauge();

    function setUp() public { vm.mockCall(address(gauge), abi.encodeCall(Gauge.level, (3)), abi.encode(50)); }
    function upgraded(address logic) internal returns (address front) {
        Relay relay = new Relay();
        Log(behind(relay, address(new Log()))).note();
        return behind(relay, logic);
    }

    function test_shiftedOntoAnother() public { vm.assertEq(LogShifted(upgraded(address(new LogShifted()))).knots(), 7); }
    function test_shiftedOntoNothing() public { vm.assertEq(LogShifted(upgraded(address(new LogShifted()))).miles(), 80); }
    function test_shiftedMapping() public { vm.assertEq(LogShifted(upgraded(address(new LogShifted()))).legs(1), 5); }
    function test_proxyHasAVariable() public { vm.assertEq(Log(behind(new CarelessRelay(), address(new Log()))).knots(), 0); }
    function test_mockOfAnotherArgument() public view { vm.assertEq(agent.doubled(gauge, 4), 100); }
    function test_mockOfAnotherFunction() public {
        vm.mockCall(SAILOR, abi.encodeCall(Gauge.range, ()), abi.encode(1, 2));
        agent.doubled(Gauge(SAILOR), 4);
    }
    function test_precompile() public { agent.remit{value: 3}(address(9)); }
    function test_shortOfEther() public { agent.overdraw(); }
    function test_noCode() public { agent.ping(Coin(SAILOR)); }
    function test_noCodeForAValue() public { agent.pay(Coin(SAILOR)); }
    function test_noCodeInACheck() public { agent.payChecked(Coin(SAILOR)); }
    function test_noReply() public { agent.pay(Coin(address(new OldCoin()))); }
    function test_noReplyInACheck() public { agent.payChecked(Coin(address(new OldCoin()))); }
    function test_noFunction() public { agent.ping(Coin(address(new OldCoin()))); }
    function test_clock() public view { tide.sail(); }
    function test_clockUnderflows() public view { tide.lastTurn(); }
    function test_warpedButNotRolled() public { vm.warp(9 days); tide.settle(); }
    function test_chainId() public {
        vm.chainId(10);
        (uint8 v, bytes32 r, bytes32 s) = vm.sign(5, keccak256(abi.encode(block.chainid)));
        tide.admit(vm.addr(5), v, r, s);
    }
    function test_etched() public { vm.etch(SAILOR, address(dock).code); Dock(payable(SAILOR)).share(5); }
    function test_relativeToZero() public view { vm.assertApproxEqRel(agent.rest(15), 0, 1e17); }
    function test_handOverFails() public { new Deployment().run(address(this)).stamp(); }
    function test_helperOfAStranger() public { Deckhand hand = new Deckhand(); vm.prank(SAILOR); hand.dredge(dock); }
}

/// Each looks like a trap, and is none.
contract Twins is Base {
    event Moored(uint256 berth);

    function setUp() public { vm.setEnv("HARBOUR_DUES", "4"); }

    function test_renamed() public {
        Relay relay = new Relay();
        Log(behind(relay, address(new Log()))).note();
        vm.assertEq(LogRenamed(behind(relay, address(new LogRenamed()))).speed(), 8);
    }
    function test_renamedAndEtched() public {
        address built = address(new LogBuilt());
        vm.etch(built, type(LogRenamed).runtimeCode);
        vm.assertEq(LogRenamed(built).speed(), 8);
    }
    function test_libraryWrites() public { Counter c = new Counter(); c.bump(); vm.assertEq(c.tally(), 1); }
    function test_prankForAView() public { vm.prank(SAILOR); vm.assertEq(dock.mine(), 0); dock.dredge(1); }
    function test_prankForACreation() public { vm.prank(MASTER); Office made = new Office(); made.stamp(); }
    function test_getterShouldRevert() public { vm.expectRevert(); uint256 n = dock.share(1); vm.assertEq(n, 0); }
    function test_constructorShouldRevert() public { vm.expectRevert(); Office made = new Office(); made.stamp(); }
    function test_anotherError() public { vm.expectRevert(Agent.Refused.selector); dock.enter(4); }
    function test_optionalCallback() public { agent.notify(1); }
    function test_optionalPayment() public { agent.offer(1); }
    function test_paymentThenACheck() public { agent.tip{value: 1}(1); }
    function test_errorNamedOutOfGas() public view { agent.refuel(); }
    function test_warpedTooLittle() public { vm.warp(1 hours); new Tide().sail(); }
    function test_ownVariable() public view { vm.assertEq(agent.rest(vm.envOr("HARBOUR_DUES", 1)), 1); }
    function test_eventAfterAGetter() public { vm.expectEmit(); emit Moored(10); dock.moor(dock.depth()); }
    function test_eventWithoutACall() public { dock.moor(1); vm.expectEmit(); emit Moored(2); }
    function test_revertWithoutACall() public { vm.expectRevert(); }
    function test_anotherAmount() public {
        vm.expectCall(address(dock), abi.encodeCall(Dock.load, (address(0xB0B0), 720)));
        agent.ship(dock, 800);
    }
}

contract Environment is Base {
    function test_first() public { vm.setEnv("HARBOUR_TOLL", "5"); }
    function test_second() public view { vm.assertEq(agent.rest(vm.envOr("HARBOUR_TOLL", 2)), 2); }
}

contract Stevedore {
    Hold hold;
    uint256 public stowed;
    constructor(Hold h) { hold = h; }
    function stow(uint32 n) external { hold.stow(n); stowed += n; }
}

contract Untargeted {
    Hold hold;
    Stevedore stevedore;
    function setUp() public { hold = new Hold(); stevedore = new Stevedore(hold); }
    function invariant_tons() public view { vm.assertEq(hold.tons(), stevedore.stowed()); }
}

enum Side { Port, Starboard }

contract Oddities is Base {
    function spill() public { dock.unload(1); }
    function beforeTestSetup(bytes4 test) public pure returns (bytes[] memory calls) {
        if (test != this.test_afterASpill.selector) return calls;
        calls = new bytes[](1);
        calls[0] = abi.encodeWithSignature("spill()");
    }
    function test_saltTwice() public { agent.pack(11); agent.pack(12); }
    function test_afterASpill() public {}
    function test_enum(Side side) public pure { require(uint8(side) < 2); }
}
