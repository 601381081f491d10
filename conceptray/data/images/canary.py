"""Tries a file in a throwaway process first, so that one which crashes the decoder is named and not retried."""

import pickle
import subprocess
import sys
import threading
from contextlib import suppress

from conceptray.data.images.decode import decode_image
from conceptray.io.errors import BadImage


class Canary:
    def __init__(self) -> None:
        self.process: subprocess.Popen[bytes] | None = None
        self.lock = threading.Lock()

    def check(self, data: bytes) -> None:
        """Two deaths are needed, so that a process killed from outside does not condemn a good file."""
        with self.lock:
            if not (self._survives(data) or self._survives(data)):
                raise BadImage("decoding the file crashes the process")

    def _survives(self, data: bytes) -> bool:
        if self.process is None:
            self.process = subprocess.Popen([sys.executable, "-m", __name__], stdin=-1, stdout=-1)
            assert self.process.stdout
            if not self.process.stdout.read(1):
                raise RuntimeError("The decoding process could not start.")
        assert self.process.stdin and self.process.stdout
        with suppress(BrokenPipeError):
            pickle.dump(data, self.process.stdin)
            self.process.stdin.flush()
        if self.process.stdout.read(1):
            return True
        self.process.wait()
        self.process = None
        return False


if __name__ == "__main__":
    with suppress(EOFError):
        while True:
            print(".", end="", flush=True)
            with suppress(BadImage):
                decode_image(pickle.load(sys.stdin.buffer), full_scale=True)
