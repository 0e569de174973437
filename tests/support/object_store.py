"""A private S3 server on loopback, behind a relay that can slow or fail its replies."""

import asyncio
import itertools
import os
import secrets
import shutil
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress

from support.workspace import wait_until

FAILURE = b"HTTP/1.1 503 Slow Down\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Relay:
    """`fault(request)` gives "", "refuse" for an error reply, or "cut" to end a reply early."""

    def __init__(self, port):
        self.delay, self.fault, self.requests = 0.0, lambda request: "", []
        self.bytes_sent, self._port, self._loop = 0, port, asyncio.new_event_loop()
        server = self._loop.run_until_complete(asyncio.start_server(self._serve, "127.0.0.1", 0))
        self.address = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    async def _serve(self, asking, answering):
        replies, forward = await asyncio.open_connection("127.0.0.1", self._port)
        faults = [""]

        async def answer():
            with suppress(OSError):
                while reply := await replies.read(1 << 18):
                    self.bytes_sent += len(reply)
                    answering.write(reply[: len(reply) // 2] if faults[-1] else reply)
                    await answering.drain()
                    if faults[-1]:
                        break
            answering.close()

        answers = asyncio.create_task(answer())
        with suppress(OSError):
            while request := await asking.read(1 << 16):
                self.requests.append(line := request.partition(b"\r\n")[0].decode())
                faults.append(self.fault(line))
                await asyncio.sleep(self.delay)
                if faults[-1] == "refuse":
                    answering.write(FAILURE)
                    break
                forward.write(request)
        forward.close()
        await answers


class Store:
    def __init__(self, port, key, secret):
        import s3fs

        self.relay, self.secret, self._numbers = Relay(port), secret, itertools.count()
        endpoint = f"http://127.0.0.1:{port}"
        self.files = s3fs.S3FileSystem(endpoint_url=endpoint, key=key, secret=secret)
        self.variables = {
            "AWS_ENDPOINT_URL": self.relay.address,
            "AWS_ACCESS_KEY_ID": key,
            "AWS_SECRET_ACCESS_KEY": secret,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }

    def uploaded(self, folder):
        """The URL of a new bucket with this folder's files."""
        self.files.mkdir(bucket := f"bucket-{next(self._numbers)}")
        files = sorted(path for path in folder.rglob("*") if path.is_file())
        self.files.pipe({f"{bucket}/{f.relative_to(folder)}": f.read_bytes() for f in files})
        return f"s3://{bucket}"


@contextmanager
def running(folder):
    """MinIO, which is told to call no one."""
    port, key, secret = free_port(), secrets.token_hex(8), secrets.token_hex(16)
    variables = {"MINIO_ROOT_USER": key, "MINIO_ROOT_PASSWORD": secret, "HOME": str(folder)}
    variables |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CALLHOME_ENABLE": "off"}
    command = [shutil.which("minio"), "server", "--quiet", "--address", f"127.0.0.1:{port}"]
    with subprocess.Popen([*command, folder / "data"], env=variables) as server:
        try:
            wait_until(lambda: _answers(port), 60)
            yield Store(port, key, secret)
        finally:
            server.kill()


def _answers(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(b"GET /minio/health/cluster HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n")
        return b" 200 " in connection.recv(100)
    return False
