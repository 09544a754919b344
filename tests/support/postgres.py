"""A real PostgreSQL server on loopback, for the length of a `with` block."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.machine import program

PASSWORD = "p@ss/w0rd:marker"


@contextmanager
def postgres():
    """Gives the port. The user is `tester`, with `PASSWORD`, and the database is `postgres`."""
    programs = Path(program("initdb", *Path("/usr/lib/postgresql").glob("*/bin"))).resolve().parent
    # PostgreSQL refuses to run as root, and nobody else can enter pytest's own temporary folders.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder, socket.socket() as probe:
        Path(folder, "password").write_text(PASSWORD)
        for path in (folder, Path(folder, "password")) if user else ():
            shutil.chown(path, user)

        def call(name, *arguments):
            command = [programs / name, "-D", "data", *arguments]
            done = subprocess.run(command, cwd=folder, user=user, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr + "".join(log.read_text() for log in Path(folder).glob("log"))

        call("initdb", "-U", "tester", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "--no-locale", "-N")
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        options = f"-h 127.0.0.1 -p {port} -c unix_socket_directories= -c fsync=off"
        call("pg_ctl", "start", "-w", "-l", "log", "-o", options)
        try:
            yield port
        finally:
            call("pg_ctl", "stop", "-m", "immediate")
