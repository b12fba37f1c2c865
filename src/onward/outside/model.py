"""One chat completion from any OpenAI-compatible endpoint."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from onward.errors import Refusal
from onward.settings import Settings


class Message(Struct):
    role: str = "assistant"
    content: str | None = None


class Choice(Struct):
    message: Message


class Completion(Struct):
    choices: Annotated[list[Choice], Meta(min_length=1)]


async def complete(settings: Settings, messages: list[Message], schema: dict[str, Any] | None) -> str:
    """The caller sets the time limit. Errors leave out the URL and the endpoint's words, which may hold secrets."""
    import httpx2

    body: dict[str, Any] = {"model": settings.model_name, "messages": msgspec.to_builtins(messages)}
    if schema:
        body["response_format"] = {
            "type": "json_schema",
            "json_schema": {"name": "handoff", "strict": True, "schema": schema},
        }
    headers = {"Authorization": f"Bearer {settings.model_api_key}"} if settings.model_api_key else {}
    try:
        async with httpx2.AsyncClient(timeout=None, headers=headers) as http:
            reply = await http.post(f"{settings.model_url.rstrip('/')}/chat/completions", json=body)
        if schema and reply.status_code in (400, 422):  # not every endpoint takes a schema
            return await complete(settings, messages, None)
        if reply.status_code != 200:
            raise _failed(f"it answered {reply.status_code}")
        return msgspec.json.decode(reply.content, type=Completion).choices[0].message.content or ""
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise _failed(f"it could not be reached ({type(error).__name__})") from None
    except msgspec.DecodeError:
        raise _failed("its answer is not a chat completion") from None


def _failed(cause: str) -> Refusal:
    message = f"The model made no draft: {cause}. Try again, or check the server's ONWARD_MODEL_* settings."
    return Refusal("INFERENCE_UNAVAILABLE", message)
