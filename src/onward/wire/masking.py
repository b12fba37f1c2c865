"""Finds API keys and lease tokens in text. Only their exact shape counts, so `release_notes_...` is left alone."""

import re

MASK = "[REDACTED]"
# 32 random bytes in URL-safe base64: 43 characters, of both cases, the last of which ends in two zero bits.
_SECRET = re.compile(
    r"(nrb_|(?<!re)lease_)(?=[\w-]{0,42}[A-Z])(?=[\w-]{0,42}[a-z])[\w-]{42}[AEIMQUYcgkosw048](?![A-Za-z0-9])", re.ASCII
)


def mask(text: str) -> str:
    return _SECRET.sub(rf"\1{MASK}", text) if "nrb_" in text or "lease_" in text else text
