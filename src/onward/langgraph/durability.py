"""By default LangGraph starts a node before the last one is saved, and a kill would then repeat that one.

It gives a saver no say in that. So inside held work, and only for a graph on our saver, we change the default.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

from langgraph.pregel import Pregel

from onward import current_work

DURABILITY = "__pregel_durability"


def default_to_sync_for(saver_class: type) -> None:
    def defaulting(stream: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(stream)
        def call(graph: Any, input: Any, config: Any = None, **options: Any) -> Any:
            if isinstance(graph.checkpointer, saver_class) and current_work() and not _is_chosen(config, options):
                options["durability"] = "sync"
            return stream(graph, input, config, **options)

        return call

    for name in ("stream", "astream"):  # every way to run a graph ends in one of these
        setattr(Pregel, name, defaulting(getattr(Pregel, name)))


def _is_chosen(config: Any, options: dict[str, Any]) -> bool:
    in_config = DURABILITY in (config or {}).get("configurable", {})
    return in_config or any(options.get(name) is not None for name in ("durability", "checkpoint_during"))
