"""Waits for billing work whose holder is gone, or that was submitted, and finishes it.

python examples/standby.py &
CRASH_AFTER=Birch python examples/billing.py
"""

from billing import bill

import onward

with onward.connect() as client:
    if work := client.take(tags=["billing"], wait=60):
        with work:
            print(work.brief())
            bill(work)
        print(f"Finished {work.name}")
    else:
        print("No billing work came within a minute")
