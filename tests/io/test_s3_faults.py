import shutil
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support import conceptray

from conceptray.io import files, s3_faults
from conceptray.io import fingerprints as prints

ACTIONS = (files.read, files.listing, lambda uri: files.write(uri, "x"), lambda uri: prints.fingerprints([uri]))
needs_real_server = pytest.mark.skipif(not shutil.which("weed"), reason="moto accepts any credentials")


def assert_refused_at_once(uri, cause, actions=ACTIONS):
    for action in actions:
        started = time.monotonic()
        with pytest.raises(files.StorageError, match=cause) as raised:
            action(uri)
        assert time.monotonic() - started < 10 and "conceptray-test" not in str(raised.value)


def test_a_missing_bucket_is_named_and_not_made(s3):
    assert_refused_at_once("s3://no-such-bucket/a/b", "the bucket does not exist")


@needs_real_server
@pytest.mark.parametrize(
    ("variable", "cause"), [("AWS_ACCESS_KEY_ID", "key is unknown"), ("AWS_SECRET_ACCESS_KEY", "secret key is wrong")]
)
def test_wrong_credentials_are_named(s3, monkeypatch, variable, cause):
    monkeypatch.setenv(variable, "wrong")
    assert_refused_at_once(f"{s3.uri}/a/b", cause)


@needs_real_server
def test_absent_credentials_are_named(s3, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert_refused_at_once(f"{s3.uri}/a/b", "no usable credentials", ACTIONS[::3])


@pytest.mark.parametrize("option", ["--dataset", "--store", "--output"])
def test_a_missing_bucket_ends_the_job_before_ray_starts(s3, lesions, tmp_path, option):
    places = {"--dataset": lesions, "--store": tmp_path / "store", "--output": tmp_path / "run"}
    places[option] = "s3://no-such-bucket/a"
    done = conceptray("benchmark", *(part for pair in places.items() for part in pair), check=False)
    assert "the bucket does not exist" in done.stderr and "Starting Ray" not in done.stderr


def test_an_expired_token_is_named(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(400)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(b"<Error><Code>ExpiredToken</Code><Message>It has expired.</Message></Error>")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        assert_refused_at_once("s3://bucket/a/b", "have expired", (*ACTIONS[:2], ACTIONS[3]))
        server.shutdown()


@pytest.mark.parametrize(
    ("text", "lasting"),
    [
        ("Bucket 'b' not found", True),
        ("When reading key 'scan 403' in bucket 'b': AWS Error SLOW_DOWN during GetObject operation", False),
        ("AWS Error UNKNOWN (HTTP status 503) during HeadObject operation: No response body.", False),
        ("AWS Error NETWORK_CONNECTION during HeadObject operation: curlCode: 7", False),
        ("An error occurred (RequestTimeout) when calling the PutObject operation", False),
    ],
)
def test_only_lasting_faults_end_the_waiting(text, lasting):
    assert s3_faults.is_lasting(OSError(text)) == lasting


def test_etags_that_are_no_md5s_are_pointed_out(s3, s3_server, capsys):
    place = {"Bucket": s3.uri[5:], "Key": "parts.jpg"}
    files.write(f"{s3.uri}/whole.jpg", "x")
    prints.fingerprints([f"{s3.uri}/whole.jpg"])
    assert "ETags" not in capsys.readouterr().err
    place["UploadId"] = s3_server.client.create_multipart_upload(**place)["UploadId"]
    part = s3_server.client.upload_part(**place, PartNumber=1, Body=b"x")
    s3_server.client.complete_multipart_upload(
        **place, MultipartUpload={"Parts": [{"ETag": part["ETag"], "PartNumber": 1}]}
    )
    prints.fingerprints([f"{s3.uri}/parts.jpg"])
    assert "ETags" in capsys.readouterr().err
