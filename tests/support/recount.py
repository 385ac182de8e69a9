"""A report's counts, made again from `results.jsonl` with none of the product's code."""

from collections import Counter

from support import read_rows


def recount(log):
    rows = read_rows(log / "results.jsonl")
    tested = [row for row in rows if row["gate"] in ("frozen", "failed") and not row["masked"]]
    pairs = Counter((row["round0_resolved"], row["resolved"]) for row in rows)
    return {
        "episodes": len(rows),
        "tasks": len({row["instance_id"] for row in rows}),
        "masked": sum(row["masked"] is not None for row in rows),
        "endings": Counter(row["ending"] for row in rows),
        "round0_resolved": pairs[True, True] + pairs[True, False],
        "resolved": pairs[True, True] + pairs[False, True],
        "rescued": pairs[False, True],
        "harmed": pairs[True, False],
        "revised": sum(len(row["verdicts"] or ()) > 1 for row in rows),
        "tests": {
            "gated": len(tested),
            "frozen": sum(row["gate"] == "frozen" for row in tested),
            "base_to_gold": sum(bool(row["fails_on_base"] and row["passes_on_gold"]) for row in tested),
            "with_candidates": sum(row["balanced_accuracy"] is not None for row in tested),
            "faults": Counter(row["test_fault"] for row in tested if row["test_fault"]),
        },
    }


def assert_counts(report, log):
    counted = recount(log)
    tests = counted.pop("tests")
    assert {key: report[key] for key in counted} == counted
    assert {key: report["tests"][key] for key in tests} == tests
