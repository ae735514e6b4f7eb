import os
import subprocess

import pytest

from tfmatrix._core.errors import HostError
from tfmatrix._core.paths import DOCKERFILES
from tfmatrix._host.settings import read_host_settings


@pytest.fixture(autouse=True)
def bare_host(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith(("PIP_", "UV_", "CONDA", "TFMATRIX_", "XDG_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))


def test_mirrors_come_from_the_usual_files_and_the_environment_wins(tmp_path, monkeypatch):
    (tmp_path / ".pip").mkdir()
    (tmp_path / ".pip/pip.conf").write_text(
        "[global]\nindex-url = https://file.test/a%20b\nextra-index-url =\n  https://x.test\n  https://y.test\n"
    )
    (tmp_path / ".condarc").write_text("channel_alias: https://conda.test/\n")
    monkeypatch.setenv("HTTPS_PROXY", "http://proxy.test:3128")
    assert read_host_settings().build_args == {
        "PIP_INDEX_URL": "https://file.test/a%20b",
        "PIP_EXTRA_INDEX_URL": "https://x.test https://y.test",
        "CONDA_CHANNEL": "https://conda.test/conda-forge",
        "https_proxy": "http://proxy.test:3128",
        "HTTPS_PROXY": "http://proxy.test:3128",
    }
    assert read_host_settings().on_loopback == ()
    monkeypatch.setenv("PIP_INDEX_URL", "http://127.0.0.1:3141/simple")
    assert read_host_settings().build_args["PIP_INDEX_URL"] == "http://127.0.0.1:3141/simple"
    assert len(read_host_settings().on_loopback) == 1


def test_secrets_are_redacted_in_any_form(monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", "https://ci:p%40ss-word@index.test/simple")
    monkeypatch.setenv("TFMATRIX_CONDA_CHANNEL", "https://conda.test/t/token-123/conda-forge")
    text = read_host_settings().redact(
        "https://ci:p%40ss-word@index.test p@ss-word /t/token-123/ https://a:b@other.test"
    )
    assert text == "https://****@index.test **** /t/****/ https://****@other.test"


def test_a_broken_setting_is_named_without_its_content(tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "gone.pem"))
    with pytest.raises(HostError, match=r"gone\.pem"):
        read_host_settings()
    (tmp_path / ".condarc").write_text("channel_alias: [https://a:hunter2@conda.test")
    with pytest.raises(HostError, match=r"\.condarc") as raised:
        read_host_settings()
    assert "hunter2" not in str(raised.value)


def test_a_build_gets_pips_trusted_hosts_and_the_logins_of_netrc_and_the_keyring(tmp_path, monkeypatch):
    (tmp_path / ".pip").mkdir()
    (tmp_path / ".pip/pip.conf").write_text(
        "[global]\nindex-url = http://a.test/simple\ntrusted-host = a.test\nkeyring-provider = subprocess\n"
        "extra-index-url = https://robot@b.test https://c.test"
    )
    (tmp_path / ".netrc").write_text("machine a.test login me password p@ss")
    (tmp_path / ".netrc").chmod(0o600)
    (tmp_path / "keyring").write_text('#!/bin/sh\n[ "$*" = "get b.test robot" ] && echo token')
    (tmp_path / "keyring").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    assert read_host_settings().build_args == {
        "PIP_INDEX_URL": "http://me:p%40ss@a.test/simple",
        "PIP_EXTRA_INDEX_URL": "https://robot:token@b.test https://c.test",
        "PIP_TRUSTED_HOST": "a.test",
    }


@pytest.mark.parametrize(("index", "trusted"), [("http://me:p@a.test:81/simple", "a.test:81"), ("https://a.test", "")])
def test_the_pip_that_installs_uv_trusts_a_mirror_with_no_tls(index, trusted):
    lines = (DOCKERFILES / "tools/setup").read_text().partition("ca-certificates.crt\n\n")[2]
    script = f"set -eu; python3() {{ echo ${{PIP_TRUSTED_HOST:-}}; }}\n{lines}"
    done = subprocess.run(["sh", "-c", script], env={"PIP_INDEX_URL": index}, capture_output=True, text=True)
    assert done.returncode == 0
    assert done.stdout.strip() == trusted
