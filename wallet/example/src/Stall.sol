// SPDX-License-Identifier: MIT
pragma solidity ^0.8.20;

/// Holds one offer at a time. The buyer's ether goes straight to the seller.
contract Stall {
    address public seller;
    uint256 public price;

    event Offered(address indexed seller, uint256 price);
    event Sold(address indexed seller, address indexed buyer, uint256 price);

    error Taken();
    error NoOffer();
    error WrongPrice(uint256 price);

    function offer(uint256 asked) external {
        if (seller != address(0)) revert Taken();
        (seller, price) = (msg.sender, asked);
        emit Offered(msg.sender, asked);
    }

    function buy() external payable {
        address payee = seller;
        if (payee == address(0)) revert NoOffer();
        if (msg.value != price) revert WrongPrice(price);
        (seller, price) = (address(0), 0);
        emit Sold(payee, msg.sender, msg.value);
        (bool paid,) = payee.call{value: msg.value}("");
        require(paid, "the transfer failed");
    }
}
