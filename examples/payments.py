"""A stand-in for a payment service, for the other examples. Each charge is a line of payments.jsonl.

It charges as often as it is asked to. With CRASH_AFTER=CUSTOMER it kills its caller just after that charge.
"""

import json
import os
import signal
from pathlib import Path

FILE = Path("payments.jsonl")


def charge(customer: str, *, idempotency_key: str) -> dict[str, str]:
    payment = {"customer": customer, "key": idempotency_key}
    with FILE.open("a") as file:
        print(json.dumps(payment), file=file)
    print(f"Charged {customer}", flush=True)
    if customer == os.environ.get("CRASH_AFTER"):
        os.kill(os.getpid(), signal.SIGKILL)
    return payment


def find(key: str) -> dict[str, str] | None:
    payments = map(json.loads, FILE.read_text().splitlines() if FILE.exists() else [])
    return next((payment for payment in payments if payment["key"] == key), None)
