import pytest

from tests.support.shell import Shell


@pytest.fixture
def shell(tmp_path):
    """Embedded on SQLite, for what does not depend on the place."""
    with Shell(tmp_path, database=tmp_path / "work.db", min_lease_seconds=1) as shell:
        yield shell


@pytest.fixture(params=["served", "embedded"])
def anywhere(request, database, tmp_path):
    """A shell whose work is on a server, or in the database itself."""
    settings = {"database": database, "min_lease_seconds": 1}
    if request.param == "served":
        server = request.getfixturevalue("start_server")(clock=None, min_lease_seconds=1, link_grace_seconds=0.1)
        settings = {"url": server.url, "api_key": server.agent("ada", is_admin=True).key}
    with Shell(tmp_path, **settings) as shell:
        yield shell
