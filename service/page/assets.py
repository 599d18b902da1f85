"""The web page's static files. They hold no user's data, so they are served without a token."""

from importlib.resources import files
from typing import NamedTuple

# This Content-Security-Policy lets nothing load from another site, no inline script run, and no
# string be parsed as markup.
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
# This maps each URL path to its file. The one HTML file is served at the root.
BY_PATH = {"/" if name.endswith(".html") else f"/page/{name}": f for name, f in ASSETS.items()}
