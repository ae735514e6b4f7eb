"""Run git against a repository's address: as anyone could or, if the user has allowed that, with their login."""

import os
import re
import shutil
from tempfile import TemporaryDirectory

from tfmatrix._core.errors import HostError, StepError
from tfmatrix._core.host_settings import patience
from tfmatrix._core.programs import run_program

_TIMEOUT = 900
_TIMEOUT_TO_ASK = 60
_ALWAYS = {"GIT_TERMINAL_PROMPT": "0", "GIT_NO_LAZY_FETCH": "1"}
_LOGIN_VARIABLE = re.compile(r"GIT_(?!SSL_(CA|NO_VERIFY)|EXEC_PATH|PROXY_SSL_CA)|SSH_|XDG_CONFIG_HOME|NETRC|KRB5")
_WAYS_TO_THE_NETWORK = r"^(http\.(.*\.)?(proxy|sslcainfo|sslcapath|sslverify)|url\.https?://[^@]*\.insteadof)$"


def _as_anyone(home: str) -> dict[str, str]:
    """Return git's variables with only the user's proxy, certificate authorities and mirrors that have no login."""
    listed = run_program(["git", "config", "--null", "--get-regexp", _WAYS_TO_THE_NETWORK], _TIMEOUT, cwd=home).stdout
    settings = [entry.partition("\n") for entry in listed.split("\0") if entry]
    variables = {name: value for name, value in os.environ.items() if not _LOGIN_VARIABLE.match(name)}
    for number, (key, _, value) in enumerate(settings):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    own = {"HOME": home, "GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_COUNT": str(len(settings))}
    return variables | own | {"GIT_ALLOW_PROTOCOL": "git:http:https"}


def run_git(folder: str, *arguments: str, with_login: bool = False, timeout: int = _TIMEOUT) -> str:
    """Run git in a temporary directory. Raise StepError with git's own words."""
    if not shutil.which("git"):
        raise HostError("git is needed for git+ requirements; install it.")
    if with_login:
        variables = os.environ | {"GIT_ALLOW_PROTOCOL": "file:git:http:https:ssh"}
    else:
        variables = _as_anyone(folder)
    done = run_program(["git", "-C", folder, *arguments], patience(timeout), env=variables | _ALWAYS)
    if done.returncode:
        raise StepError(" ".join(done.stderr.split())[-300:])
    return done.stdout


def public_address(url: str) -> str:
    """Return the https form of an address.

    ssh always needs a key, but the same hosts offer public repositories over https.
    """
    return re.sub(r"^ssh://(?:[^/@]*@)?([^/:]*)(?::\d+)?", r"https://\1", url)


def is_public(url: str) -> bool:
    """Return whether a repository can be read with no login and with none of the user's files."""
    with TemporaryDirectory(prefix="tfmatrix-") as folder:
        try:
            run_git(folder, "ls-remote", "--", public_address(url), "HEAD", timeout=_TIMEOUT_TO_ASK)
        except StepError:
            return False
    return True
