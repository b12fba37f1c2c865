"""Reads a URL that an agent gave us, without becoming a way into our own network."""

import asyncio
import hashlib
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

import msgspec

from onward.outside.addresses import is_public

if TYPE_CHECKING:
    import httpx2

_GUARD_DNS_SECONDS = 2
_MAX_CONTENT_TYPE_LENGTH = 128
_MAX_ERROR_LENGTH = 300
_HOST = re.compile(r"[\w.:-]+", re.ASCII)

# A lookup cannot be cancelled, so stuck ones would use up the threads that commits and reads run on.
_lookups = ThreadPoolExecutor(16, thread_name_prefix="onward-dns")


class UnsafeUrl(Exception):
    """The URL may not be fetched. `host` is set when its address is the reason."""

    def __init__(self, reason: str, host: str | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.host = host


class Fetched(msgspec.Struct):
    """What a URL held, or else `error`."""

    sha256: str | None = None
    size_bytes: int | None = None
    content_type: str | None = None
    error: str | None = None


async def guard(url: str, *, allow_private: bool) -> None:
    """Raises UnsafeUrl for a URL that is malformed or leads to a private network."""
    target = _parse(url)
    if allow_private:
        return
    try:
        async with asyncio.timeout(_GUARD_DNS_SECONDS):
            await _checked_addresses(target, allow_private=False)
    except OSError:
        pass  # A host that does not resolve in time is not unsafe: every fetch checks it again.


async def fetch(url: str, *, allow_private: bool, max_bytes: int, timeout_seconds: float) -> Fetched:
    """Digests the body of one GET. Raises UnsafeUrl; any other failure is reported in the result."""
    import httpx2

    target = _parse(url)
    try:
        async with asyncio.timeout(timeout_seconds):
            *others, last = await _checked_addresses(target, allow_private=allow_private)
            for address in others:
                try:
                    return await _digest(target, address, max_bytes, timeout_seconds / (len(others) + 1))
                except (httpx2.ConnectError, httpx2.ConnectTimeout):
                    continue
            return await _digest(target, last, max_bytes, None)
    except TimeoutError:
        return Fetched(error=f"The download did not finish within {timeout_seconds:g} s.")
    except socket.gaierror:
        return Fetched(error="The host name does not resolve.")
    except (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError) as error:
        return Fetched(error=f"The download failed: {error!a}"[:_MAX_ERROR_LENGTH])


def _parse(url: str) -> "httpx2.URL":
    # The client's own parser, so that what is checked and what is fetched cannot differ.
    import httpx2

    try:
        target = httpx2.URL(url)
        host = target.raw_host.decode("ascii")
    except (httpx2.InvalidURL, ValueError):
        raise UnsafeUrl("The URL is malformed.") from None
    if target.scheme not in ("http", "https"):
        raise UnsafeUrl("The URL must start with http:// or https://.")
    if not _HOST.fullmatch(host):
        raise UnsafeUrl("The URL has no valid host.")
    if target.port is not None and not 0 < target.port < 65536:
        raise UnsafeUrl("The URL's port must be between 1 and 65535.")
    return target


async def _checked_addresses(target: "httpx2.URL", *, allow_private: bool) -> list[str]:
    found = await asyncio.get_running_loop().run_in_executor(
        _lookups, lambda: socket.getaddrinfo(target.raw_host, None, type=socket.SOCK_STREAM)
    )
    addresses = list(dict.fromkeys(str(entry[4][0]) for entry in found))
    if not allow_private and not all(map(is_public, addresses)):
        raise UnsafeUrl("The URL's host is not on the public internet.", target.raw_host.decode())
    return addresses


async def _digest(target: "httpx2.URL", address: str, max_bytes: int, connect_seconds: float | None) -> Fetched:
    import httpx2

    trusted = await asyncio.to_thread(httpx2.create_ssl_context)  # Reads the disk, and honours SSL_CERT_FILE.
    # No proxy from the environment: what is public from here may be private from there.
    client = httpx2.AsyncClient(verify=trusted, trust_env=False, timeout=httpx2.Timeout(None, connect=connect_seconds))
    # Connect to the address that was checked: a second lookup could answer with a private one.
    request = client.stream(
        "GET",
        target.copy_with(host=address),
        headers={"Host": target.netloc.decode(), "Accept-Encoding": "identity"},
        extensions={"sni_hostname": target.raw_host.decode()},
    )
    async with client, request as response:
        if response.status_code != 200:
            return Fetched(error=f"The host answered {response.status_code}; only 200 counts.")
        digest, size = hashlib.sha256(), 0
        async for chunk in response.aiter_raw():  # Raw: nothing is decompressed, so the limit bounds the work.
            size += len(chunk)
            if size > max_bytes:
                return Fetched(error=f"The file is larger than the limit of {max_bytes} bytes.")
            digest.update(chunk)
    content_type = response.headers.get("content-type", "")
    usable = 0 < len(content_type) <= _MAX_CONTENT_TYPE_LENGTH and content_type.isprintable()
    return Fetched(digest.hexdigest(), size, content_type if usable else None)
