"""Signatures and encryption."""

from typing import Any

from web3_wallet_tester.accounts import recover
from web3_wallet_tester.methods.call import Call, method
from web3_wallet_tester.requests import Category
from web3_wallet_tester.sign_in import summary_of_sign_in
from web3_wallet_tester.transactions import require_chain
from web3_wallet_tester.typed_data import TypedData, legacy_digest
from web3_wallet_tester.values import (
    cut,
    hex_bytes,
    hex_or_text,
    is_address,
)


@method("personal_sign", "eth_sign")
async def sign_message(call: Call) -> Any:
    """eth_sign adds the prefix too, as nodes do: a bare hash might be that of a transaction."""
    text, account = (call[0], call[1]) if call.method == "personal_sign" else (call[1], call[0])
    if is_address(text) and account is not None and not is_address(account):
        text, account = account, text  # MetaMask forgives that
    signer, message = call.signer(account), hex_or_text(text, "The message")
    text = message.decode(errors="replace")
    summary = summary_of_sign_in(text) or f"Sign {cut(text, 80)!r}"
    return await call.once_approved(
        Category.SIGN, summary, lambda _: signer.sign_message(message), signer, message=message
    )


@method("personal_ecRecover")
async def recover_signer(call: Call) -> str:
    return recover(hex_or_text(call[0], "The message"), hex_bytes(call[1], "The signature")).lower()


@method("eth_signTypedData", "eth_signTypedData_v3", "eth_signTypedData_v4")
async def sign_typed_data(call: Call) -> Any:
    if call.method == "eth_signTypedData" and isinstance(call[0], list):
        signer, data, digest = call.signer(call[1]), None, legacy_digest(call[0])
    else:
        signer, data = call.signer(call[0]), TypedData(call[1], 3 if "v3" in call.method else 4)
        digest = data.digest
        if data.chain_id is not None:
            require_chain(data.chain_id, call.wallet.node.chain_id, "The typed data")
    summary = f"Sign {data.primary_type} for {data.domain.get('name')}" if data else "Sign a list"
    return await call.once_approved(
        Category.SIGN, summary, lambda _: signer.sign_digest(digest), signer, typed_data=data
    )


@method("eth_getEncryptionPublicKey")
async def encryption_key(call: Call) -> Any:
    signer, summary = call.signer(call[0]), "Show the public encryption key"
    return await call.once_approved(
        Category.OTHER, summary, lambda _: signer.encryption_key(), signer
    )


@method("eth_decrypt")
async def decrypt(call: Call) -> Any:
    signer, envelope = call.signer(call[1]), hex_or_text(call[0], "The message")
    return await call.once_approved(
        Category.OTHER, "Decrypt", lambda _: signer.decrypt(envelope), signer
    )
