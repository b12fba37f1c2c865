"""Summarises documents at the same time, with asyncio. Stop it and run it again: no summary is paid for twice.

python examples/summaries.py docs/*.md
"""

import asyncio
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import onward


@dataclass
class Summary:
    title: str
    words: int


async def summarise(path: str) -> Summary:
    text = Path(path).read_text(encoding="utf-8-sig")
    print(f"Summarising {path}")
    await asyncio.sleep(0.2)  # in place of a call to a model
    return Summary(text.strip().partition("\n")[0].lstrip("# "), len(text.split()))


async def main(paths: list[str]) -> None:
    async with onward.connect_async() as client, client.work("summaries", objective="Summarise the documents") as work:
        steps = [work.step(f"summarise {path}", partial(summarise, path), type=Summary) for path in paths]
        summaries = await asyncio.gather(*steps, return_exceptions=True)  # one failure must not waste the others
        for path, summary in zip(paths, summaries, strict=True):
            if isinstance(summary, BaseException):
                raise summary
            print(f"{path}: {summary.title} ({summary.words} words)")


asyncio.run(main(sys.argv[1:] or sys.exit(__doc__)))
