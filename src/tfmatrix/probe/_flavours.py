"""Checks of what the jupyter and devel flavours add."""

import importlib
import json
import os
import subprocess
import tempfile
import time
from contextlib import suppress
from http.client import HTTPConnection
from pathlib import Path
from typing import Optional

from ._checks import ON_CPU, ON_GPU, CheckFailedError, Context, Json, check, run_program
from ._graphs import require_computing

_LIST_DEVICES = r"""
#include <stdio.h>
#include "tensorflow/c/c_api.h"

int main(void) {
    TF_Status *status = TF_NewStatus();
    TF_Session *session = TF_NewSession(TF_NewGraph(), TF_NewSessionOptions(), status);
    TF_DeviceList *devices = TF_GetCode(status) ? NULL : TF_SessionListDevices(session, status);
    if (TF_GetCode(status)) {
        fprintf(stderr, "%s\n", TF_Message(status));
        return 1;
    }
    for (int i = 0; i < TF_DeviceListCount(devices); i++)
        printf("listed %s\n", TF_DeviceListType(devices, i, status));
    return 0;
}
"""


@check("c-api", ON_CPU, ON_GPU, when=lambda expected, place: expected.get("flavour") == "devel")
def c_api(context: Context) -> str:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "devices.c").write_text(_LIST_DEVICES)
        script = 'cd "$0" && cc devices.c $(pkg-config --cflags --libs tensorflow) && ./a.out'
        done = run_program("sh", "-c", script, folder)
    listed = [line.split()[1] for line in done.stdout.splitlines() if line.startswith("listed ")]
    wanted = context.device[1:4]
    if done.returncode or wanted not in listed:
        raise CheckFailedError("c-api-failed", f"a C program did not list a {wanted}: {done.stdout[-800:].strip()}")
    require_computing(context.device)
    return "a C program links, and lists " + ", ".join(listed)


def _status(server: Json, token: str) -> int:
    connection = HTTPConnection("127.0.0.1", server["port"], timeout=60)
    headers = {}
    if token:
        headers = {"Authorization": "token " + token}
    connection.request("GET", server["base_url"] + "api/kernelspecs", headers=headers)
    return connection.getresponse().status


def _when_it_answers(process: "subprocess.Popen[bytes]", folder: Path) -> Optional[Json]:
    """Return what the server notes of itself; None if it ends first."""
    while process.poll() is None:
        with suppress(StopIteration, ValueError, ConnectionError):
            server: Json = json.loads(next(folder.glob("jpserver-*.json")).read_text())
            _status(server, "")
            return server
        time.sleep(0.2)
    return None


@check("jupyter", ON_CPU, when=lambda expected, place: expected.get("flavour") == "jupyter")
def jupyter(context: Context) -> str:
    """Check that Jupyter starts and asks for a token. It gets none from here, so it must make its own."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(JUPYTER_RUNTIME_DIR=folder, IPYTHONDIR=folder)
        command = ["jupyter", "lab", "--ip=127.0.0.1", "--no-browser", "--allow-root"]
        process = subprocess.Popen(command, cwd=folder, env={**os.environ, "HOME": folder})
        try:
            server = _when_it_answers(process, Path(folder))
            answers = server and (_status(server, ""), _status(server, server["token"]))
        finally:
            process.kill()
            process.wait()
        if not answers:
            raise CheckFailedError("jupyter-failed", f"the server ended with status {process.returncode}")
        if answers != (403, 200):
            raise CheckFailedError("jupyter-failed", "it answers {} without a token and {} with it".format(*answers))
        manager, client = importlib.import_module("jupyter_client.manager").start_new_kernel()
        try:
            reply = client.execute_interactive("import tensorflow")["content"]
        finally:
            manager.shutdown_kernel(now=True)
    if reply["status"] != "ok":
        raise CheckFailedError("jupyter-failed", f"a kernel cannot import TensorFlow: {reply.get('evalue')}")
    return "the server answers with its token and refuses without; a kernel imports TensorFlow"
