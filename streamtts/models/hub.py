"""Fetches files from the Hugging Face hub, all from one commit."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from streamtts.link.errors import StartupError

log = logging.getLogger(__name__)

# Gives a file of the commit, or raises FileNotFoundError if it has none.
Fetch = Callable[[str], Path]
TOKEN = "set HF_TOKEN to a token that may read it"


def snapshot(
    repo: str, revision: str | None, marks: tuple[str, ...], fetch_rest: Callable[[Path, Fetch], None]
) -> Path:
    """The folder of a commit, which is named after it. The repository must have one of the files in `marks`."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    def fetch(commit: str, file: str, *, offline: bool = False) -> Path:
        try:
            return Path(hf_hub_download(repo, file, revision=commit, local_files_only=offline))
        except EntryNotFoundError as error:
            if isinstance(error, LocalEntryNotFoundError) and _status(error):  # the hub answered, with a refusal
                raise
            raise FileNotFoundError(f"{file} is not in the repository, or the hub is out of reach") from error

    def locate() -> Path:
        for file in marks[:-1]:
            with suppress(EntryNotFoundError):
                return Path(hf_hub_download(repo, file, revision=revision)).parent
        return Path(hf_hub_download(repo, marks[-1], revision=revision)).parent

    try:
        folder = locate()
        try:
            fetch_rest(folder, partial(fetch, folder.name))
        except FileNotFoundError as error:
            if revision or not isinstance(error.__cause__, LocalEntryNotFoundError):
                raise
            for older in sorted(folder.parent.iterdir(), key=lambda path: -path.stat().st_mtime):
                with suppress(FileNotFoundError, StartupError):
                    fetch_rest(older, partial(fetch, older.name, offline=True))
                    log.warning("Taking commit %s of %s, as %s is not all here", older.name, repo, folder.name)
                    return older
            raise
    except StartupError:
        raise
    except Exception as error:
        raise StartupError(f"{repo} is not a folder, and could not be downloaded: {_cause(error)}") from error
    return folder


def fetch_any(fetch: Fetch, files: tuple[str, ...]) -> None:
    for file in files:
        with suppress(FileNotFoundError):
            fetch(file)


def _cause(error: Exception) -> str:
    from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError, RevisionNotFoundError

    if isinstance(error, GatedRepoError):
        return f"it is gated, so accept its terms on the hub, and {TOKEN}"
    if isinstance(error, RevisionNotFoundError):
        return "it has no such `revision`"
    # To a stranger, the hub does not say whether a repository exists.
    if isinstance(error, RepositoryNotFoundError) or _status(error) in (401, 403):
        return f"the name may be mistyped. If it is right, the repository is private or gated: {TOKEN}"
    return str(error).partition("\n")[0]


def _status(error: BaseException) -> int | None:
    response = getattr(error, "response", None)
    return getattr(response, "status_code", None) or (_status(error.__cause__) if error.__cause__ else None)
