"""One chat completion from any OpenAI-compatible endpoint."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from onward.errors import Refusal
from onward.settings import Settings

MAX_ANSWER_BYTES = 4 * 1_048_576
# Trying again cannot mend these.
REMEDIES = {
    **dict.fromkeys((401, 403), "Check the server's ONWARD_MODEL_API_KEY"),
    **dict.fromkeys((400, 413, 422), "Check the server's ONWARD_MODEL_NAME, or lower ONWARD_MODEL_EVIDENCE_CHARACTERS"),
    402: "Check the account's credit",
    404: "Check the server's ONWARD_MODEL_NAME and ONWARD_MODEL_URL, which usually ends in /v1",
}


class Message(Struct):
    role: str
    content: str


class Chunk(Struct):
    type: str
    text: str = ""


class Answer(Struct):
    content: str | list[Chunk] | None = None  # some reasoning models send their thinking and their text as chunks
    refusal: str | None = None


class Choice(Struct):
    message: Answer
    finish_reason: str | None = None


class Completion(Struct):
    choices: Annotated[list[Choice], Meta(min_length=1)]


async def complete(settings: Settings, messages: list[Message], schema: dict[str, Any] | None) -> str:
    """The caller sets the time limit. Errors leave out the URL and the endpoint's words, which may hold secrets."""
    body: dict[str, Any] = {"model": settings.model_name, "messages": msgspec.to_builtins(messages)}
    if schema:
        body["response_format"] = {
            "type": "json_schema",
            "json_schema": {"name": "handoff", "strict": True, "schema": schema},
        }
    status, wait, answer = await _post(settings, body)
    if schema and status in (400, 422):  # not every endpoint takes a schema
        return await complete(settings, messages, None)
    if status != 200:
        raise _failed(f"it answered {status}", REMEDIES.get(status), int(wait) if wait.isdecimal() else None)
    try:
        choice = msgspec.json.decode(answer, type=Completion).choices[0]
    except (ValueError, RecursionError):
        raise _failed("its answer is not a chat completion") from None
    if choice.message.refusal or choice.finish_reason == "content_filter":
        raise _failed("it declined", "Write the handoff yourself")
    if choice.finish_reason == "length":
        raise _failed("it ran out of tokens", "Give it less evidence, or a larger context")
    content = choice.message.content or ""
    return content if isinstance(content, str) else "".join(each.text for each in content if each.type == "text")


async def _post(settings: Settings, body: dict[str, Any]) -> tuple[int, str, bytearray]:
    """The status, `Retry-After` and the body."""
    import httpx2

    base, mark, query = settings.model_url.partition("?")  # Azure names its version in the query
    url = f"{base.rstrip('/')}/chat/completions{mark}{query}"
    headers = {"Authorization": f"Bearer {settings.model_api_key}"} if settings.model_api_key else {}
    try:
        async with (
            httpx2.AsyncClient(timeout=None, headers=headers) as http,
            http.stream("POST", url, json=body) as reply,
        ):
            answer = bytearray()
            async for chunk in reply.aiter_bytes():
                answer += chunk
                if len(answer) > MAX_ANSWER_BYTES:
                    raise _failed(f"its answer is over {MAX_ANSWER_BYTES} bytes")
            return reply.status_code, reply.headers.get("retry-after", "")[:6], answer
    except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeError) as error:
        raise _failed(f"it could not be reached ({type(error).__name__})") from None


def _failed(cause: str, remedy: str | None = None, retry_after: int | None = None) -> Refusal:
    remedy = remedy or "Try again, or check the server's ONWARD_MODEL_* settings"
    return Refusal("INFERENCE_UNAVAILABLE", f"The model made no draft: {cause}. {remedy}.", retry_after=retry_after)
