"""Artifacts: where a result lives and what its digest is. Fetching happens outside, and only its outcome comes here."""

from typing import NamedTuple

from msgspec.structs import replace

from onward.errors import Refusal
from onward.rules.ledger import Ledger
from onward.rules.recovery.authority import held
from onward.rules.recovery.context import rescore
from onward.rules.recovery.deadlines import changing, find
from onward.rules.recovery.events import emit
from onward.rules.recovery.model import FINAL, Artifact, File, Workflow
from onward.rules.recovery.transitions import note_progress
from onward.wire.base import stamp
from onward.wire.recovery import RegisterArtifact
from onward.wire.views import ArtifactView
from onward.wire.work import AttachFile

STORED_HERE = "onward:sha256/"


class Checked(NamedTuple):
    """What a fetch found."""

    error: str | None
    size_bytes: int | None
    content_type: str | None


class ArtifactChecked(NamedTuple):
    """A notice for the metrics."""

    result: str


def may_register(ledger: Ledger, request: RegisterArtifact) -> None:
    held(ledger, request.workflow_id, request.lease_token)


def register_artifact(ledger: Ledger, request: RegisterArtifact, checked: Checked | None = None) -> ArtifactView:
    workflow = held(ledger, request.workflow_id, request.lease_token)
    artifact = _new_artifact(ledger, workflow, request)
    if checked:
        content_type = artifact.content_type or (None if checked.error else checked.content_type)
        artifact = replace(_after_check(ledger, artifact, checked), content_type=content_type)
    _store(ledger, workflow, artifact)
    if artifact.verification_status == "failed":
        raise _failed(ledger, workflow, artifact)
    return artifact


def attach_file(ledger: Ledger, request: AttachFile, digest: str) -> ArtifactView:
    """Keep the bytes themselves. Attaching other content under a name replaces what that name held."""
    workflow = held(ledger, request.workflow_id, request.lease_token)
    for other in ledger.under(Artifact, workflow.id, request.name):
        if other.attached:
            if other.view.sha256 == digest:
                return other.view
            ledger.remove(other)
    registration = RegisterArtifact(
        workflow_id=workflow.id,
        name=request.name,
        storage_key=STORED_HERE + digest,
        sha256=digest,
        content_type=request.content_type,
        description=request.description,
    )
    checked = Checked(None, len(request.content), None)
    artifact = _after_check(ledger, _new_artifact(ledger, workflow, registration), checked)
    ledger.put(File(digest, request.content))
    _store(ledger, workflow, artifact, attached=True)
    note_progress(workflow, ledger.now)
    return artifact


def record_verification(ledger: Ledger, found: Artifact, checked: Checked) -> ArtifactView:
    workflow = find(ledger, found.view.workflow_id)
    stored = ledger.get(Artifact, *found.key())
    if stored is None or stored.view.id != found.view.id:
        raise no_artifact(found.view.id)
    artifact = _after_check(ledger, stored.view, checked)
    if workflow.status not in FINAL:
        workflow = changing(ledger, workflow)
        workflow.failed_artifacts += bool(checked.error) - (stored.view.verification_status == "failed")
        ledger.put(Artifact(stored.number, artifact))
        rescore(ledger, workflow)
        ledger.wake()
    if checked.error:
        raise _failed(ledger, workflow, artifact)
    return artifact


def no_artifact(artifact_id: str) -> Refusal:
    message = "This workflow has no such artifact. List its artifacts."
    return Refusal("ARTIFACT_NOT_FOUND", message, artifact_id=artifact_id)


def _new_artifact(ledger: Ledger, workflow: Workflow, request: RegisterArtifact) -> ArtifactView:
    return ArtifactView(
        id=ledger.new_id(),
        workflow_id=workflow.id,
        name=request.name,
        uri=request.uri,
        storage_key=request.storage_key,
        sha256=request.sha256,
        content_type=request.content_type,
        size_bytes=request.size_bytes,
        description=request.description,
        checkpoint_version=request.checkpoint_version or workflow.version or None,
        verification_status="unverified",
        verification_error=None,
        verified_at=None,
        produced_by_agent_id=ledger.caller.agent_id,
        created_at=stamp(ledger.now),
    )


def _after_check(ledger: Ledger, artifact: ArtifactView, checked: Checked) -> ArtifactView:
    ledger.announce(ArtifactChecked("failed" if checked.error else "verified"))
    if checked.error:
        return replace(artifact, verification_status="failed", verification_error=checked.error, verified_at=None)
    return replace(
        artifact,
        verification_status="verified",
        verification_error=None,
        verified_at=stamp(ledger.now),
        size_bytes=checked.size_bytes,
    )


def _store(ledger: Ledger, workflow: Workflow, artifact: ArtifactView, *, attached: bool = False) -> None:
    for other in ledger.under(Artifact, workflow.id, artifact.name):
        if other.view.verification_status == "failed":
            ledger.remove(other)
            workflow.failed_artifacts -= 1
        elif other.view.checkpoint_version == artifact.checkpoint_version:
            raise Refusal(
                "ARTIFACT_ALREADY_EXISTS",
                "Nothing was saved: that name is taken at this checkpoint version. Use another, or checkpoint first.",
                artifact_id=other.view.id,
                name=artifact.name,
                checkpoint_version=artifact.checkpoint_version,
            )
    workflow.last_artifact += 1
    ledger.put(Artifact(workflow.last_artifact, artifact, attached))
    if artifact.verification_status == "failed":
        workflow.failed_artifacts += 1
    else:
        metadata = {
            "artifact": artifact.name,
            "verification_status": artifact.verification_status,
            "sha256": artifact.sha256,
        }
        actor = ledger.caller.agent_id
        emit(ledger, workflow, "artifact_registered", metadata, actor=actor, version=artifact.checkpoint_version)


def _failed(ledger: Ledger, workflow: Workflow, artifact: ArtifactView) -> Refusal:
    """The failure is stored although the request is refused."""
    if workflow.status not in FINAL:
        metadata = {"artifact": artifact.name, "error": artifact.verification_error}
        emit(ledger, workflow, "artifact_verification_failed", metadata, actor=ledger.caller.agent_id)
    ledger.keep()
    return Refusal(
        "ARTIFACT_VERIFICATION_FAILED",
        f"The artifact failed verification: {artifact.verification_error}. Verify it again, or register a replacement.",
        artifact_id=artifact.id,
        error=artifact.verification_error,
    )
