"""The outside world of the demo. Like a careless payment service, it charges as often as it is asked to."""

import json
from pathlib import Path
from typing import Any

INVOICES = {"Acme": 120, "Birch": 80, "Cobalt": 450, "Dune": 95}


class Bank:
    def __init__(self, folder: Path) -> None:
        self._log = folder / "bank.jsonl"
        self._log.touch()

    def customers(self) -> list[str]:
        self._append({"request": "customers"})
        return list(INVOICES)

    def charge(self, customer: str, key: str) -> str:
        receipt = f"receipt {len(self.requests('charge')) + 1}"
        self._append({"request": "charge", "customer": customer, "key": key, "receipt": receipt})
        return receipt

    def find(self, key: str) -> str | None:
        return next((charge["receipt"] for charge in self.requests("charge") if charge["key"] == key), None)

    def requests(self, kind: str) -> list[dict[str, Any]]:
        return [entry for entry in map(json.loads, self._log.read_text().splitlines()) if entry["request"] == kind]

    def _append(self, entry: dict[str, str]) -> None:
        with self._log.open("a") as log:
            print(json.dumps(entry), file=log)
