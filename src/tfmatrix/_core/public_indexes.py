"""The package indexes that anyone can read. Any other index may hold a team's private packages."""

import re
from urllib.parse import urlsplit

PYPI = "https://pypi.org/simple"

_PYPI_AND_ITS_MIRRORS = re.compile(
    r"(www\.)?pypi\.(python\.)?org|pypi\.(tuna\.tsinghua\.edu\.cn|mirrors\.ustc\.edu\.cn|douban(io)?\.com)"
    r"|mirrors\.(aliyun\.com|(cloud\.)?tencent\.com|163\.com|huaweicloud\.com|(tuna\.tsinghua|ustc|bfsu|zju|pku)\.edu\.cn)"
    r"|repo\.huaweicloud\.com|mirror\.(baidu\.com|kakao\.com|(sjtu|nju)\.edu\.cn)"
)
_OF_VENDORS = re.compile(
    r"download\.pytorch\.org|pypi\.(ngc\.)?nvidia\.com|(www\.)?piwheels\.org|data\.pyg\.org|data\.dgl\.ai"
)
_OF_JAX = "https://storage.googleapis.com/jax-releases/"


def is_pypi(index: str) -> bool:
    """Return whether the index is PyPI itself, or a well-known mirror of all of it."""
    return bool(_PYPI_AND_ITS_MIRRORS.fullmatch(urlsplit(index).hostname or ""))


def is_public(index: str) -> bool:
    return is_pypi(index) or index.startswith(_OF_JAX) or bool(_OF_VENDORS.fullmatch(urlsplit(index).hostname or ""))


def without_login(url: str) -> str:
    """Remove the login, the query and a last slash, so that two spellings of one index are equal."""
    parts = urlsplit(url.strip())
    return parts._replace(netloc=parts.netloc.rpartition("@")[2].lower(), query="", fragment="").geturl().rstrip("/")
