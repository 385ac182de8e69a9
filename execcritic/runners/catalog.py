"""The built-in runners."""

_LANGUAGES = {
    **dict.fromkeys(("pytest", "unittest", "django", "sympy"), "Python"),
    **dict.fromkeys(("jest", "vitest"), "JavaScript"),
    "go": "Go",
    "cargo": "Rust",
    "maven": "Java",
    "ctest": "C and C++",
}


def language_of(runner: str) -> str:
    return _LANGUAGES.get(runner, runner)
