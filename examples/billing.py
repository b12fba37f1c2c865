"""Bills three customers, and none of them twice, wherever it is killed.

CRASH_AFTER=Birch python examples/billing.py    # dies with Birch charged and nothing recorded
python examples/billing.py                      # finds that charge, and goes on to Cobalt
onward show invoices-2027-01
"""

from functools import partial

import payments

import onward


def list_customers() -> list[str]:
    print("Listing customers")
    return ["Acme", "Birch", "Cobalt"]


def charge(customer: str, key: str) -> dict[str, str]:
    return payments.charge(customer, idempotency_key=key)


def bill(work: onward.Work) -> None:
    for customer in work.step("list customers", list_customers):
        work.effect(f"charge {customer}", partial(charge, customer), check=payments.find)


if __name__ == "__main__":
    with (
        onward.connect() as client,
        client.work("invoices-2027-01", objective="Bill January", tags=["billing"]) as work,
    ):
        bill(work)
    print("January is billed")
