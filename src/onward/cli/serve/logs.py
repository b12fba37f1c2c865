"""The server's log, on standard error: lines to read, or one JSON object a line."""

import json
import logging
from datetime import UTC, datetime

from onward.cli.output import printable, without_passwords
from onward.settings import Settings


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        lines = [f"{self.formatTime(record, '%Y-%m-%d %H:%M:%S')} {record.levelname:<7} {record.getMessage()}"]
        if record.exc_info:
            lines += [f"    {line}" for line in self.formatException(record.exc_info).splitlines()]
        return "\n".join(printable(without_passwords(line)) for line in lines)


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="microseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "process": record.process,
            "message": without_passwords(record.getMessage()),
        }
        if record.exc_info:
            entry["exception"] = without_passwords(self.formatException(record.exc_info))
        return json.dumps(entry)


def start_logging(settings: Settings) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if settings.log_format == "json" else _Text())
    # Libraries stay at warnings: below that they log whole URLs and frames, which can hold secrets.
    logging.basicConfig(handlers=[handler], level=logging.ERROR if settings.log_level == "error" else logging.WARNING)
    logging.getLogger("onward").setLevel(settings.log_level.upper())
    logging.captureWarnings(True)
