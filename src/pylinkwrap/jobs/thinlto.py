"""ld.lld's ThinLTO cache. lld checksums nothing there, so we keep only files that a link of ours vouched for."""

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
    """A cache folder with only sound files in it, and the options that name it; no options if unusable."""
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
    key = _manifest_key(folder)
    try:
        cache.remember(key, _survey(folder, cache.recall(key) or {}))
    except OSError:
        pass


def _manifest_key(folder: str) -> str:
    return make_key("thinlto manifest", [("folder", os.path.basename(folder))])


def _survey(folder: str, known: dict[str, tuple[str, str]]) -> dict[str, tuple[str, str]]:
    """(identity, digest) of each entry, reading only those that changed since `known`."""
    survey = {}
    for name in os.listdir(folder):
        if name.startswith("llvmcache-"):
            path = os.path.join(folder, name)
            identity = file_identity(path)
            known_identity, content = known.get(name, _UNKNOWN)
            survey[name] = identity, content if identity == known_identity else digest(ByteRange.of_file(path))
    return survey
