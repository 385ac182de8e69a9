"""Downloads one file from the Python package index, and runs none of it.

`pip download` would not do, since it builds an sdist to learn its metadata.
"""

import os
import ssl

from execcritic.errors import OperationalError

_INDEX_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL")
_SECONDS = 60


class DownloadError(OperationalError):
    """The index did not give the file. The message never quotes a URL, which could hold a credential."""


def download(requirement: str, *, sdist: bool) -> tuple[str, bytes]:
    """Returns the name and content of the requirement's sdist, or of its wheel for this machine."""
    import httpx2
    import unearth
    from unearth.auth import MultiDomainBasicAuth
    from unearth.fetchers import PyPIClient

    indexes = [url for url in map(os.environ.get, _INDEX_VARIABLES) if url][:1]
    trusted = ssl.create_default_context(cafile=ca) if (ca := os.environ.get("PIP_CERT")) else True
    login = MultiDomainBasicAuth(index_urls=indexes)
    with PyPIClient(verify=trusted, timeout=_SECONDS, auth=login) as session:
        finder = unearth.PackageFinder(
            session,  # type: ignore[arg-type]  # unearth's own client does not fit its protocol.
            index_urls=indexes,
            ignore_compatibility=sdist,
            no_binary=[":all:"] if sdist else [],
            only_binary=[] if sdist else [":all:"],
        )
        try:
            found = finder.find_best_match(requirement, allow_yanked=True, allow_prereleases=True).best
            if found:
                response = session.get(found.link.normalized, follow_redirects=True).raise_for_status()
                return found.link.filename, response.content
        except httpx2.HTTPStatusError as error:
            status = error.response.status_code
            raise DownloadError(f"the package index answered {status} for {requirement}") from None
        except httpx2.HTTPError as error:
            raise DownloadError(f"the package index cannot be reached ({type(error).__name__})") from None
    raise DownloadError(f"the package index gave no {'sdist' if sdist else 'wheel'} for {requirement}")
