"""A data set on the Hugging Face Hub, as local files."""

import re
from pathlib import Path

from execcritic import extras
from execcritic.errors import InputError, OperationalError


def download(name: str, split: str | None) -> list[Path]:
    """Downloads a split, which is a folder or how the files' names start: else `test`, `train` or all."""
    try:
        extras.require("huggingface_hub")
    except InputError as error:
        raise InputError(f"{name} is not a file or a folder, and {error}") from None
    import huggingface_hub
    from huggingface_hub.errors import RepositoryNotFoundError

    try:
        listed = huggingface_hub.list_repo_files(name, repo_type="dataset")
        chosen = _choose(name, sorted(listed), split)
        return [Path(huggingface_hub.hf_hub_download(name, file, repo_type="dataset")) for file in chosen]
    except InputError:
        raise
    except RepositoryNotFoundError:
        raise InputError(
            f"{name} is neither a file nor a data set that the Hugging Face Hub shows. "
            "Check the name, or set HF_TOKEN for a private one."
        ) from None
    except Exception as error:  # The client lets its HTTP library's errors through.
        raise OperationalError(
            f"{name} is not a file, and the Hugging Face Hub did not give it: {error}. "
            "Check the network, or download its files and give their folder."
        ) from None


def _choose(name: str, listed: list[str], split: str | None) -> list[str]:
    files = [f for f in listed if f.endswith(".parquet")] or [f for f in listed if f.endswith(".jsonl")]
    files = files or [f for f in listed if f.endswith(".json") and not f.endswith("dataset_infos.json")]
    for wanted in [split] if split else ["test", "train"]:
        pattern = rf"(^|/){re.escape(wanted)}([/.]|-\d|$)"
        if matching := [file for file in files if re.search(pattern, file)]:
            return matching
    if split or not files:
        raise InputError(
            f"{name} has no data files for {split or 'any split'}. It has: {', '.join(listed[:20])}"
        )
    return files
