"""Keeps the passwords and tokens of URLs out of files and messages. Jobs get them from the environment."""

import os
import re
from urllib.parse import parse_qsl, urlsplit

from pubdef_core.errors import PubDefError
from pubdef_core.provenance import digest

HIDDEN = "#hidden-"
_SWITCHES = ("0", "1", "true", "false")
"""A query of such values, as in `?download=true`, holds no secret."""


def _variable(public: str) -> str:
    return f"PUBDEF_URL_{digest(public)[:8].upper()}"


def hide(location: str) -> str:
    """A URL without its user, password and query, which `reveal` puts back. A path stays as it is."""
    if not location.startswith(("http://", "https://")) or HIDDEN in location:
        return location
    parts = urlsplit(location)
    values = [value for _, value in parse_qsl(parts.query, keep_blank_values=True)]
    if "@" not in parts.netloc and all(value in _SWITCHES for value in values):
        return location
    host = parts.netloc.rpartition("@")[2]
    # A query may say which file is meant. Six digits of its hash tell files apart, and reveal no token.
    public = f"{parts.scheme}://{host}{parts.path}{HIDDEN}{digest(parts.query)[:6]}"
    os.environ[_variable(public)] = location
    return public


def reveal(public: str) -> str:
    """The whole URL that `hide` turned into `public`."""
    if HIDDEN not in public:
        return public
    variable = _variable(public)
    if variable not in os.environ:
        raise PubDefError(
            f"The password or query of {public} was not stored. Set {variable} to the whole address."
        )
    return os.environ[variable]


def scrub(text: str) -> str:
    """Remove the credentials that an HTTP library may quote in its message."""
    text = re.sub(r"(?<=://)[^/\s]+@", "…@", text)
    text = re.sub(r"\?[\w%.\[\]-]+=[^\s'\"]*", "?…", text)
    return re.sub(r"\b(Bearer|Basic) [\w.~+/=-]{8,}", r"\1 …", text)
