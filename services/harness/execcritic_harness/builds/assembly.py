"""Puts a source patch and a test patch together on a fresh Base, and builds them."""

from collections.abc import Sequence

from execcritic.git import patches
from execcritic_harness.builds.builder import Builder, UnbuiltError
from execcritic_harness.builds.change import PatchedTree
from execcritic_harness.execution.checkout import Checkout
from execcritic_harness.execution.protection import Protection
from execcritic_harness.languages.layouts import NATIVE


async def assemble(
    builder: Builder, checkout: Checkout, tree: PatchedTree | None, source: bytes, tests: bytes
) -> bool:
    """Applies both patches, and returns whether anything was built. Without a tree, nothing is.

    The source is built before the tests arrive, so that its build can neither read nor quote them.
    """
    test_paths = patches.paths(tests)
    own, built = patches.without(source, test_paths), False
    if tree and builder.is_needed(tree, patches.paths(own)):
        await checkout.apply([own])
        await builder.build(checkout, tree, patches.paths(own))
        built = True
    await checkout.apply([tests] if built else [tests, own])
    await _join_mixed(builder, checkout, source, test_paths)
    native = [path for path in test_paths if NATIVE.fullmatch(path)]
    if not (tree and builder.is_needed(tree, native)):
        return built
    try:
        await builder.build(checkout, tree, native)
    except UnbuiltError:
        raise UnbuiltError("The tests' own native code does not build.") from None
    return True


async def _join_mixed(builder: Builder, checkout: Checkout, source: bytes, test_paths: Sequence[str]) -> None:
    """Joins the two patches' versions of each file that holds both source and tests."""
    shared = set(test_paths) & set(patches.paths(source))
    protection = Protection(checkout.environment)
    if mixed := list(filter(protection.is_mixed, shared)):
        async with builder.fresh(checkout.environment) as other:
            await other.apply([source])
            pairs = {path: (await other.versions(path), await checkout.versions(path)) for path in mixed}
        await checkout.write({p: protection.join(a[1] or b"", b[1] or b"") for p, (a, b) in pairs.items()})
