"""Finds the files of a data set, which is a file, a folder, a glob or the name of a data set on the Hub.

A folder often holds several splits, and training on the test split spoils a run. So the files of one split are chosen:
by the data set's card if it lists them, and else by their names, as in `data/train-00000-of-00002.parquet`.
"""

import glob
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path, PurePosixPath
from typing import Any

from chatcodec.base.errors import ChatError, LoadError
from chatcodec.loading.files import read_json

_DATA = re.compile(r"\.(jsonl?|ndjson|[ct]sv|parquet|pq|arrow|feather|ipc)(\.(gz|zstd?|bz2|xz))?$", re.IGNORECASE)
_NOT_DATA = re.compile(
    r"(^|/)([._]|~\$|cache-[^/]*\.arrow$|(dataset_infos?|dataset_dict|state)\.json$)"
)  # Hidden files, Spark's markers, Excel's locks, and what `datasets` keeps beside its shards.
_HUB_NAME = re.compile(r"(?:hf://datasets/)?(\w[\w.-]*/\w[\w.-]*)(?:@(.+))?", re.ASCII)
_SPLIT_WORD = re.compile(r"(?<![a-z])(train(ing)?|test(ing)?|val(id(ation)?)?|dev|eval(uation)?)(?![a-z])")
_SHARD = re.compile(r"([^/]+)-\d{5}-of-(\d{5})[^/]*$")


def find_files(source: str, split: str | None = None, subset: str | None = None) -> list[Path]:
    """The files to read, in order. Those of a Hub data set are downloaded to the Hub's cache."""
    path = Path(os.path.expanduser(source))
    if os.path.isdir(path):
        return _in_folder(path, source, split, subset)
    if os.path.exists(path):
        names = [str(path)]
    elif (hub := _HUB_NAME.fullmatch(source)) and (source.startswith("hf:") or not _DATA.search(source)):
        return _on_hub(hub[1], hub[2], split or "train", subset)
    elif not (names := [name for name in glob.glob(str(path), recursive=True) if os.path.isfile(name)]):
        raise LoadError(f"cannot read {source}: no such file or folder")
    if subset or split:
        raise LoadError(f"--split and --subset choose among the files of a folder or Hub data set; {source} is neither")
    kept = [name for name in names if not _NOT_DATA.search(Path(name).name)] or names
    return [Path(name) for name in _in_order(kept)]


def _in_folder(folder: Path, source: str, split: str | None, subset: str | None) -> list[Path]:
    places = folder.walk(follow_symlinks=True)
    names = [(place / name).relative_to(folder).as_posix() for place, _, files in places for name in files]
    return [folder / name for name in _choose(names, folder.joinpath, source, split, subset)]


def _on_hub(name: str, revision: str | None, split: str, subset: str | None) -> list[Path]:
    from huggingface_hub import HfApi, errors, hf_hub_download, snapshot_download

    place: dict[str, Any] = {"repo_type": "dataset", "revision": revision}

    def fetch(file: str) -> Path:
        return Path(hf_hub_download(name, file, **place))

    try:
        try:
            names = HfApi().list_repo_files(name, **place)
        except errors.OfflineModeIsEnabled:
            return _in_folder(Path(snapshot_download(name, local_files_only=True, **place)), name, split, subset)
        return [fetch(file) for file in _choose(names, fetch, name, split, subset)]
    except ChatError:
        raise
    except errors.GatedRepoError:
        fault = "the Hub data set of that name is gated: accept its terms on its page, then set HF_TOKEN"
    except errors.RevisionNotFoundError:
        fault = f"the Hub data set of that name has no revision {revision!r}"
    except errors.RepositoryNotFoundError, errors.HFValidationError:
        fault = "the Hub has no data set of that name (for a private one, set HF_TOKEN)"
    except Exception as error:  # The client lets through the errors of whichever HTTP library it is built on.
        fault = f"no Hub data set of that name could be fetched: {str(error).strip().partition('\n')[0]}"
    raise LoadError(f"no such file or folder: {name!r}, and {fault}")


def _choose(
    names: list[str], fetch: Callable[[str], Path], source: str, split: str | None, subset: str | None
) -> list[str]:
    """Of all the files in a folder, those of the split. `fetch` gives the path at which one can be read."""
    data = _in_order(name for name in names if _DATA.search(name) and not _NOT_DATA.search(name))
    splits = _as_saved(names, fetch)
    if not splits and "README.md" in names:
        splits = _by_card(fetch("README.md"), data, source, subset)
        subset = None if splits else subset
    if subset:
        data = [name for name in data if subset in PurePosixPath(name).parts[:-1]]
    splits = splits or _by_name(data, source, split)
    if not any(splits.values()):
        what = f"has no subset {subset!r}" if subset else "holds no JSON, JSON Lines, CSV, Parquet or Arrow file"
        raise LoadError(f"{source} {what}")
    chosen = splits.get(split or ("train" if len(splits) > 1 else next(iter(splits))))
    if not chosen:
        raise LoadError(f"{source} has no split {split or 'train'!r}; give --split one of {', '.join(splits)}")
    shards = Counter((name[: found.end(1)], int(found[2])) for name in chosen if (found := _SHARD.search(name)))
    for (series, expected), count in shards.items():
        if count < expected:  # As after a download that was cut short.
            raise LoadError(
                f"{source} has {count} of the {expected} shards of {series}; to read just those, use a glob"
            )
    if len(forms := {found[1].lower() for name in chosen if (found := _DATA.search(name))}) > 1:
        raise LoadError(
            f"{source} holds files of several forms ({', '.join(sorted(forms))}), which may be the same rows; "
            "name those to read with a glob"
        )
    return chosen


def _as_saved(names: list[str], fetch: Callable[[str], Path]) -> dict[str, list[str]]:
    """The splits that `save_to_disk` wrote. Each has a `state.json` that lists its shards."""
    splits = {}
    for state in map(PurePosixPath, sorted(names)):
        if state.name == "state.json" and len(state.parts) <= 2:
            match read_json(fetch(str(state))):
                case {"_data_files": [*shards]} if all(type(each) is dict for each in shards):
                    splits[state.parent.name or "train"] = [str(state.parent / str(s.get("filename"))) for s in shards]
    return splits


def _by_card(card: Path, data: list[str], source: str, subset: str | None) -> dict[str, list[str]]:
    """The splits that the `configs` of a README.md give, if it has any."""
    from huggingface_hub import metadata_load

    try:
        configs = {str(each["config_name"]): each for each in (metadata_load(card) or {}).get("configs") or ()}
        if not configs:
            return {}
        usual = (
            name for name, each in configs.items() if each.get("default") or name == "default" or len(configs) == 1
        )
        if not (config := configs.get(subset or next(usual, ""))):
            raise LoadError(f"{source} has subsets; give --subset one of {', '.join(configs)}")
        listed, folder = config.get("data_files"), PurePosixPath(config.get("data_dir") or "")
        if not listed:
            return _by_name([name for name in data if PurePosixPath(name).is_relative_to(folder)], source, None)
        splits: dict[str, list[str]] = {}
        for entry in _listed(listed):
            split, paths = (entry["split"], entry["path"]) if type(entry) is dict else ("train", entry)
            for pattern in _listed(paths):
                found = [name for name in data if PurePosixPath(name).full_match(folder / pattern)]
                splits[str(split)] = list(dict.fromkeys([*splits.get(str(split), ()), *found]))
        return splits
    except ChatError:
        raise
    except Exception as error:  # Bad YAML, or any shape but the Hub's.
        raise LoadError(f"cannot read the `configs` in the README.md of {source}: {error!r:.200}") from None


def _listed(value: Any) -> list[Any]:
    return value if type(value) is list else [value]


def _by_name(data: list[str], source: str, wanted: str | None) -> dict[str, list[str]]:
    splits: dict[str, list[str]] = {}
    for name in data:
        splits.setdefault(_split_of(name, wanted), []).append(name)
    unnamed = splits.pop("", [])
    if unnamed and "train" in splits and not wanted:
        raise LoadError(
            f"{source} has a train split, and {unnamed[0]} is in no split; pass --split train to read only that "
            "split, or name the files with a glob"
        )
    return {"train": unnamed} | splits if unnamed else splits


def _split_of(name: str, wanted: str | None) -> str:
    """The split that a file's path names, or ""."""
    shard = _SHARD.search(name)
    if shard and _SPLIT_WORD.search(shard[1].lower()):
        return shard[1]  # Such as `train_sft`.
    if wanted and wanted in (*PurePosixPath(_DATA.sub("", name)).parts, shard and shard[1]):
        return wanted
    words = [found[1] for found in _SPLIT_WORD.finditer(name.lower())]
    return words[-1].removesuffix("ing") if words else ""


def _in_order(names: Iterable[str]) -> list[str]:
    """Numbers count by their value, so that `part-2` comes before `part-10`."""
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))
