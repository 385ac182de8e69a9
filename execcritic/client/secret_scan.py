"""Tells whether a file holds a credential, by its name or by its content."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path

_PIECE_BYTES = 1 << 20
_OVERLAP_BYTES = 4096

_NAMES = re.compile(
    r"""(^|/)(
        \.env([._-][^/]*)? | [^/]*\.env | \.envrc | \.flaskenv | \.dev\.vars | \.secrets?
      | [._]netrc | \.(npmrc|pypirc|yarnrc\.yml|git-credentials|pgpass|my\.cnf|htpasswd|s3cfg|boto|dockercfg)
      | \.(vault-token|authinfo|terraformrc) | \.?vault[._-]?pass(word)?(\.txt)? | \.\w+_history
      | id_(rsa|dsa|ecdsa|ed25519)([_-][^/.]*)?(\.(bak|old))? | [^/]*kubeconfig(\.ya?ml)?
      | [^/]*\.(pem|key|p8|p12|pfx|ppk|jks|keystore|keytab|kdbx|ovpn|secret|token)
      | [^/]*\.(tfvars(\.json)?|tfstate(\.backup)?)
      | ([^/]*[._-])?(credentials?|secrets?|api[_-]?keys?|service[_-]?account)
        (([._-][^/]*)?\.(json|ya?ml|toml|ini|cfg|conf|properties|csv|txt))?
      | \.?(token|passwords?)(\.(txt|pickle))? | token\.json
      | \.(ssh|aws|azure|gnupg|kube|config/gcloud|config/gh)/.* | \.docker/config\.json
    )$""",
    re.IGNORECASE | re.VERBOSE,
)
_SOURCE = re.compile(
    r".*\.(py[ix]?|ipynb|go|rs|java|kts?|scala|groovy|[cm]?[jt]sx?|vue|svelte|c|cc|cpp|cxx|h|hh|hpp|cs|rb|php"
    r"|swift|lua|pl|r|sql|proto|html?|css|lock|snap|patch|diff)",
    re.IGNORECASE,
)

# Each begins with a literal, which makes a search for it many times as fast.
_SHAPES = {
    "a private key": (
        rb"-- ?BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY[A-Z ]{0,8}-++(?![\"'`])",
        rb"PuTTY-User-Key-File-\d",
        rb"AGE-SECRET-KEY-1[0-9A-Z]{58}",
        # The first of these, in Base64.
        rb"LS0tLS1CRUdJTiB(QUklWQVRF|SU0EgUFJJVkFUR|FQyBQUklWQVRF|PUEVOU1NIIFBSSVZBVE)",
    ),
    "an access token": (
        rb"A[KS]IA(?<![A-Za-z0-9]....)[A-Z0-9]{16}\b",  # AWS
        rb"AccountKey=[A-Za-z0-9+/]{80}",  # Azure
        rb"AIza(?<![A-Za-z0-9+/]....)[\w-]{35}",  # Google
        rb"GOCSPX-[\w-]{24}",
        rb"ya29\.[\w-]{30}",
        rb"gh[pousr]_[A-Za-z0-9]{30}",  # GitHub
        rb"github_pat_\w{30}",
        rb"gl(pat|dt|rt|ptt|cbt)-[\w-]{20}",  # GitLab
        rb"sk-(?<![\w-]...)((ant|proj|svcacct|admin|or)-[\w-]{20}|[A-Za-z0-9]{32})",  # Model providers
        rb"hf_(?<!\w...)[A-Za-z0-9]{30}",
        rb"gsk_[A-Za-z0-9]{48}",
        rb"xai-[A-Za-z0-9]{60}",
        rb"npm_[A-Za-z0-9]{36}",  # Registries
        rb"pypi-AgE[\w-]{30}",
        rb"rubygems_[0-9a-f]{48}",
        rb"dckr_pat_[\w-]{24}",
        rb"xox[abeprs]-\d[\w-]{15}",  # Slack
        rb"hooks\.slack\.com/services/T\w+/B\w+/\w{20}",
        rb"k_live_[A-Za-z0-9]{20}",  # Stripe
        rb"SG\.[\w-]{22}\.[\w-]{43}",  # SendGrid
        rb"do[por]_v1_[0-9a-f]{64}",  # DigitalOcean
        rb"hvs\.[\w-]{24}",  # Vault
        rb"eyJ[\w-]{10,2000}\.eyJ[\w-]{10,4000}\.[\w-]{20}",  # A signed JWT
    ),
}
_PATTERNS = [(kind, re.compile(shape)) for kind, shapes in _SHAPES.items() for shape in shapes]
# These are matched against lower case. The last group is the value.
_IN_URL = re.compile(rb"://(?:[^\s/:@\"']{0,200}:(?=[^@]{3})|(?=\w{32}))([^\s/@\"']{3,500})@\w")
_IN_HEADER = re.compile(rb"authorization[\"']? ?[:=] ?[\"']?(?:bearer|basic|token) ([\w.~+/=-]{16,500})")
_ASSIGNMENT = (
    rb"(?:[_-]?key(?:_base)?)?[\"']?\]?(?:: str)?[ \t]{0,40}(?::?=|:)[ \t]{0,40}([\"']?)([!#-&(-~]{8,500})"
)
_KEYS = (
    rb"passw(?:or)?d",
    rb"passphrase",
    rb"secret",
    rb"token",
    rb"api[_-]?key",
    rb"access[_-]?key",
    rb"_auth",
)
_ASSIGNED = [re.compile(key + _ASSIGNMENT) for key in _KEYS]

_PLACEHOLDER = re.compile(
    rb"^[$%<!*&~`:\\]|^\.{0,2}/[a-z]+/|^\w+://|[{(\[]|\*\*\*|\.\.\.|xxx|change[_-]?(me|this)"
    rb"|^test|example|your|dummy|fake|placeholder|redacted"
    rb"|^(my[_-]?)?(pass(w(or)?d)?|pwd|secret|token|bar|user|guest|admin|root|postgres|required|optional)$",
    re.IGNORECASE,
)
# A name or a number, such as access_token, settings.TOKEN, nextToken or 3600.
_NAME = re.compile(rb"([A-Za-z]*[_.-][A-Za-z_.-]*|[a-z]*([A-Z][a-z]{2,})+|[\d.]+)[,;]?")


def by_name(name: str) -> bool:
    """Says whether a path from the repository's root is one at which credentials are kept."""
    return bool(_NAMES.search(name))


def by_content(path: Path) -> str | None:
    """Names the first kind of credential that is found in a file."""
    is_source = bool(_SOURCE.fullmatch(path.name))
    for piece in pieces(path):
        if kind := next((kind for kind, pattern in _PATTERNS if pattern.search(piece)), None):
            return kind
        lower = piece.lower()
        if any(not _PLACEHOLDER.search(match[1]) for match in _IN_URL.finditer(lower)):
            return "a password in a URL"
        if any(_is_secret(piece[slice(*match.span(1))]) for match in _IN_HEADER.finditer(lower)):
            return "an access token"
        for match in (match for pattern in _ASSIGNED for match in pattern.finditer(lower)):
            quoted, value = match[1], piece[slice(*match.span(2))]
            # In source, a bare word is a variable, and a short or plain string is seldom a real secret.
            if _is_secret(value) and (not is_source or (quoted and _looks_random(value))):
                return "a password or key"
    return None


def pieces(path: Path) -> Iterator[bytes]:
    """Reads a file in pieces that overlap, with UTF-16 narrowed to its ASCII."""
    with path.open("rb") as file:
        piece = file.read(_PIECE_BYTES)
        wide, before = piece.startswith((codecs.BOM_LE, codecs.BOM_BE)), b""
        while piece:
            yield (whole := before + (piece.replace(b"\0", b"") if wide else piece))
            before, piece = whole[-_OVERLAP_BYTES:], file.read(_PIECE_BYTES)


def _is_secret(value: bytes) -> bool:
    return not (_PLACEHOLDER.search(value) or _NAME.fullmatch(value))


def _looks_random(value: bytes) -> bool:
    return len(value) >= 24 or (len(value) >= 12 and any(map(value.count, b"0123456789")))
