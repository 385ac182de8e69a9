"""One issue, by its URL, from GitHub's REST API."""

import json
import re
from collections.abc import Mapping
from http.client import HTTPException, HTTPMessage
from typing import IO, Any
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from execcritic.errors import InputError, OperationalError
from execcritic.text import encodable

TOKEN_VARIABLES = ("GH_TOKEN", "GITHUB_TOKEN")
MAX_REPLY_BYTES = 16 << 20
SECONDS = 30

_PUBLIC = "https://github.com"
_ISSUE = re.compile(r"/([\w-][\w.-]*/(?!\.\.?/)[\w.-]+)/issues/(\d+)/?", re.ASCII)
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


def fetch_issue(url: str, env: Mapping[str, str]) -> tuple[str, str]:
    """Its title and body, and its own address. The token goes only to the API of GITHUB_SERVER_URL."""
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
    except HTTPError as error:
        with error:
            raise _refusal(page, error, bool(token), ours) from None
    except (OSError, HTTPException) as error:
        # What a server sent back could quote the request.
        said = "no whole HTTP reply" if isinstance(error, HTTPException) else error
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


class _SameOrigin(HTTPRedirectHandler):
    """An issue that was transferred answers with a redirect, and urllib would take the token anywhere."""

    def redirect_request(
        self, req: Request, fp: IO[bytes], code: int, msg: str, headers: HTTPMessage, newurl: str
    ) -> Request | None:
        same = urlsplit(newurl)[:2] == urlsplit(req.full_url)[:2]
        return super().redirect_request(req, fp, code, msg, headers, newurl) if same else None


def _get(url: str, token: str) -> Any:
    headers = {
        "Accept": "application/vnd.github+json",
        "X-GitHub-Api-Version": "2022-11-28",
        "User-Agent": "execcritic",
    }
    try:
        request = Request(url, headers=headers | ({"Authorization": f"Bearer {token}"} if token else {}))
        with build_opener(_SameOrigin).open(request, timeout=SECONDS) as response:
            return json.loads(response.read(MAX_REPLY_BYTES))
    except (ValueError, RecursionError):
        return None


def _refusal(page: str, error: HTTPError, with_token: bool, ours: bool) -> Exception:
    status, headers = error.code, error.headers
    access = "Check that the token can read its issues." if with_token else "For a private one, set GH_TOKEN."
    if not ours:
        access = f"For a private one, set GH_TOKEN, and GITHUB_SERVER_URL={_origin(page)} to let it go there."
    if status == 429 or (
        status == 403 and (headers["x-ratelimit-remaining"] == "0" or headers["retry-after"])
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
