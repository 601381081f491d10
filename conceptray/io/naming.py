"""Names for work, derived from its content."""

import hashlib
import json
import re
import unicodedata
from functools import lru_cache

SIGNS = r"[+<>=≤≥±↑↓%]|(?<![^\W_])-(?=\d)|(?<=[\w (])-(?=$|[)/,;])"


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]


def slug(text: str) -> str:
    """A form of `text` that is safe as a file name on any system."""
    return re.sub(r"[^A-Za-z0-9+_-]+", "-", text).strip("-")[-60:] or "unnamed"


@lru_cache(4096)
def plain(text: str) -> str:
    """The form in which names are compared: letter case, punctuation and stray spaces do not count, and signs do."""
    text = unicodedata.normalize("NFKC", text).casefold().replace("−", "-").strip()
    return " ".join(re.findall(rf"[^\W_]+|{SIGNS}", text))
