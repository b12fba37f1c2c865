"""Pre-signed uploads, against SeaweedFS: an S3 server that really checks signatures."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from onward.errors import Error
from onward.settings import Settings
from tests.support.agents import invalid, ok, refused
from tests.support.processes import free_port
from tests.support.waiting import eventually

pytestmark = pytest.mark.only_on("sqlite")


@pytest.fixture(autouse=True)
def _only_test_credentials(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "tester")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-a-secret")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)


@pytest.fixture
def s3(tmp_path):
    """A client of a new server that has the bucket `reports`."""
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS (weed) is not installed")
    identity = {"name": "tester", "credentials": [{"accessKey": "tester", "secretKey": "not-a-secret"}]}
    (tmp_path / "s3.json").write_text(json.dumps({"identities": [identity | {"actions": ["Admin", "Read", "Write"]}]}))
    listeners = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = set()
    while len(ports) < len(listeners):
        ports.add(free_port())
    ports = dict(zip(listeners, ports, strict=True))
    command = ["weed", "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
    command += ["-master.volumeSizeLimitMB=8", "-volume.minFreeSpace=0", "-s3", "-s3.config=s3.json"]
    command += ["-s3.port.iceberg=0", *(f"-{name}={port}" for name, port in ports.items())]
    once = Config(retries={"total_max_attempts": 1}, proxies={})
    client = boto3.Session().client("s3", "us-east-1", endpoint_url=f"http://127.0.0.1:{ports['s3.port']}", config=once)

    def has_bucket():
        assert process.poll() is None, (tmp_path / "log").read_text()
        with suppress(BotoCoreError, ClientError):
            client.create_bucket(Bucket="reports")
        with suppress(BotoCoreError, ClientError):
            return client.head_bucket(Bucket="reports")  # No trial write: a new server stalls its second for 15 s.

    with (
        (tmp_path / "log").open("wb") as log,
        subprocess.Popen(command, cwd=tmp_path, stdout=log, stderr=log) as process,
    ):
        try:
            eventually(has_bucket)
            yield client
        finally:
            process.kill()
            for port in ports.values():
                for leftover in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                    leftover.unlink()


def test_an_upload_url_stores_one_file_under_its_key_and_nothing_else(start_server, s3):
    server = start_server(s3_bucket="reports", s3_endpoint_url=s3.meta.endpoint_url, s3_region="us-east-1")
    ada, keyless = server.agent("ada"), server.client()
    work = ada.start()
    upload = ok(ada.act(work, "artifacts/upload-url", name="Q1 résumé?.csv", content_type="text/csv"), 200)

    def put(url, content_type="text/csv"):
        return keyless.put(url, content=b"a,b\n", headers={"Content-Type": content_type}).status_code

    assert (upload["method"], upload["expires_in_seconds"]) == ("PUT", 900)
    assert re.fullmatch(rf"workflows/{work['id']}/[0-9a-f]{{32}}/Q1 résumé\?\.csv", upload["storage_key"])
    assert put(upload["upload_url"].replace("Q1", "Q2")) == 403
    assert put(upload["upload_url"], "text/html") == 403
    assert put(upload["upload_url"]) == 200
    assert s3.get_object(Bucket="reports", Key=upload["storage_key"])["Body"].read() == b"a,b\n"
    assert ada.read(work, "artifacts")["items"] == []


def test_a_server_with_no_storage_says_so(ada):
    refused(ada.act(ada.start(), "artifacts/upload-url", name="report"), 501, "STORAGE_BACKEND_DISABLED")


def test_storage_that_is_only_half_set_up_says_what_is_missing(start_server, monkeypatch):
    ada = start_server(s3_bucket="reports", s3_endpoint_url=f"http://127.0.0.1:{free_port()}/half").agent("ada")

    def complaint():
        response = ada.act(ada.start(), "artifacts/upload-url", name="report")
        refused(response, 501, "STORAGE_BACKEND_DISABLED")
        return response.text

    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    assert "credentials" in complaint()
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "tester")
    ok(ada.act(ada.start(), "artifacts/upload-url", name="report"))  # once they are there, with no restart
    monkeypatch.setitem(sys.modules, "botocore.exceptions", None)
    assert "extra" in complaint()


def test_a_name_cannot_climb_out_of_its_folder(ada):
    for name in ("..", "../../other/report", "a/./b", "..\\report"):
        refused(ada.act(ada.start(), "artifacts/upload-url", name=name), 422, "SCHEMA_VALIDATION_FAILED")


def test_no_url_is_signed_that_aws_would_refuse(start_server):
    ada = start_server(s3_bucket="reports", s3_region="eu-north-1").agent("ada")
    work = ada.start()
    longest = ok(ada.act(work, "artifacts/upload-url", name="𠀀" * 225))  # only signed: nothing is sent there

    assert longest["upload_url"].startswith("https://reports.s3.eu-north-1.amazonaws.com/workflows/")
    assert len(longest["storage_key"].encode()) <= 1024
    invalid(ada.act(work, "artifacts/upload-url", name="𠀀" * 255))
    invalid(ada.act(work, "artifacts/upload-url", name="report", content_type="text/csv\r\nx: y"))
    with pytest.raises(Error, match="604800"):
        Settings.from_environment(upload_url_seconds=604_801)
