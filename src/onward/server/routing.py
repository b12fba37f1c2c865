"""Finds the operation for a method and a path, and reads the path's and the query's values."""

from collections.abc import Iterable
from functools import cache
from typing import Any, get_args, get_origin
from urllib.parse import parse_qsl, unquote

import msgspec

from onward.operations.operation import Operation
from onward.operations.parsing import invalid
from onward.wire.link import PATH as LINK

ALSO_UNDER_API = ("/health", "/ready")


class Node:
    def __init__(self) -> None:
        self.children: dict[str, Node] = {}
        self.parameter: Node | None = None
        self.methods: dict[str, Operation] = {}


class Router:
    def __init__(self, operations: Iterable[Operation]) -> None:
        self._root = Node()
        for operation in operations:
            self._add(operation.method, operation.path, operation)
            # For clients that cannot keep a link: the same message as a request, with all its input in the body.
            self._add("POST", f"{LINK}/{operation.name}", operation)
            if operation.path in ALSO_UNDER_API:
                self._add(operation.method, "/api/v1" + operation.path, operation)

    def _add(self, method: str, path: str, operation: Operation) -> None:
        node = self._root
        for segment in path.split("/"):
            if segment.startswith("{"):
                node.parameter = node = node.parameter or Node()
            else:
                node = node.children.setdefault(segment, Node())
        node.methods[method] = operation

    def match(self, raw_path: str) -> tuple[dict[str, Operation], list[str]]:
        """The path's operations by method, and its parameters. It is still percent-encoded, so one may hold a slash."""
        node, values = self._root, []
        for segment in raw_path.split("/"):
            child = node.children.get(segment)
            if child is None:
                if node.parameter is None or not segment:
                    return {}, []
                child = node.parameter
                values.append(segment)
            node = child
        return node.methods, values


def parameters_of(operation: Operation, path_values: list[str], query: bytes) -> dict[str, Any]:
    parameters: dict[str, Any] = {}
    try:
        source = "query"
        if query and not operation.takes_body:
            for name, value in parse_qsl(query.decode(), errors="strict"):  # an empty value counts as absent
                if name in _list_fields(operation.input):
                    parameters.setdefault(name, []).append(value)
                else:
                    parameters[name] = value
        source = "path"
        for name, value in zip(operation.path_fields, path_values, strict=True):
            parameters[name] = unquote(value, errors="strict")
    except UnicodeDecodeError:
        raise invalid([source], "Expected UTF-8", "invalid") from None
    return parameters


@cache
def _list_fields(kind: type[msgspec.Struct]) -> set[str]:
    def is_list(annotation: Any) -> bool:
        return get_origin(annotation) in (list, tuple) or any(map(is_list, get_args(annotation)[:1]))

    return {field.name for field in msgspec.structs.fields(kind) if is_list(field.type)}
