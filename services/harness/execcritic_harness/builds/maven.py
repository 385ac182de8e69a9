"""The Maven artifacts that a patch changes. They are only fetched: `mvn -o` then reads the patch's POMs."""

import re
from collections.abc import Iterable
from dataclasses import replace
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from execcritic_harness.builds.change import Change, PatchedTree
from execcritic_harness.environments.updates import DependencyUpdate, UninstallableError, swapping
from execcritic_harness.runners import junit

_WORD = re.compile(r"[\w.${}\[\](),*+-]*", re.ASCII)
_VERSION = re.compile(r"\d[\w.-]*", re.ASCII)
_RUNNER = re.compile(r"junit:|org\.(junit|testng|apache\.maven\.surefire)\b")


def update(change: Change) -> DependencyUpdate:
    """Returns the update that fetches a patch's dependencies.

    Base's own POMs are resolved again with the patch's dependencies in them, and nothing is compiled.
    """
    names, contents = set[str](), dict[str, bytes]()
    for path in filter(change.before.read, filter(change.after.read, change.named("pom.xml"))):
        old, new = (_pom(tree, path) for tree in change.trees)
        if _values(old.findall("repositories")) != _values(new.findall("repositories")):
            raise UninstallableError(f"{path} changes where packages come from.")
        if changed := _take_dependencies(old, new) | _take_versions(old, new):
            names, contents[path] = names | changed, ElementTree.tostring(old)
    command = "mvn -B -q test -Dmaven.main.skip -Dmaven.test.skip"
    made = swapping(sorted(names), "pom", contents, (), command)
    return replace(made, checked_by_runner=True) if contents else DependencyUpdate()


def _take_dependencies(old: Element, new: Element) -> set[str]:
    """Puts the patch's dependencies in Base's POM, and returns the names of the new ones."""
    known, names = {_values([one]) for one in old.iter("dependency")}, set()
    for dependency in (one for one in new.iter("dependency") if _values([one]) not in known):
        names.add(name := _coordinates(dependency)[:200])
        if not all(_WORD.fullmatch(text) for _, text in _values([dependency])):
            raise UninstallableError(f"{name!r} is not an artifact's name with a version.")
        if _RUNNER.match(name) or name == _coordinates(old):
            raise UninstallableError(f"{name} is the project itself, its test runner or a plugin of that.")
    for tag in ("dependencies", "dependencyManagement"):
        old[:] = [*(child for child in old if child.tag != tag), *new.findall(tag)]
    return names


def _take_versions(old: Element, new: Element) -> set[str]:
    """Does the same for the properties that are versions."""
    properties = old.find("properties")
    properties = ElementTree.SubElement(old, "properties") if properties is None else properties
    known = {one.tag: one.text for one in properties}
    versions = (one for one in new.findall("properties/*") if _VERSION.fullmatch(one.text or ""))
    taken = {one.tag: one for one in versions if known.get(one.tag) != one.text}
    properties[:] = [*(one for one in properties if one.tag not in taken), *taken.values()]
    return set(taken)


def _pom(tree: PatchedTree, path: str) -> Element:
    root = junit.parse(tree.read(path).removeprefix(b"\xef\xbb\xbf"))
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    root.attrib.clear()
    return root


def _values(elements: Iterable[Element]) -> tuple[tuple[str, str], ...]:
    return tuple((inner.tag, (inner.text or "").strip()) for element in elements for inner in element.iter())


def _coordinates(element: Element) -> str:
    group = element.findtext("groupId") or element.findtext("parent/groupId")
    return f"{group}:{element.findtext('artifactId')}"
