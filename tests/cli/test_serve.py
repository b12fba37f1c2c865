import json
import re
import socket
import stat
import subprocess
import sys

import psutil
import pytest

from tests.support.agents import ok
from tests.support.processes import free_port, run_onward
from tests.support.waiting import PATIENCE_SECONDS, eventually

one_database = pytest.mark.only_on("sqlite")


def only_line(result):
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1), result.stderr
    return result.stderr


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_the_first_start_saves_an_admin_key_privately_and_suggests_a_request_that_works(spawn_server, home):
    (home / "admin.key").write_text("the key of another database")
    server = spawn_server(log_level="error")

    key_file = home / "admin-2.key"
    assert stat.S_IMODE(key_file.stat().st_mode) == 0o600
    assert key_file.read_text().strip() not in server.output
    assert (home / "admin.key").read_text() == "the key of another database"
    suggested = re.search("Try: (.*)", server.output)[1]
    assert json.loads(subprocess.check_output(f"{suggested} -s --noproxy '*'", shell=True))["is_admin"]

    assert server.stop() == 0
    assert "Try:" not in spawn_server().output
    assert len(list(home.glob("*.key"))) == 2


def test_servers_that_start_together_mint_one_key(spawn_server, home):
    servers = [server.wait_until_ready() for server in [spawn_server(wait=False) for _ in range(2)]]
    [key_file] = home.glob("*.key")
    assert ok(servers[0].client(key_file.read_text().strip()).get("/api/v1/agents/me"))["is_admin"]


def test_a_taken_port_is_one_line():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--port" in only_line(run_onward("serve", port=taken.getsockname()[1]))


def test_a_wrong_setting_is_one_line_that_names_it():
    assert "ONWARD_MIN_LEASE_SECONDS" in only_line(run_onward("serve", port=0, min_lease_seconds="soon\nor later"))


def test_an_unwritable_folder_is_one_line_and_costs_no_key(tmp_path):
    (tmp_path / "file").touch()
    unwritable, database = tmp_path / "file" / "folder", tmp_path / "onward.db"

    assert str(unwritable) in only_line(run_onward("serve", "--workers", "2", port=0, home=unwritable))
    assert "ONWARD_HOME" in only_line(run_onward("serve", port=0, home=unwritable, database=database))
    assert json.loads(run_onward("keys", "list", "--json", database=database).stdout) == []


@pytest.mark.parametrize(
    "target", ["postgres://me:hunter2@{}/db", "postgresql://me:a@{0}/hunter2@{0}/db", "mysql://me:hunter2@{}"]
)
def test_an_unusable_database_is_one_line_without_its_password(target):
    target = target.format(f"127.0.0.1:{free_port()}")
    assert "hunter2" not in only_line(run_onward("serve", "--database", target, port=0))


@one_database
@pytest.mark.parametrize("workers", ["1", "2"])
def test_sigterm_answers_what_is_in_flight(spawn_server, home, workers):
    server = spawn_server("--workers", workers, "--log-format", "json")
    key, body = (home / "admin.key").read_text().strip(), b'{"title": "Late", "objective": "Be answered"}'
    with socket.create_connection(("127.0.0.1", server.port), PATIENCE_SECONDS) as connection:
        head = f"POST /api/v1/workflows HTTP/1.1\r\nHost: localhost\r\nX-API-Key: {key}\r\nExpect: 100-continue\r\n"
        connection.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode())
        assert connection.recv(1000).startswith(b"HTTP/1.1 100")

        server.process.terminate()
        eventually(lambda: not accepts(server.port))
        connection.sendall(body)

        assert connection.recv(1000).startswith(b"HTTP/1.1 201")
    assert server.process.wait(PATIENCE_SECONDS) == 0
    assert [json.loads(line)["message"] for line in server.output.splitlines()][-1] == "Stopped"


@one_database
def test_a_dead_worker_is_replaced_and_workers_end_with_their_parent(spawn_server):
    server = spawn_server("--workers", "2")

    def workers():
        return {child for child in psutil.Process(server.process.pid).children() if holds_port(child)}

    def holds_port(process):
        try:
            return any(connection.laddr.port == server.port for connection in process.net_connections())
        except psutil.NoSuchProcess:
            return False

    eventually(lambda: len(workers()) == 2)
    victim = workers().pop()
    victim.kill()
    eventually(lambda: len(workers() - {victim}) == 2)
    ok(server.client().get("/ready"))

    server.process.kill()
    eventually(lambda: not accepts(server.port))


def test_help_loads_neither_the_server_nor_a_database():
    script = "import sys; from onward.cli import main; main(['--help'], standalone_mode=False); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "serve" in loaded
    assert not {"uvicorn", "starlette", "apsw", "asyncpg"} & set(loaded)
