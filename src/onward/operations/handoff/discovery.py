"""The PowerContext protocol: what its clients ask about a server before they use it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from onward.errors import Error
from onward.operations import admin
from onward.operations.call import encode
from onward.operations.operation import Operation, Reply
from onward.rules.ledger import Ledger
from onward.rules.scopes import random_fact
from onward.version import __version__
from onward.wire.base import Nothing, Object
from onward.wire.handoff import Principal
from onward.wire.handoff_scopes import NoInput

if TYPE_CHECKING:
    from onward.operations.call import Call

FIRST_VERSION = {"major": 1, "minor": 0}


def access_principal(ledger: Ledger, request: NoInput) -> Object:
    return {
        "principal": Principal(id=ledger.caller.agent_id),
        "mode": "enforced",
        "resource_kinds": ["server", "scope", "artifact"],
        "provider_capabilities": {
            "safe_resource_filtering": True,
            "multi_requirement_check": False,
            "relationship_management": False,
            "group_subjects": False,
            "multi_principal": True,
            "max_direct_resource_keys": 100,
        },
        "artifact_families": [
            {
                "family": "handoff",
                "enabled": True,
                "share_unit": "artifact",
                "actions": ["artifact.read", "handoff.acknowledge", "handoff.evidence.inspect"],
                "grantable_roles": ["handoff.receiver", "handoff.viewer"],
            }
        ],
    }


def capabilities(ledger: Ledger, request: NoInput) -> Object:
    return {
        "source_types": ["content"],
        "artifact_families": ["handoff"],
        "memory_extraction": False,
        "handoff_generation": bool(ledger.settings.model_url),
        "search_modes": [],
        "context_versions": ["powercontext.prepared-context.v1"],
    }


def server_info(ledger: Ledger, request: NoInput) -> Object:
    features = {
        "access.principal": ["get_access_principal"],
        "scope.selection": ["list_scopes", "get_scope", "get_default_scope"],
    }
    return {
        "schema_version": FIRST_VERSION,
        "product": "powercontext",  # the protocol's client refuses any other
        "implementation": "onward",
        "server_id": random_fact(ledger, "server_id"),
        "package_version": __version__,
        "api_contract_version": {"major": 1, "minor": 4},
        "feature_contracts": {name: {"version": FIRST_VERSION, "operations": each} for name, each in features.items()},
    }


def liveness(ledger: Ledger, request: Nothing) -> Object:
    return {"status": "ok"}


async def readiness(call: Call, request: Nothing) -> Reply:
    try:
        await admin.readiness(call, request)
    except Error:
        return Reply(encode({"status": "not_ready", "checks": {"database": "unavailable"}}), status=503)
    return Reply(encode({"status": "ready", "checks": {"database": "ready"}}))


# fmt: off
OPERATIONS = [
    Operation(
        "get_access_principal", "GET /v1/access/me", "Learn the name under which this key accepts handoffs.",
        "read", NoInput, Object, access_principal,
    ),
    Operation(
        "get_capabilities", "GET /v1/capabilities", "Learn what is served, and whether a model can draft.",
        "read", NoInput, Object, capabilities,
    ),
    Operation(
        "get_server_info", "GET /v1/server-info", "Learn the protocol's version and this deployment's id.",
        "read", NoInput, Object, server_info,
    ),
    Operation("get_liveness", "GET /health/live", "Is the process up?", "open", Nothing, Object, liveness),
    Operation("get_readiness", "GET /health/ready", "Can it serve?", "open", Nothing, Object, handler=readiness),
]
# fmt: on
