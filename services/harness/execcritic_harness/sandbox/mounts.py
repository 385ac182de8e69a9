"""What a bubblewrap sandbox sees of the host, as arguments."""

import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from urllib.parse import urlsplit

import uv

import execcritic
from execcritic_harness.sandbox.interface import VENV, Interpreter

UID = 1000
HOME = "/home/agent"

ENV = {
    "PATH": f"{VENV}/bin:/opt/bin:/usr/local/bin:/usr/bin:/bin",
    "VIRTUAL_ENV": VENV,
    "HOME": HOME,
    "USER": "agent",
    "LANG": "C.UTF-8",
    "TZ": "UTC",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
}

GENERATED_FILES = {
    "/etc/passwd": f"root:x:0:0::/root:/bin/sh\nagent:x:{UID}:{UID}::{HOME}:/bin/bash\n",
    "/etc/group": f"root:x:0:\nagent:x:{UID}:\n",
}
OFFLINE_HOSTS = {"/etc/hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n"}

ISOLATION = (
    *("--unshare-all", "--unshare-user", "--disable-userns", "--uid", str(UID), "--gid", str(UID)),
    *("--die-with-parent", "--new-session", "--clearenv", "--cap-drop", "ALL", "--hostname", "sandbox"),
)

_ETC = ("ld.so.cache", "alternatives", "mime.types", "os-release", "protocols", "services")
_ETC_ONLINE = ("hosts", "resolv.conf", "nsswitch.conf", "ssl/certs", "ssl/cert.pem", "pki/tls/certs")
_ETC_ONLINE_TRUST = ("pki/tls/cert.pem", "pki/ca-trust/extracted", "ca-certificates/extracted")
_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO")
_URL_VARIABLES = (
    *("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL"),
    *("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"),
)


def system(interpreter: Interpreter, hidden: Iterable[Path]) -> list[str]:
    """The host's programs and one Python, without that Python's packages or any file of ExecCritic's."""
    arguments = ["--ro-bind", "/usr", "/usr"]
    for name in ("/bin", "/sbin", "/lib", "/lib32", "/lib64"):
        link = os.path.islink(name)
        arguments += ["--symlink", os.readlink(name), name] if link else ["--ro-bind-try", name, name]
    arguments += _etc(_ETC)
    visible = {Path("/usr"), interpreter.prefix}
    arguments += ["--ro-bind", str(interpreter.prefix), str(interpreter.prefix)]
    ours = (interpreter.site_packages, Path(execcritic.__file__).parents[1], Path(sys.prefix), *hidden)
    masked: list[Path] = []
    for path in sorted({path.resolve() for path in ours}):
        exposed = any(root in path.parents for root in visible) and path.is_dir()
        if exposed and not any(inner.is_relative_to(path) for inner in visible):
            masked += [] if any(map(path.is_relative_to, masked)) else [path]
    for path in masked:
        arguments += ["--tmpfs", str(path), "--remount-ro", str(path)]
    # Started by root, a sandbox could otherwise write /proc/sys.
    arguments += ["--proc", "/proc", "--remount-ro", "/proc", "--dev", "/dev"]
    return [*arguments, "--size", str(256 << 20), "--tmpfs", "/dev/shm", "--remount-ro", "/dev"]


def online() -> list[str]:
    """The network, uv, and the host's certificates, proxies and indexes. A URL with a password stays out."""
    arguments = ["--share-net", *_etc(_ETC_ONLINE + _ETC_ONLINE_TRUST)]
    arguments += ["--ro-bind", uv.find_uv_bin(), "/opt/bin/uv"]
    env = {"UV_NO_CONFIG": "1", "UV_LINK_MODE": "copy", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    for name in _CA_VARIABLES:
        if os.path.isfile(path := os.environ.get(name, "")):
            env[name] = f"/run/certificates/{name}.pem"
            arguments += ["--ro-bind", path, env[name]]
    for name in _URL_VARIABLES:
        if (value := os.environ.get(name)) and "@" not in value and not urlsplit(value).query:
            env[name] = value
    if "PIP_INDEX_URL" in env and "UV_INDEX_URL" not in env:
        env.setdefault("UV_DEFAULT_INDEX", env["PIP_INDEX_URL"])
    return arguments + variables(env)


def variables(env: Mapping[str, str]) -> list[str]:
    return [word for name, value in env.items() for word in ("--setenv", name, value)]


def _etc(names: Iterable[str]) -> list[str]:
    return [word for name in names for word in ("--ro-bind-try", f"/etc/{name}", f"/etc/{name}")]
