"""The life of `onward serve`: start-up, worker processes and signals."""

import asyncio
import gc
import logging
import multiprocessing
import os
import resource
import shlex
import signal
import tempfile
from contextlib import suppress
from multiprocessing.process import BaseProcess
from socket import socket

import uvloop

from onward.cli.serve.first_key import mint_first_key
from onward.cli.serve.logs import start_logging
from onward.errors import Error
from onward.operations.service import open_service
from onward.server.runner import listen, serving, url_of
from onward.settings import Settings
from onward.version import __version__

log = logging.getLogger("onward.serve")
log.setLevel(logging.INFO)  # At any log level, the user must learn where the server and the first key are.


def _prepare_process(settings: Settings) -> None:
    start_logging(settings)
    # A batch keeps thousands of objects alive at once, and by default each 700 would start a collection.
    gc.freeze()
    gc.set_threshold(50_000)


def run(settings: Settings, workers: int) -> None:
    _prepare_process(settings)
    # Each agent takes a descriptor, and the usual allowance is 256 or 1,024.
    allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(allowed, min(most, 65_536)), most))
    with listen(settings) as listener:
        uvloop.run(_run(settings, listener, workers))
    log.info("Stopped")


async def _run(settings: Settings, listener: socket, workers: int) -> None:
    # Migrate before any worker starts, so that a wrong database is reported once.
    async with open_service(settings, embedded=True) as service:
        key_file = await mint_first_key(service)
    stop, url = stop_on_signal(), url_of(listener)
    log.info("Onward %s is serving %s from %s", __version__, url, service.store.description)
    log.info("Dashboard: %s/ui  API docs: %s/docs  Guide for agents: %s/skill.md", url, url, url)
    if settings.demo_mode:
        log.warning("Demo mode is on: any program on this machine may read and write without a key")
    if key_file:
        log.info("The first admin key is in %s", key_file)
        log.info('Try: curl -H "Authorization: Bearer $(cat %s)" %s/api/v1/agents/me', shlex.quote(str(key_file)), url)
    if workers == 1:
        await _serve(settings, listener, stop)
    else:
        await _supervise(settings, listener, stop, workers)


def stop_on_signal() -> asyncio.Event:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop


async def _serve(settings: Settings, listener: socket, stop: asyncio.Event) -> None:
    async with serving(settings, listener=listener):
        await stop.wait()


async def _supervise(settings: Settings, listener: socket, stop: asyncio.Event, count: int) -> None:
    def start_worker() -> BaseProcess:
        worker = multiprocessing.get_context("spawn").Process(target=_work, args=(settings, listener))
        worker.start()
        return worker

    with tempfile.TemporaryDirectory(prefix="onward-metrics-") as folder:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder  # Each worker counts in a file here; /metrics adds them up.
        workers = [start_worker() for _ in range(count)]
        while not stop.is_set():
            for place, worker in enumerate(workers):
                if not worker.is_alive():
                    log.warning("Worker %s ended with status %s; starting another", worker.pid, worker.exitcode)
                    workers[place] = start_worker()
            with suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), 1)
        listener.close()  # Otherwise new connections would queue for workers that no longer accept.
        for worker in workers:
            worker.terminate()
        for worker in workers:
            worker.join()


def _work(settings: Settings, listener: socket) -> None:
    async def serve_while_supervised() -> None:
        stop, supervisor = stop_on_signal(), multiprocessing.parent_process()
        assert supervisor is not None
        loop = asyncio.get_running_loop()

        def orphaned() -> None:
            loop.remove_reader(supervisor.sentinel)
            stop.set()

        loop.add_reader(supervisor.sentinel, orphaned)  # A killed supervisor must not leave the port taken.
        await _serve(settings, listener, stop)

    _prepare_process(settings)
    try:
        uvloop.run(serve_while_supervised())
    except Error as error:
        log.error("%s", error)
        raise SystemExit(1) from None
