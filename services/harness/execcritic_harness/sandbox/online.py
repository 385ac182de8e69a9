"""What a build is given of the host's way to the package registries. No credential is."""

import os
import re
from collections.abc import Mapping
from urllib.parse import urlsplit

_CA_VARIABLES = (
    *("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO"),
    *("NODE_EXTRA_CA_CERTS", "CARGO_HTTP_CAINFO"),
)
_INDEX_VARIABLES = (
    *("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL"),
    *("GOPROXY", "NPM_CONFIG_REGISTRY"),
)
_OTHER_VARIABLES = (
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "http_proxy",
    "https_proxy",
    "no_proxy",
    "GOSUMDB",
)
_URL = re.compile(r"https?://[^\s,|]+")
# A repository's name is made of words, and a token is not.
_WORD = re.compile(r"\w{0,7}|[a-z]{1,20}\d{0,4}|([A-Z][a-z]{2,15}){1,4}\d{0,4}|\d{1,10}")


def certificates() -> dict[str, str]:
    """Returns the host's file behind each path inside."""
    return {_inside(name): os.environ[name] for name in _named_files()}


def private_indexes() -> list[str]:
    """Returns the configured indexes whose URL could hold a credential."""
    urls = (url for name in _INDEX_VARIABLES for url in _URL.findall(os.environ.get(name, "")))
    return [
        url
        for url in dict.fromkeys(urls)
        if _has_login(url) or urlsplit(url).path.strip("/") not in ("", "simple")
    ]


def variables(relayed: Mapping[str, str] | None = None) -> dict[str, str]:
    """Returns the variables that lead a build to the package indexes.

    `relayed` has another URL for each private index. Without it, one with a credential is left out.
    """
    env = {"UV_NO_CONFIG": "1", "UV_LINK_MODE": "copy", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    env |= {name: _inside(name) for name in _named_files()}
    for name in (*_INDEX_VARIABLES, *_OTHER_VARIABLES):
        value = os.environ.get(name, "")
        if relayed and name in _INDEX_VARIABLES:
            env |= {name: _URL.sub(lambda url: relayed.get(url[0], url[0]), value)} if value else {}
        elif value and not _has_login(value) and not any(map(_has_token, _URL.findall(value))):
            env[name] = value
    if relayed:
        direct = ",".join(filter(None, [env.get("NO_PROXY") or env.get("no_proxy"), "127.0.0.1"]))
        env |= {"NO_PROXY": direct, "no_proxy": direct}
    if "PIP_INDEX_URL" in env and "UV_INDEX_URL" not in env:
        env.setdefault("UV_DEFAULT_INDEX", env["PIP_INDEX_URL"])
    return env


def redact(text: str) -> str:
    """Leaves only the host of each private index that a text names."""
    for parts in map(urlsplit, private_indexes()):
        for secret in (parts.password or parts.username, parts.query, parts.path.rstrip("/")):
            text = text.replace(secret, "/[hidden]") if secret and secret != "/simple" else text
    return text


def _has_login(url: str) -> bool:
    return "@" in url or bool(urlsplit(url).query)


def _has_token(url: str) -> bool:
    return not all(map(_WORD.fullmatch, re.split(r"[\W_]", urlsplit(url).path)))


def _named_files() -> list[str]:
    return [name for name in _CA_VARIABLES if os.path.isfile(os.environ.get(name, ""))]


def _inside(name: str) -> str:
    return f"/run/certificates/{name}.pem"
