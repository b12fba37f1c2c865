"""Every setting. Each is read from the variable `ONWARD_<NAME>`; lists are separated by commas."""

import ipaddress
import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from onward.errors import Error

Count = Annotated[int, Meta(ge=0, le=2**31)]
Positive = Annotated[int, Meta(ge=1, le=2**31)]
Seconds = Annotated[float, Meta(ge=0, le=2**31)]


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    database: str = ""
    postgres_schema: Annotated[str, Meta(pattern=r"^[a-z_][a-z0-9_]{0,62}\Z")] = "onward"
    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = 8000
    public_base_url: Annotated[str, Meta(pattern=r"^(https?://[!-~]+)?\Z")] = ""
    environment: str = "development"
    log_format: Literal["text", "json"] = "text"
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    cors_origins: tuple[str, ...] = ()
    demo_mode: bool = False

    default_heartbeat_timeout_seconds: Positive = 120
    min_heartbeat_timeout_seconds: Positive = 5
    max_heartbeat_timeout_seconds: Positive = 86_400
    default_lease_seconds: Positive = 300
    min_lease_seconds: Positive = 10
    max_lease_seconds: Positive = 3600
    suspect_grace_seconds: Seconds = 30
    link_grace_seconds: Seconds = 1
    outage_seconds: Annotated[float, Meta(ge=1)] = 2
    sweep_interval_seconds: Annotated[float, Meta(gt=0, le=3600)] = 0.25

    default_max_recoveries: Annotated[int, Meta(ge=0, le=50)] = 3
    min_score_for_resume: Annotated[int, Meta(ge=0, le=100)] = 50
    checkpoint_schema_versions: tuple[str, ...] = ("1.0",)

    max_request_bytes: Positive = 1_048_576
    default_page_size: Positive = 25
    max_page_size: Positive = 100
    max_waiting_writes: Positive = 4096
    max_waiting_bytes: Positive = 128 * 1_048_576
    rate_limit_requests: Count = 60_000
    rate_limit_unauthenticated_requests: Positive = 120
    rate_limit_window_seconds: Positive = 60

    artifact_max_bytes: Positive = 26_214_400
    artifact_timeout_seconds: Seconds = 10
    artifact_allow_private_networks: bool = False
    s3_bucket: str = ""
    s3_endpoint_url: str = ""
    s3_region: str = ""
    upload_url_seconds: Annotated[int, Meta(ge=1, le=604_800)] = 900  # S3 refuses a signature that lasts longer

    model_url: Annotated[str, Meta(pattern=r"^(https?://[!-~]+)?\Z")] = ""
    model_name: str = ""
    model_api_key: str = ""
    model_timeout_seconds: Seconds = 30
    model_evidence_characters: Positive = 100_000

    def __post_init__(self) -> None:
        for name in ("lease_seconds", "heartbeat_timeout_seconds"):
            if getattr(self, f"min_{name}") > getattr(self, f"max_{name}"):
                raise Error(f"ONWARD_MIN_{name.upper()} is above ONWARD_MAX_{name.upper()}. Change one of them.")
        if self.demo_mode and not is_loopback(self.host):
            raise Error(f"Demo mode needs no key, so it will not listen on {self.host}. Use 127.0.0.1, or turn it off.")

    @classmethod
    def from_environment(cls, **overrides: Any) -> "Settings":
        """Read the variables. An override that is not None, such as a command-line option, wins."""
        values: dict[str, Any] = {}
        for field in msgspec.structs.fields(cls):
            if text := os.environ.get(f"ONWARD_{field.name.upper()}", "").strip():
                is_list = isinstance(field.default, tuple)
                values[field.name] = [item.strip() for item in text.split(",") if item.strip()] if is_list else text
        values |= {name: value for name, value in overrides.items() if value is not None}
        try:
            return msgspec.convert(values, cls, strict=False)
        except msgspec.ValidationError as error:
            problem, name = re.split(r" - at `\$\.(\w+)", str(error))[:2]
            raise Error(f"ONWARD_{name.upper()} cannot be {values[name]!r}: {problem}. Correct or unset it.") from None

    @property
    def target(self) -> str:
        return self.database or str(home() / "onward.db")


def server_url() -> str:
    """The server that clients use when they are given no target; empty if there is none."""
    return os.environ.get("ONWARD_URL", "").strip()


def home() -> Path:
    if folder := os.environ.get("ONWARD_HOME"):
        return Path(folder).expanduser()
    import platformdirs

    return platformdirs.user_data_path("onward")


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
