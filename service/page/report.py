"""Renders a model's report as one self-contained HTML file."""

import base64
import hashlib
import re
from collections.abc import Sequence
from html import escape

import orjson

from distill.hosting import HostedModel, plots_of
from service.page.assets import ASSETS, POLICY

# Each module comes after those that it imports. They are concatenated into one, so no two may
# define the same name.
_MODULES = (
    *("dom", "format", "wording", "axes", "chart", "plots"),
    *("figures", "choices", "report", "standalone"),
)
_STYLE_SHEETS = ("vendor/uPlot.min", "style", "report")
_IMPORT_OR_EXPORT = re.compile(r"^import [^;]*;\n|^export ", re.MULTILINE)

_DOCUMENT = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title} - gp-distill</title>
<style>{style}</style>
</head>
<body>
<main><noscript><pre>{text}</pre></noscript></main>
<script type="application/json" id="data">{data}</script>
<script>{library}</script>
<script type="module">{script}</script>
</body>
</html>
"""


def render(model: HostedModel, title: str, plotted: Sequence[bytes] | None = None) -> str:
    """Return the report's HTML.

    `plotted` holds the result of `plots_of` for each output. It is computed here if it is not
    given.
    """
    if plotted is None:
        file = model.to_bytes()
        plotted = [plots_of(file, output) for output in range(len(model.output_names))]
    title = title.encode(errors="replace").decode()  # A file's name need not be valid Unicode.
    data = {"title": title, "model": model.summary(), "plots": list(map(orjson.Fragment, plotted))}
    style = "".join(ASSETS[f"static/{sheet}.css"].text for sheet in _STYLE_SHEETS)
    library = ASSETS["static/vendor/uPlot.iife.min.js"].text
    script = "".join(_IMPORT_OR_EXPORT.sub("", ASSETS[f"static/{m}.js"].text) for m in _MODULES)
    scripts = f"{_digest(library)} {_digest(script)}"
    return _DOCUMENT.format(
        policy=POLICY.format(images="'none'", scripts=scripts, styles=_digest(style)),
        title=escape(title),
        style=style,
        text=escape(f"{model.verdict}\n\n{model.fidelity}"),
        # Only a "<" can end the element or open a comment, and JSON has one only inside strings.
        data=orjson.dumps(data).decode().replace("<", r"\u003c"),
        library=library,
        script=script,
    )


def _digest(text: str) -> str:
    """Return the hash by which a Content-Security-Policy allows this inline script or style."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
