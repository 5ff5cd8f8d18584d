"""Digests and codenames for instructions. The word lists are frozen: names must never change."""

import hashlib

ADJECTIVES = (
    *("amber", "bold", "brisk", "calm", "clear", "crisp", "deft", "dusky"),
    *("eager", "early", "fair", "fleet", "gentle", "glad", "hardy", "hazel"),
    *("keen", "level", "lively", "lucid", "mellow", "misty", "nimble", "noble"),
    *("plain", "quiet", "rapid", "silver", "steady", "sunny", "tidy", "vivid"),
)
NOUNS = (
    *("alder", "anchor", "badger", "beacon", "birch", "brook", "cedar", "comet"),
    *("delta", "dune", "ember", "falcon", "fern", "fjord", "garnet", "harbor"),
    *("heron", "island", "juniper", "lantern", "maple", "meadow", "orchid", "otter"),
    *("pebble", "prism", "quartz", "raven", "summit", "thistle", "walnut", "willow"),
)


def instructions_digest(instructions: str | None) -> str | None:
    if not instructions or instructions.isspace():
        return None
    return hashlib.sha256(instructions.encode(errors="replace")).hexdigest()[:8]


def codename(digest: str | None) -> str | None:
    """Two digests can share a name, so group by the digest."""
    if digest is None:
        return None
    number = int(digest[:8], 16)
    return f"{ADJECTIVES[number % 32]}-{NOUNS[number // 32 % 32]}"
