"""Every error code: its HTTP status, whether a retry can help, its cause and its remedy."""

from typing import NamedTuple

from onward.errors import Error
from onward.wire.base import ErrorBody, Problem


class Code(NamedTuple):
    status: int
    cause: str
    remedy: str
    retryable: bool = False


CODES = {
    "BAD_REQUEST": Code(400, "The cursor is not one that this list issued.", "List again without a cursor."),
    "UNAUTHENTICATED": Code(401, "The key is missing, unknown or revoked.", "Send `Authorization: Bearer <key>`."),
    "FORBIDDEN": Code(403, "The work is another agent's, or the key may not do this.", "Use a key that may."),
    "NOT_LEASE_HOLDER": Code(403, "The lease token is missing, unknown or another agent's.", "Send your own token."),
    "ADMIN_REQUIRED": Code(403, "Only an admin key may do this.", "Ask an administrator."),
    "NOT_FOUND": Code(404, "No route has this path.", "See /docs."),
    "WORKFLOW_NOT_FOUND": Code(404, "No workflow has this id or name.", "List the workflows."),
    "CHECKPOINT_NOT_FOUND": Code(404, "No checkpoint has this version.", "List the checkpoints."),
    "CLAIM_NOT_FOUND": Code(404, "No claim is active.", "Read the workflow's status."),
    "ARTIFACT_NOT_FOUND": Code(404, "This workflow has no such artifact or file.", "List its artifacts."),
    "STEP_NOT_FOUND": Code(404, "No step or effect in doubt has this name.", "List the steps."),
    "SCOPE_NOT_FOUND": Code(404, "No scope that this key may see has this id.", "List the scopes."),
    "API_KEY_NOT_FOUND": Code(404, "The agent has no live key.", "List the keys, or create one."),
    "HTTP_405": Code(405, "The path does not take this method.", "See /docs."),
    "CLAIM_ALREADY_HELD": Code(409, "A claim is active.", "Wait, or take other work.", retryable=True),
    "WORKFLOW_HELD": Code(409, "The work is on hold.", "Wait, or follow the message.", retryable=True),
    "WORKFLOW_NOT_RECOVERABLE": Code(409, "The status does not allow a claim or a resume.", "Take other work."),
    "INVALID_STATE_TRANSITION": Code(409, "The status forbids this action.", "Read the workflow again."),
    "STALE_CHECKPOINT_VERSION": Code(409, "The version sent is not the current one.", "Read the latest checkpoint."),
    "FENCING_TOKEN_STALE": Code(409, "The work was claimed again after your claim.", "Stop this work."),
    "IDEMPOTENCY_KEY_REUSED": Code(409, "The key was used for a different request.", "Use a new key."),
    "WORKFLOW_ALREADY_COMPLETED": Code(409, "The workflow is complete already.", "Nothing more is needed."),
    "ARTIFACT_ALREADY_EXISTS": Code(409, "The name is taken at that checkpoint version.", "Use another name."),
    "API_KEY_ALREADY_EXISTS": Code(409, "The agent has a live key.", "Rotate or revoke it."),
    "STEP_ALREADY_RECORDED": Code(409, "The step has another result already.", "Use that result, or another name."),
    "EFFECT_IN_DOUBT": Code(409, "An effect has an intent and no result.", "Find out what happened and record it."),
    "EFFECT_NOT_SETTLED": Code(409, "The effect may still be under way.", "Wait, then check again.", retryable=True),
    "AMBIGUOUS_NAME": Code(409, "Several workflows match this name or id prefix.", "Give more of the id."),
    "LEASE_EXPIRED": Code(410, "Your claim has ended.", "Stop, and claim the work again.", retryable=True),
    "WORKFLOW_PRUNED": Code(410, "Work of this name ended and was pruned.", "Use a new name."),
    "REQUEST_TOO_LARGE": Code(413, "The body is over the limit.", "Keep large data in an artifact."),
    "SCHEMA_VALIDATION_FAILED": Code(422, "The JSON, a field or a parameter is wrong.", "See `violations`."),
    "DOMAIN_VALIDATION_FAILED": Code(422, "The context has blocking issues.", "Acknowledge them in the claim."),
    "COMPLETION_REQUIREMENTS_NOT_MET": Code(422, "The work is not ready to complete.", "See `unmet_requirements`."),
    "UNSUPPORTED_SCHEMA_VERSION": Code(422, "The checkpoint schema is unknown.", "Use one of `supported`."),
    "ARTIFACT_VERIFICATION_FAILED": Code(422, "The fetch failed or the digest differs.", "Mend it or replace it."),
    "UNSAFE_ARTIFACT_URL": Code(422, "The URL is malformed or not public.", "Use a public http(s) URL."),
    "LIMIT_REACHED": Code(422, "The workflow holds as many of these as it may.", "See the message."),
    "RATE_LIMITED": Code(429, "Too many requests in this window.", "Wait `retry_after_seconds`.", retryable=True),
    "INTERNAL_ERROR": Code(500, "Onward has a bug.", "Report it with the request id."),
    "STORAGE_BACKEND_DISABLED": Code(501, "No upload storage is set up.", "Set ONWARD_S3_BUCKET on the server."),
    "SERVICE_UNAVAILABLE": Code(503, "The database is away, or the server is overloaded.", "Retry.", retryable=True),
    # Handoffs. Under /v1 every code is spelled as that protocol spells it: see `onward.wire.protocols`.
    "PAGE_SIZE_OUT_OF_RANGE": Code(400, "`limit` is not from 1 to 100.", "Ask for a smaller page."),
    "SOURCE_NOT_FOUND": Code(404, "The scope has no such source or contract.", "List its sources."),
    "HANDOFF_NOT_FOUND": Code(404, "The work has no such handoff.", "List the handoffs."),
    "HANDOFF_EVIDENCE_NOT_FOUND": Code(404, "A citation names nothing in this scope.", "Capture it first."),
    "SOURCE_CONFLICT": Code(409, "The `source_id` is taken by different content.", "Use a new one."),
    "REVISION_CONFLICT": Code(409, "The handoff's `base` is not the newest revision.", "Prepare it again."),
    "RECEIPT_IDENTITY": Code(409, "The receipt's `source_id` belongs to another identity.", "Use a new one."),
    "SCOPE_IDEMPOTENCY_CONFLICT": Code(409, "The key created a scope with other values.", "Use a new key."),
    "HANDOFF_ALREADY_ACCEPTED": Code(409, "Another receiver's acceptance stands.", "Take other work."),
    "HANDOFF_SUPERSEDED": Code(409, "A newer revision exists.", "Read that one, and answer it."),
    "HANDOFF_CLOSED": Code(409, "The offer has ended.", "Take the work from the queue, if it is there."),
    "HANDOFF_REPORT_TOO_LARGE": Code(413, "The report would be over 10 MiB.", "Select fewer scopes."),
    "INVALID_REQUEST": Code(422, "A field breaks a rule of the handoff protocol.", "See `field` and `reason`."),
    "INVALID_ACCESS_REQUEST": Code(422, "An acceptance names someone else.", "Accept under your own agent id."),
    "HANDOFF_NOT_CONFIRMED": Code(422, "A check failed or was not made.", "Mend the drift, or attest to it."),
    "INVALID_HANDOFF_GENERATION": Code(422, "The draft's receipt is not this server's.", "Remove `generation`."),
    "HANDOFF_GENERATION_UNAVAILABLE": Code(503, "No model is set up.", "Set ONWARD_MODEL_URL on the server."),
    "INFERENCE_UNAVAILABLE": Code(503, "The model failed, or its draft was unusable.", "Retry.", retryable=True),
    "INFERENCE_TIMEOUT": Code(503, "The model took too long.", "Retry.", retryable=True),
}


def error_body(error: Error, request_id: str) -> ErrorBody:
    retryable = CODES[error.code].retryable
    return ErrorBody(Problem(error.code, error.message, retryable, error.retry_after, error.details), request_id)
