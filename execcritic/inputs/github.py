"""One issue, by its URL, from GitHub's REST API."""

import json
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

import httpx2

from execcritic.errors import InputError, OperationalError
from execcritic.text import encodable

TOKEN_VARIABLES = ("GH_TOKEN", "GITHUB_TOKEN")
MAX_REDIRECTS = 10
MAX_REPLY_BYTES = 16 << 20
SECONDS = 30

_PUBLIC = "https://github.com"
_ISSUE = re.compile(r"/([\w-][\w.-]*/(?!\.\.?/)[\w.-]+)/issues/(\d+)/?", re.ASCII)
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


def fetch_issue(url: str, env: Mapping[str, str]) -> tuple[str, str]:
    """Returns an issue's text and its own address. The token goes only to the API of GITHUB_SERVER_URL."""
    try:
        origin, path = _origin(url), _ISSUE.fullmatch(urlsplit(url).path)
        ours = origin == _origin(env.get("GITHUB_SERVER_URL") or _PUBLIC)
    except ValueError as error:
        raise InputError(f"--issue or GITHUB_SERVER_URL is not a usable URL: {error}.") from None
    if not path:
        raise InputError(
            f"--issue takes a URL such as {_PUBLIC}/OWNER/REPO/issues/12. Save any other issue as a file."
        )
    page = f"{origin}/{path[1]}/issues/{path[2]}"
    api = (env.get("GITHUB_API_URL", "") if ours else "").rstrip("/") or _api_of(origin)
    token = _token(env, api) if ours else ""
    try:
        issue = _get(f"{api}/repos/{path[1]}/issues/{path[2]}", token)
    except httpx2.HTTPStatusError as error:
        raise _refusal(page, error.response, bool(token), ours) from None
    except (httpx2.InvalidURL, httpx2.UnsupportedProtocol):
        issue = None
    except httpx2.HTTPError as error:
        # What a server sent back could quote the request.
        said = "no whole HTTP reply" if isinstance(error, httpx2.ProtocolError) else error
        raise OperationalError(
            f"cannot fetch {page}: {said}. Check the network, or save the issue as a file."
        ) from None
    if not (isinstance(issue, dict) and isinstance(issue.get("title"), str)):
        raise InputError(f"{api} did not answer as GitHub's API does. Check the URL and GITHUB_API_URL.")
    if issue.get("pull_request"):
        raise InputError(f"{page} is a pull request. Give the issue that it is for.")
    text = f"{issue['title']}\n\n{issue.get('body') or ''}"
    return encodable(text.replace("\r\n", "\n")), page


def _origin(url: str) -> str:
    parts = urlsplit(url.strip())
    if "@" in parts.netloc:
        raise ValueError("it may hold no credentials; put the token in GH_TOKEN")
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("it needs https:// and a host")
    if parts.hostname in ("github.com", "www.github.com"):
        return _PUBLIC
    default = parts.port == {"http": 80, "https": 443}[parts.scheme]
    return f"{parts.scheme}://{(parts.netloc.rpartition(':')[0] if default else parts.netloc).lower()}"


def _api_of(origin: str) -> str:
    hosted = origin == _PUBLIC or origin.endswith(".ghe.com")
    return origin.replace("://", "://api.") if hosted else f"{origin}/api/v3"


def _token(env: Mapping[str, str], api: str) -> str:
    token = next(filter(None, (env.get(name, "").strip() for name in TOKEN_VARIABLES)), "")
    if not re.fullmatch(r"[!-~]*", token):
        raise InputError("GH_TOKEN or GITHUB_TOKEN holds a character that no token has. Copy it again.")
    if token and not api.startswith("https://") and urlsplit(api).hostname not in _LOOPBACK:
        raise InputError("a token is sent only over HTTPS. Correct GITHUB_SERVER_URL and GITHUB_API_URL.")
    return token


def _get(url: str, token: str) -> Any:
    """Returns the reply's JSON, or None if it has none. It follows a transferred issue within one origin."""
    headers = {
        "Accept": "application/vnd.github+json",
        "X-GitHub-Api-Version": "2022-11-28",
        "User-Agent": "execcritic",
    } | ({"Authorization": f"Bearer {token}"} if token else {})
    with httpx2.Client(headers=headers, timeout=SECONDS) as client:
        for redirects_left in reversed(range(MAX_REDIRECTS)):
            with client.stream("GET", url) as response:
                moved = str(response.next_request.url) if response.next_request else ""
                if not redirects_left or urlsplit(moved)[:2] != urlsplit(url)[:2]:
                    body = next(response.raise_for_status().iter_bytes(MAX_REPLY_BYTES), b"")
                    break
                url = moved
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        return None


def _refusal(page: str, response: httpx2.Response, with_token: bool, ours: bool) -> Exception:
    status, headers = response.status_code, response.headers
    access = "Check that the token can read its issues." if with_token else "For a private one, set GH_TOKEN."
    if not ours:
        access = f"For a private one, set GH_TOKEN, and GITHUB_SERVER_URL={_origin(page)} to let it go there."
    if status == 429 or (
        status == 403 and (headers.get("x-ratelimit-remaining") == "0" or "retry-after" in headers)
    ):
        more = "" if with_token else ", or set GH_TOKEN for a higher limit"
        return OperationalError(
            f"cannot fetch {page}: GitHub's rate limit is reached. Try again later{more}."
        )
    if status >= 500:
        return OperationalError(f"cannot fetch {page}: GitHub answered {status}. Try again later.")
    if status == 401 and with_token:
        return InputError(f"cannot fetch {page}: GitHub refused the token. Renew GH_TOKEN or GITHUB_TOKEN.")
    if status == 410:
        return InputError(f"{page} was deleted, or its repository has issues turned off. Check the URL.")
    if status < 400:
        return InputError(f"{page} redirects to another host, or in a loop. Give the issue's present URL.")
    return InputError(f"cannot fetch {page}: GitHub answered {status}. Check the URL. {access}")
