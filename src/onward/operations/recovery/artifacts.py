"""Artifacts and attached files. A fetch happens between two transactions, and holds no lock."""

from __future__ import annotations

import asyncio
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from typing import TYPE_CHECKING

from onward.engine.queries import recovery as queries
from onward.errors import Refusal
from onward.operations.operation import Operation, Reply
from onward.operations.recovery.workflows import HOLDER_ERRORS, W, found, its_workflow
from onward.outside import fetch, uploads
from onward.rules.recovery import artifacts as rules
from onward.settings import Settings
from onward.wire import recovery as wire
from onward.wire.base import Page
from onward.wire.views import ArtifactView, UploadUrl
from onward.wire.work import AttachFile, OnFile

if TYPE_CHECKING:
    from onward.operations.call import Call


async def register_artifact(call: Call, request: wire.RegisterArtifact) -> Reply:
    checked, settings = None, call.service.settings
    if request.uri:
        if replay := await call.rehearse(rules.may_register):
            return replay
        with _refusing_unsafe(request.uri):
            await fetch.guard(request.uri, allow_private=settings.artifact_allow_private_networks)
        if request.verify:
            if replay := await call.rehearse(rules.register_artifact):
                return replay
            checked = await _check(settings, request.uri, request.sha256)
    return await call.write(rules.register_artifact, checked)


async def verify_artifact(call: Call, request: wire.OnArtifact) -> Reply | ArtifactView:
    await found(call, request.workflow_id)
    artifact = await queries.artifact(call.service.store, request.workflow_id, request.artifact_id)
    if artifact is None:
        raise rules.no_artifact(request.artifact_id)
    if artifact.attached:
        return artifact.view  # its digest was taken from the bytes that Onward holds
    if not (artifact.view.uri and artifact.view.sha256):
        message = "There is nothing to check: this artifact lacks a `uri` or a `sha256`. Register it with both."
        raise Refusal("ARTIFACT_VERIFICATION_FAILED", message, artifact_id=request.artifact_id)
    checked = await _check(call.service.settings, artifact.view.uri, artifact.view.sha256)
    return await call.write(lambda ledger, _: rules.record_verification(ledger, artifact, checked))


async def _check(settings: Settings, url: str, expected: str | None) -> rules.Checked:
    with _refusing_unsafe(url):
        fetched = await fetch.fetch(
            url,
            allow_private=settings.artifact_allow_private_networks,
            max_bytes=settings.artifact_max_bytes,
            timeout_seconds=settings.artifact_timeout_seconds,
        )
    differs = None if fetched.sha256 == expected else f"its SHA-256 is {fetched.sha256}, not {expected}"
    return rules.Checked(fetched.error or differs, fetched.size_bytes, fetched.content_type)


@contextmanager
def _refusing_unsafe(url: str) -> Iterator[None]:
    try:
        yield
    except fetch.UnsafeUrl as unsafe:
        details = {"url": url, "host": unsafe.host} if unsafe.host else {"url": url}
        raise Refusal(
            "UNSAFE_ARTIFACT_URL", f"Nothing was saved: {unsafe.reason}", retry_after=None, **details
        ) from None


async def list_artifacts(call: Call, request: wire.ListArtifacts) -> Page[ArtifactView]:
    await found(call, request.workflow_id)
    return await queries.artifacts(call.service.store, request.workflow_id, request.cursor, request.limit or 2**31)


async def request_upload_url(call: Call, request: wire.RequestUpload) -> UploadUrl:
    await found(call, request.workflow_id)
    settings = call.service.settings
    if not settings.s3_bucket:
        raise Refusal(
            "STORAGE_BACKEND_DISABLED", "This server has no upload storage. Register a `uri`, or attach the file."
        )
    key = f"workflows/{request.workflow_id}/{secrets.token_hex(16)}/{request.name}"
    try:
        url = await asyncio.to_thread(
            uploads.upload_url,
            bucket=settings.s3_bucket,
            endpoint_url=settings.s3_endpoint_url or None,
            region=settings.s3_region or None,
            key=key,
            content_type=request.content_type,
            expires_seconds=settings.upload_url_seconds,
        )
    except uploads.CannotSign as cause:
        raise Refusal("STORAGE_BACKEND_DISABLED", f"No upload URL can be made: {cause}. Tell its operator.") from None
    return UploadUrl(url, "PUT", key, settings.upload_url_seconds)


async def attach_file(call: Call, request: AttachFile) -> Reply:
    digest = await asyncio.to_thread(sha256, request.content)
    return await call.write(rules.attach_file, digest.hexdigest())


async def get_file(call: Call, request: OnFile) -> Reply:
    await found(call, request.workflow_id)
    digest = request.sha256.lower()
    content = await queries.attached_file(call.service.store, request.workflow_id, rules.STORED_HERE + digest, digest)
    if content is None:
        raise Refusal(
            "ARTIFACT_NOT_FOUND", "No file with that digest is attached here. List the artifacts.", sha256=digest
        )
    # Agents wrote these bytes, so a browser must save them and never render them.
    headers = (("content-disposition", "attachment"), ("content-security-policy", "sandbox"))
    return Reply(content, content_type="application/octet-stream", headers=headers)


# fmt: off
OPERATIONS = [
    Operation(
        "register_artifact", f"POST {W}/artifacts", "Record where a result lives, and check its digest if asked.",
        "write", wire.RegisterArtifact, ArtifactView, handler=register_artifact, needs=its_workflow,
        status=201, token_compared=False, example={"name": "grants.csv", "storage_key": "results/grants.csv"},
        errors=f"{HOLDER_ERRORS} UNSAFE_ARTIFACT_URL ARTIFACT_ALREADY_EXISTS ARTIFACT_VERIFICATION_FAILED",
    ),
    Operation(
        "list_artifacts", f"GET {W}/artifacts", "List artifacts, oldest first; all of them unless `limit` is given.",
        "read", wire.ListArtifacts, Page[ArtifactView], handler=list_artifacts,
    ),
    Operation(
        "verify_artifact", f"POST {W}/artifacts/{{artifact_id}}/verify", "Fetch an artifact and check its digest.",
        "write", wire.OnArtifact, ArtifactView, handler=verify_artifact,
        errors="ARTIFACT_NOT_FOUND ARTIFACT_VERIFICATION_FAILED UNSAFE_ARTIFACT_URL",
    ),
    Operation(
        "request_upload_url", f"POST {W}/artifacts/upload-url", "Get a pre-signed URL to upload a file to S3.",
        "write", wire.RequestUpload, UploadUrl, handler=request_upload_url,
        errors="STORAGE_BACKEND_DISABLED", example={"name": "grants.csv", "content_type": "text/csv"},
    ),
    Operation(
        "attach_file", f"POST {W}/files", "Store a file of up to 32 MiB, sent in base64, as a verified artifact.",
        "write", AttachFile, ArtifactView, handler=attach_file, needs=its_workflow, opaque="content",
        status=201, token_compared=False, errors=f"{HOLDER_ERRORS} ARTIFACT_ALREADY_EXISTS",
        example={"name": "note.txt", "content": "aGVsbG8K"},
    ),
    Operation(
        "get_file", f"GET {W}/files/{{sha256}}", "Download an attached file.",
        "read", OnFile, bytes, handler=get_file, errors="ARTIFACT_NOT_FOUND",
    ),
]
# fmt: on
