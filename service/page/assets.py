"""The page's own files. They hold no data, so they need no token."""

from importlib.resources import files
from typing import NamedTuple

# Nothing loads from elsewhere, nothing inline runs, and no text can become markup.
POLICY = (
    "default-src 'none'; img-src {images}; script-src {scripts}; style-src {styles}; "
    "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
)

_MEDIA_TYPES = {
    "html": "text/html",
    "js": "text/javascript",
    "css": "text/css",
    "svg": "image/svg+xml",
}


class Asset(NamedTuple):
    text: str
    media_type: str


def _read(folder: str) -> dict[str, Asset]:
    return {
        f"{folder}/{file.name}": Asset(file.read_text("utf-8"), media_type)
        for file in files("service.page").joinpath(folder).iterdir()
        if (media_type := _MEDIA_TYPES.get(file.name.rpartition(".")[2]))
    }


ASSETS = _read("static") | _read("static/vendor")
BY_PATH = {"/" if name.endswith(".html") else f"/page/{name}": f for name, f in ASSETS.items()}
