"""Fixtures for every test. A test that needs `database`, however indirectly, runs on SQLite and on PostgreSQL."""

import os
from contextlib import ExitStack

import pytest

from tests.support.clock import Clock
from tests.support.postgres import Postgres, postgres_binaries, throwaway_postgres
from tests.support.processes import ServerProcess
from tests.support.proxy import Proxy
from tests.support.server import Server

NO_POSTGRES = "PostgreSQL is not installed and ONWARD_TEST_POSTGRES is not set"
REQUIRE_ALL = os.environ.get("ONWARD_TEST_REQUIRE_ALL") == "1"


def pytest_configure(config):
    config.addinivalue_line("markers", "settings(**values): settings for the `server` and `start_server` fixtures")
    config.addinivalue_line("markers", "only_on(kind): run on 'sqlite' or on 'postgresql' alone")


def pytest_generate_tests(metafunc):
    if "database_kind" in metafunc.fixturenames:
        only = metafunc.definition.get_closest_marker("only_on")
        metafunc.parametrize("database_kind", only.args if only else ["sqlite", "postgresql"])


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_if_skipped((yield))


def _fail_if_skipped(report):
    if REQUIRE_ALL and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"{report.longrepr[2]}, and ONWARD_TEST_REQUIRE_ALL=1 allows no skip"
    return report


def pytest_terminal_summary(terminalreporter):
    skipped = [report for report in terminalreporter.stats.get("skipped", []) if NO_POSTGRES in report.longrepr[2]]
    if skipped:
        terminalreporter.write_line(
            f"Only SQLite was tested: {len(skipped)} tests skipped. {NO_POSTGRES}.", yellow=True
        )


@pytest.fixture(scope="session", autouse=True)
def _isolated_session(tmp_path_factory):
    """Hide the user's own Onward from the tests, and from every process that they start."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith("ONWARD_") and not name.startswith("ONWARD_TEST_"):
                patch.delenv(name)
        patch.setenv("ONWARD_HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """This test's ONWARD_HOME, empty."""
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("ONWARD_HOME", str(folder))
    return folder


@pytest.fixture(scope="session")
def postgres():
    """One PostgreSQL server for each pytest process."""
    if url := os.environ.get("ONWARD_TEST_POSTGRES"):
        yield Postgres(url)
    elif binaries := postgres_binaries():
        with throwaway_postgres(binaries) as url:
            yield Postgres(url)
    else:
        pytest.skip(NO_POSTGRES)


@pytest.fixture
def new_database(database_kind, request, tmp_path_factory):
    """Makes empty targets of the kind under test."""
    if database_kind == "sqlite":
        yield lambda: str(tmp_path_factory.mktemp("data") / "onward.db")
    else:
        postgres = request.getfixturevalue("postgres")
        with ExitStack() as databases:
            yield lambda: databases.enter_context(postgres.empty_database())


@pytest.fixture
def database(new_database):
    """An empty target: the path of a SQLite file, or a PostgreSQL URL."""
    return new_database()


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def start_server(database, clock, request):
    """Starts servers inside this process, on `database` and `clock`. Pass `clock=None` for real time."""
    marked = {}
    for marker in reversed(list(request.node.iter_markers("settings"))):
        marked |= marker.kwargs
    with ExitStack() as servers:
        yield lambda **chosen: servers.enter_context(Server(**{"database": database, "clock": clock} | marked | chosen))


@pytest.fixture
def server(start_server):
    return start_server()


@pytest.fixture
def ada(server):
    return server.agent("ada")


@pytest.fixture
def bob(server):
    return server.agent("bob")


@pytest.fixture
def admin(server):
    return server.agent("operator", is_admin=True)


@pytest.fixture
def spawn_server(database, tmp_path_factory):
    """Starts real `onward serve` processes: `spawn_server("--workers", "2", min_lease_seconds=1)`."""
    with ExitStack() as processes:

        def spawn(*arguments, wait=True, **settings):
            log = tmp_path_factory.mktemp("serve") / "output.log"
            process = processes.enter_context(ServerProcess(log, *arguments, **{"database": database} | settings))
            return process.wait_until_ready() if wait else process

        yield spawn


@pytest.fixture
def proxy_to():
    """Puts a link that can fail in front of a loopback URL (http or postgresql); use its `.url` instead."""
    with ExitStack() as proxies:
        yield lambda url: proxies.enter_context(Proxy(url))
