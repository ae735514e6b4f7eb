"""It prints the server's process and both ports, and then computes until it is ended."""

import json
import os
import time
from pathlib import Path

import tensorflow as tf


def listening(process):
    """Each as the kernel writes it: an address and a port, in hex."""
    sockets = {os.path.realpath(file).rpartition("/")[2] for file in Path(f"/proc/{process}/fd").iterdir()}
    tables = (table.read_text().splitlines()[1:] for table in Path("/proc/net").glob("tcp*"))
    rows = (line.split() for table in tables for line in table)
    return [row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets]


session, number = tf.Session(), tf.random_normal([])
server = int(Path(f"/proc/self/task/{os.getpid()}/children").read_text())
print(json.dumps({"server": server, "addresses": listening(os.getpid()) + listening(server)}), flush=True)
while True:
    session.run(number)
    time.sleep(0.05)
