"""The durability capability: model requests become steps of the current work, and tool calls become effects."""

import uuid
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any

from pydantic_ai import AgentRunResult, RunContext
from pydantic_ai.capabilities import WrapRunHandler
from pydantic_ai.durable_exec import (
    JSON_CODEC,
    BaseDurabilityCapability,
    BoundDurableOperation,
    CapabilityOperationParams,
    DurabilityEngineSpec,
    DurableOperation,
    DurableOperationId,
    JournalCallableOperationBackend,
    ModelRequestId,
    RoleBasedOperationConfig,
    ToolsetCallToolId,
    WorkspaceCallParams,
)
from pydantic_ai.tools import AgentDepsT

from onward import InDoubt, LeaseLost, current_work
from onward.pydantic_ai.journal import Journal, digest, held

#: A tool's `metadata`, if running it twice does no harm. Its calls are then steps, which are never in doubt.
SAFE_TO_REPEAT = {"onward": {"safe_to_repeat": True}}

Config = dict[str, Any]


@dataclass(init=False)
class OnwardDurability(BaseDurabilityCapability[AgentDepsT]):
    """Records an agent's runs in the work whose `with` block they are in. Outside any work it does nothing."""

    engine_spec = DurabilityEngineSpec(
        engine_name="Onward",
        durable_unit_noun="step",
        durable_container_noun="work",
        codec=JSON_CODEC,
        tool_config_key="onward",
        nondeterminism_error_types=(InDoubt, LeaseLost),  # these must end the run, not be told to the model
    )

    @property
    def in_durable_context(self) -> bool:
        return current_work() is not None

    def get_durable_operation_backend(self) -> "Backend":
        return Backend(self.name, self.default_model_id)

    def get_default_run_id(self) -> str | None:
        if not self.in_durable_context:
            return None
        held()[1].drawn_ids.add(run_id := str(uuid.uuid4()))
        return run_id

    async def wrap_run(self, ctx: RunContext[AgentDepsT], *, handler: WrapRunHandler) -> AgentRunResult[Any]:
        if not self.in_durable_context:
            return await handler()
        journal = await Journal.of(self.name, ctx)
        try:
            result = await super().wrap_run(ctx, handler=handler)
        except BaseException:
            journal.abandon()
            raise
        await journal.end()
        return result


class Backend(JournalCallableOperationBackend[Config]):
    def __init__(self, agent_name: str, default_model_id: str | None) -> None:
        config = RoleBasedOperationConfig[Config](model={}, event={}, capability={}, tool={}, resolve_tool=_marks)
        super().__init__(agent_name=agent_name, default_model_id=default_model_id, config=config)
        self.agent_name = agent_name

    def bind(self, operation: DurableOperation[Any, Any, Any]) -> BoundDurableOperation[Any, Any, Any]:
        return super().bind(replace(operation, cache_identity=WholeParameters()))

    async def execute(
        self,
        *,
        operation_id: DurableOperationId,
        name: str,
        body: Callable[[], Awaitable[object]],
        cache_key: tuple[Any, ...],
        config: Config,
    ) -> object:
        (params,) = cache_key
        ctx = getattr(params, "ctx", None) or params.run_context
        journal, is_tool = await Journal.of(self.agent_name, ctx), isinstance(operation_id, ToolsetCallToolId)
        if is_tool:
            what = f"tool {params.name}"
        elif isinstance(operation_id, ModelRequestId):
            what = "model"  # whichever answered: after a fallback, a replay must not ask the first choice again
        else:
            what = name.removeprefix(f"{self.agent_name}__") + _arguments(params, ctx)

        async def recorded() -> object:
            return {"pydantic_ai": await body()}

        what = f"{ctx.run_step} {what} {ctx.tool_call_id or ''}".rstrip()
        result = await journal.record(what, recorded, is_effect=is_tool and not config.get("safe_to_repeat"))
        if isinstance(result, dict) and result.keys() == {"pydantic_ai"}:
            return result["pydantic_ai"]
        return {"kind": "tool_return", "result": result}  # a person resolved the doubt, and gave the plain result


class WholeParameters:
    """Hands `execute` an operation's parameters, whose run context says where in the run it is."""

    def project(self, params: object) -> tuple[object, ...]:
        return (params,)


def _marks(operation_id: DurableOperationId, tool: Any, tool_name: str) -> Config:
    marks = (tool.tool_def.metadata or {}).get("onward") if tool else None
    return marks if isinstance(marks, dict) else {}


def _arguments(params: object, ctx: RunContext[Any]) -> str:
    """Tells apart a capability's calls that overlap. Only plain arguments are sure to be the same in a replay."""
    if isinstance(params, CapabilityOperationParams):
        given = params.arguments
    elif isinstance(params, WorkspaceCallParams):
        given = vars(params.call)
    else:
        return ""
    plain = [value for value in given.values() if isinstance(value, (str, int))]
    return " " + digest([value for value in plain if value not in (ctx.run_id, ctx.conversation_id)])
