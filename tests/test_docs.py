import re
import tomllib
from pathlib import Path

import pytest
from pydantic import BaseModel

from execcritic.protocol.results import Result
from execcritic.settings import Settings
from execcritic.settings.training import TrainSettings
from execcritic.v1 import episodes_pb2 as pb

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("services/*/README.md")]


def settings_of(model):
    for name, field in model.model_fields.items():
        section = isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel)
        yield from settings_of(field.annotation) if section else [name]


@pytest.mark.parametrize(
    ("page", "names"),
    [
        (
            "settings sandboxes deployment",
            [name for name in settings_of(Settings) if name not in TrainSettings.model_fields],
        ),
        ("training", list(TrainSettings.model_fields)),
        ("logs", list(Result.__annotations__)),
        (
            "protocol",
            [n.partition("_")[2].lower() for enum in (pb.Ending, pb.Refusal) for n in enum.keys()[1:]],
        ),
    ],
)
def test_a_page_names_all_that_it_covers(page, names):
    text = "".join((ROOT / f"docs/reference/{name}.md").read_text() for name in page.split())
    assert [name for name in names if f"`{name}`" not in text] == []


def test_the_example_settings_load():
    example = re.search(r"```toml\n(.*?)```", (ROOT / "docs/reference/settings.md").read_text(), re.DOTALL)[1]
    assert Settings(**tomllib.loads(example)).rules.max_revisions == 3


def test_links_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert links
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []
