"""Finds API keys and lease tokens in text. Only their exact shape counts, so `release_notes_...` is left alone."""

import re

MASK = "[REDACTED]"
# 32 random bytes in URL-safe base64: 43 characters, of both cases, the last of which ends in two zero bits.
_RANDOM = r"(?=[\w-]{0,42}[A-Z])(?=[\w-]{0,42}[a-z])[\w-]{42}[AEIMQUYcgkosw048]"
_HANDLE = r"[0-9a-f]{12}[a-z2-7]{16}"  # over MCP, it stands for a lease token
_SECRET = re.compile(rf"(?:(nrb_|(?<!re)lease_){_RANDOM}|(wk_){_HANDLE})(?![A-Za-z0-9])", re.ASCII)


def mask(text: str) -> str:
    return _SECRET.sub(rf"\1\2{MASK}", text) if "nrb_" in text or "lease_" in text or "wk_" in text else text
