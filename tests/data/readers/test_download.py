import hashlib
import io
import os
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from conceptray.data.readers.download import Download, download
from conceptray.io.errors import UserError


@pytest.fixture
def publisher():
    """Its first answer breaks off half way. Like Harvard's Dataverse, it refuses the default User-Agent."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("Input/a.jpg", os.urandom(600_000))
    body, starts = buffer.getvalue(), []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.headers["User-Agent"].startswith("python-requests"):
                return self.send_error(403)
            starts.append(start := int(self.headers["Range"][6:-1]))
            self.send_response(206)
            self.send_header("Content-Length", len(body) - start)
            self.end_headers()
            self.wfile.write(body[start : 300_000 if len(starts) == 1 else None])

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield Download("Input.zip", f"http://127.0.0.1:{server.server_port}/", hashlib.sha256(body).hexdigest()), starts
        server.shutdown()


def test_an_interrupted_download_resumes_and_a_finished_one_is_not_repeated(publisher, tmp_path):
    part, starts = publisher
    with pytest.raises(UserError, match="again to resume"):
        download(tmp_path, [part])
    for _ in range(2):
        download(tmp_path, [part])
    assert (tmp_path / "Input" / "a.jpg").stat().st_size == 600_000
    assert len(starts) == 2 and starts[1] > 200_000


def test_a_wrong_checksum_unpacks_nothing(publisher, tmp_path):
    part, starts = publisher
    starts.append(0)
    with pytest.raises(UserError, match="checksum"):
        download(tmp_path, [part._replace(checksum="0" * 64)])
    assert not (tmp_path / "Input").exists()
