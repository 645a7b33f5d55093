"""The EVM's opcodes, and what the arithmetic ones compute."""

from __future__ import annotations

from collections.abc import Callable

SLOAD, SSTORE, JUMPI, RETURNDATACOPY, REVERT, INVALID = 0x54, 0x55, 0x57, 0x3E, 0xFD, 0xFE
POP, JUMP, JUMPDEST, PUSH0, PUSH2, PUSH32 = 0x50, 0x56, 0x5B, 0x5F, 0x61, 0x7F
SHUFFLES = range(0x5F, 0xA0)  # PUSH, DUP and SWAP
PANIC, ERROR_STRING = "0x4e487b71", "0x08c379a0"


def does_work(opcode: int) -> bool:
    """The source map is least sure of the instructions that only move data or jump."""
    return opcode not in SHUFFLES and opcode not in (JUMP, JUMPDEST, POP)


WORD_MASK = 2**256 - 1
ADD, MUL, SUB, DIV, LT, GT, SLT, SGT, EQ, ISZERO = 1, 2, 3, 4, 0x10, 0x11, 0x12, 0x13, 0x14, 0x15
DIVISIONS = range(4, 8)  # DIV, SDIV, MOD and SMOD
SDIV, SMOD = 5, 7
SIGNEXTEND, AND, OR, XOR, SHL, SHR, SAR = 0x0B, 0x16, 0x17, 0x18, 0x1B, 0x1C, 0x1D
KECCAK256, ADDRESS, CALLER, EXTCODESIZE, RETURNDATASIZE = 0x20, 0x30, 0x33, 0x3B, 0x3D
TIMESTAMP, NUMBER, CHAINID = 0x42, 0x43, 0x46
TLOAD, TSTORE, DUP1, SWAP1, LOG0 = 0x5C, 0x5D, 0x80, 0x90, 0xA0
BALANCE, SELFBALANCE = 0x31, 0x47


def signed(number: int, bits: int = 256) -> int:
    return number - (1 << bits) if number >> bits - 1 else number


def signed_division(a: int, b: int) -> int:
    """It rounds toward zero, where Python's rounds down."""
    quotient = abs(signed(a)) // abs(signed(b)) if b else 0
    return quotient if (signed(a) < 0) == (signed(b) < 0) else -quotient


def sign_extended(size: int, number: int) -> int:
    bits = 8 * min(size + 1, 32)
    return signed(number % (1 << bits), bits)


# By opcode: how many operands it takes, and what it makes of them.
ARITHMETIC: dict[int, tuple[int, Callable[..., int]]] = {
    ADD: (2, lambda a, b: a + b),
    MUL: (2, lambda a, b: a * b),
    SUB: (2, lambda a, b: a - b),
    DIV: (2, lambda a, b: a // b if b else 0),
    SDIV: (2, signed_division),
    0x06: (2, lambda a, b: a % b if b else 0),  # MOD
    SMOD: (2, lambda a, b: a - signed_division(a, b) * b if b else 0),
    0x08: (3, lambda a, b, n: (a + b) % n if n else 0),  # ADDMOD
    0x09: (3, lambda a, b, n: a * b % n if n else 0),  # MULMOD
    0x0A: (2, lambda a, b: pow(a, b, 2**256)),  # EXP
    SIGNEXTEND: (2, sign_extended),
    LT: (2, lambda a, b: a < b),
    GT: (2, lambda a, b: a > b),
    SLT: (2, lambda a, b: signed(a) < signed(b)),
    SGT: (2, lambda a, b: signed(a) > signed(b)),
    EQ: (2, lambda a, b: a == b),
    ISZERO: (1, lambda a: a == 0),
    AND: (2, lambda a, b: a & b),
    OR: (2, lambda a, b: a | b),
    XOR: (2, lambda a, b: a ^ b),
    0x19: (1, lambda a: ~a),  # NOT
    0x1A: (2, lambda index, a: a >> 8 * (31 - index) & 0xFF if index < 32 else 0),  # BYTE
    SHL: (2, lambda bits, a: a << min(bits, 256)),
    SHR: (2, lambda bits, a: a >> min(bits, 256)),
    SAR: (2, lambda bits, a: signed(a) >> min(bits, 256)),
    0x1E: (1, lambda a: 256 - a.bit_length()),  # CLZ
}
# These ask about an account or a block: BALANCE, EXTCODESIZE, EXTCODEHASH, BLOCKHASH, BLOBHASH.
ASK_ABOUT_SOMETHING = (0x31, 0x3B, 0x3F, 0x40, 0x49)
# ORIGIN, GASPRICE, what describes the block, SELFBALANCE, PC, MSIZE and GAS.
ASK_THE_ENVIRONMENT = (0x32, 0x3A, *range(0x41, 0x49), 0x4A, 0x58, 0x59, 0x5A)
