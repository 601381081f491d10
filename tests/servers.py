"""An S3 server, a relay and a Ray cluster, all on loopback and all ended by process id."""

import os
import shutil
import socket
import subprocess
import sys
import threading
import time
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path

import boto3
import psutil
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from support import ROOT, descendants, end, wait_until

RAY = str(Path(sys.executable).with_name("ray"))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Processes(ExitStack):
    def spawn(self, command, **options):
        process = subprocess.Popen(
            [*map(str, command)], **{"stdout": subprocess.DEVNULL} | options, stderr=subprocess.DEVNULL
        )
        self.callback(self.kill, process)
        return process

    @staticmethod
    def kill(process):
        if process.poll() is None:
            end([*descendants(process), psutil.Process(process.pid)])
            process.wait()


class S3Server(Processes):
    """SeaweedFS where it is installed, and otherwise moto."""

    def __init__(self, folder):
        super().__init__()
        self.port = free_port()
        if shutil.which("weed"):
            ports = [
                f"-{part}.port{kind}={free_port()}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")
            ]
            local = ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={folder}", "-master.volumeSizeLimitMB=256"]
            s3 = ["-s3", f"-s3.port={self.port}", f"-s3.port.grpc={free_port()}"]
            self.spawn(["weed", "server", *local, "-volume.max=200", *ports, *s3, *_weed_switches()], cwd=folder)
        else:
            self.spawn([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", self.port])
        endpoint = f"http://127.0.0.1:{self.port}"
        self.client = boto3.client("s3", endpoint_url=endpoint, config=Config(retries={"total_max_attempts": 1}))

    def new_bucket(self):
        def created():
            with suppress(BotoCoreError, ClientError):
                self.client.create_bucket(Bucket=(name := f"b{uuid.uuid4().hex[:12]}"))
                return name

        return wait_until(created, 90)


def _weed_switches():
    """Turn off whatever this version has of telemetry and extra listeners."""
    text = subprocess.run(["weed", "server", "-h"], capture_output=True, text=True).stderr
    wanted = ("-master.telemetry=false", "-s3.port.iceberg=0", "-s3.port.lance=0")
    return [switch for switch in wanted if switch.partition("=")[0] in text]


class Relay(ExitStack):
    """Forwards to a local port. It adds `delay` seconds to each request, and drops connections while `down`."""

    def __init__(self, target):
        super().__init__()
        self.target, self.delay, self.down = target, 0, False
        self.listener = self.enter_context(socket.create_server(("127.0.0.1", 0), backlog=256))
        self.port = self.listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self.listener.accept()[0]
                server = socket.create_connection(("127.0.0.1", self.target))
                for source, sink in ((client, server), (server, client)):
                    threading.Thread(target=self._pump, args=(source, sink), daemon=True).start()

    def _pump(self, source, sink):
        with suppress(OSError), source:
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while (data := source.recv(1 << 18)) and not self.down:
                if self.delay and data.startswith((b"GET /", b"HEAD /", b"PUT /", b"POST /", b"DELETE /")):
                    time.sleep(self.delay)
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


class RayCluster(Processes):
    """`ray start --block` processes, since `ray stop` would end every Ray on the machine."""

    def __init__(self, *head_options, dashboard=False, env=None, address=None):
        super().__init__()
        self.address, port = address or f"127.0.0.1:{free_port()}", free_port()
        self.dashboard = f"http://127.0.0.1:{port}"
        self.env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"} | (env or {})
        head = ["--head", f"--port={self.address.split(':')[1]}", f"--ray-client-server-port={free_port()}"]
        head += [f"--include-dashboard={dashboard}", f"--dashboard-port={port}", "--dashboard-host=127.0.0.1"]
        head += [f"--dashboard-agent-listen-port={free_port()}", "--min-worker-port=0", "--max-worker-port=0"]
        head += ["--node-ip-address=127.0.0.1", "--object-store-memory=500000000"]
        self.head = self.spawn([RAY, "start", "--block", *head, *head_options], env=self.env, cwd=ROOT)
        wait_until(lambda: descendants(self.head, "RuntimeEnvAgent"), 90)
        if dashboard:
            wait_until(lambda: listening(port), 90)

    def add_node(self, cpus, gpus=0):
        command = [sys.executable, ROOT / "tests" / "extra_node.py", self.address, cpus, gpus]
        node = self.spawn(command, env=self.env, stdout=subprocess.PIPE)
        assert b"registered\n" in node.stdout
        return node
