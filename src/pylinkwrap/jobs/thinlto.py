"""Manages the folders of ld.lld's ThinLTO cache.

lld does not notice a damaged file there. So after each good link we record the files' hashes in a manifest, and before
the next link we remove every file that does not match.
"""

from __future__ import annotations

import os

from pylinkwrap.formats.binary import ByteRange
from pylinkwrap.jobs.cache import Cache
from pylinkwrap.jobs.cache_folder import THINLTO
from pylinkwrap.system.digests import digest, make_key
from pylinkwrap.system.identity import file_identity
from pylinkwrap.system.workspace import remove_quietly

_SHARE_OF_LIMIT = 10  # for each target
_UNKNOWN = ("", "")


def prepare(cache: Cache, target: str) -> tuple[str, list[str]]:
    """Return a checked cache folder for a target, and ld.lld's options for it.

    There are no options if it is unusable.
    """
    try:
        user = os.getuid() if hasattr(os, "getuid") else 0  # lld's files are private, even in a shared folder
        folder = os.path.join(cache.area(THINLTO), make_key("thinlto", [("target", target), ("user", str(user))])[:16])
        os.makedirs(folder, exist_ok=True)
        vouched = cache.recall(_manifest_key(folder)) or {}
        for name, (_, content) in _survey(folder, vouched).items():
            _, vouched_content = vouched.get(name, _UNKNOWN)
            if content != vouched_content:
                remove_quietly(os.path.join(folder, name))
    except OSError:
        return "", []
    policy = f"cache_size_bytes={max(cache.size_limit // _SHARE_OF_LIMIT, 1)}:prune_interval=0s"
    return folder, [f"--thinlto-cache-dir={folder}", f"--thinlto-cache-policy={policy}"]


def vouch(cache: Cache, folder: str) -> None:
    """Record the files in the folder as sound, after a link that succeeded."""
    key = _manifest_key(folder)
    try:
        cache.remember(key, _survey(folder, cache.recall(key) or {}))
    except OSError:
        pass


def _manifest_key(folder: str) -> str:
    """Return the cache key of the manifest for one ThinLTO folder."""
    return make_key("thinlto manifest", [("folder", os.path.basename(folder))])


def _survey(folder: str, known: dict[str, tuple[str, str]]) -> dict[str, tuple[str, str]]:
    """Return the stat signature and the hash of each file in the folder.

    Only files that differ from `known` are read.
    """
    survey = {}
    for name in os.listdir(folder):
        if name.startswith("llvmcache-"):
            path = os.path.join(folder, name)
            identity = file_identity(path)
            known_identity, content = known.get(name, _UNKNOWN)
            survey[name] = identity, content if identity == known_identity else digest(ByteRange.of_file(path))
    return survey
