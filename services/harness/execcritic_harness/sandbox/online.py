"""What a build is given of the host's way to the package registries. No credential is."""

import os
from urllib.parse import urlsplit

_CA_VARIABLES = (
    *("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO"),
    *("NODE_EXTRA_CA_CERTS", "CARGO_HTTP_CAINFO"),
)
_URL_VARIABLES = (
    *("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL"),
    *("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"),
    *("GOPROXY", "GOSUMDB", "NPM_CONFIG_REGISTRY"),
)


def certificates() -> dict[str, str]:
    """The host's file behind each path inside."""
    return {_inside(name): os.environ[name] for name in _named_files()}


def variables() -> dict[str, str]:
    env = {"UV_NO_CONFIG": "1", "UV_LINK_MODE": "copy", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    env |= {name: _inside(name) for name in _named_files()}
    for name in _URL_VARIABLES:
        if (value := os.environ.get(name)) and "@" not in value and not urlsplit(value).query:
            env[name] = value
    if "PIP_INDEX_URL" in env and "UV_INDEX_URL" not in env:
        env.setdefault("UV_DEFAULT_INDEX", env["PIP_INDEX_URL"])
    return env


def _named_files() -> list[str]:
    return [name for name in _CA_VARIABLES if os.path.isfile(os.environ.get(name, ""))]


def _inside(name: str) -> str:
    return f"/run/certificates/{name}.pem"
