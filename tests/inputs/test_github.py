"""`--issue URL`, against a stand-in for GitHub's REST API."""

import pytest

from execcritic.errors import InputError, OperationalError
from execcritic.inputs import github
from execcritic.inputs.github import fetch_issue
from support.trackers import ISSUE_PATH, TOKEN, GitHub


@pytest.fixture
def hub(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with GitHub() as hub:
        yield hub


def test_a_transferred_issue_is_followed_with_the_token(hub):
    hub.replies["/api/v3/repos/o/old/issues/3"] = (301, {"Location": hub.origin + ISSUE_PATH}, {})
    text, page = fetch_issue(f"{hub.origin}/o/old/issues/3/?x=1#issuecomment-5", hub.env)
    assert (text, page) == ("Mean is rounded\n\nIt gives 1\nand not 1.5", f"{hub.origin}/o/old/issues/3")
    assert [headers["Authorization"] for headers in hub.requests] == [f"Bearer {TOKEN}"] * 2
    assert hub.requests[0]["Accept"] == "application/vnd.github+json"


def test_the_token_goes_to_no_other_host(hub):
    with GitHub() as other:
        assert fetch_issue(other.issue, hub.env)[1] == other.issue
        assert fetch_issue(other.issue, {"GITHUB_TOKEN": TOKEN})[1] == other.issue
        hub.replies[ISSUE_PATH] = (301, {"Location": other.origin + ISSUE_PATH}, {})
        with pytest.raises(InputError, match="another host"):
            fetch_issue(hub.issue, hub.env)
        assert [headers["Authorization"] for headers in other.requests] == [None, None]


@pytest.mark.parametrize(
    ("origin", "api"),
    [
        ("https://github.com", "https://api.github.com"),
        ("https://team.ghe.com", "https://api.team.ghe.com"),
        ("https://git.example", "https://git.example/api/v3"),
    ],
)
def test_where_each_kind_of_github_has_its_api(origin, api):
    assert github._api_of(github._origin(origin.upper() + ":443/o/r")) == api


@pytest.mark.parametrize(
    ("reply", "kind", "said"),
    [
        ((401, {}, {"message": TOKEN}), InputError, "refused the token"),
        ((404, {}, {}), InputError, "can read its issues"),
        ((410, {}, {}), InputError, "was deleted"),
        ((403, {"X-RateLimit-Remaining": "0"}, {}), OperationalError, "rate limit"),
        ((503, {}, {}), OperationalError, "answered 503"),
        ((200, {}, ["a page"]), InputError, "did not answer as"),
        ((200, {}, {"title": "t", "pull_request": {"url": "u"}}), InputError, "is a pull request"),
    ],
)
def test_each_refusal_names_its_cause_and_never_the_token(hub, reply, kind, said):
    hub.replies[ISSUE_PATH] = reply
    with pytest.raises(kind, match=said) as raised:
        fetch_issue(hub.issue, hub.env)
    assert TOKEN not in str(raised.value)


def test_a_bad_url_or_token_sends_nothing(hub):
    for url, env, said in (
        (hub.issue.replace("//", f"//u:{TOKEN}@"), {}, "no credentials"),
        (hub.issue.replace("issues", "pull"), {}, "takes a URL such as"),
        (hub.issue, {**hub.env, "GH_TOKEN": f"{TOKEN}\nx"}, "Copy it again"),
    ):
        with pytest.raises(InputError, match=said) as raised:
            fetch_issue(url, env)
        assert TOKEN not in str(raised.value)
    assert not hub.requests
    with pytest.raises(InputError, match="only over HTTPS"):
        github._token(hub.env, "http://git.example/api/v3")
