"""Renders a verdict as HTML for a notebook, where scripts and style sheets may not run."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape

from distill.report.verdict import Verdict

_COLOURS = {"yes": "#1a9c6b", "caution": "#d9930d", "no": "#d6453d"}
_LEFT = 'style="text-align:left;vertical-align:top;padding:2px 12px 2px 0"'
# Without these, two dollar signs in a column's name would be typeset as a formula.
_NO_MATHS = 'class="tex2jax_ignore mathjax_ignore"'


def card(
    verdict: Verdict, tables: Mapping[str, Sequence[tuple[str, str]]], warnings: Sequence[str]
) -> str:
    """Render a verdict with its figures. The first of `tables` is open, and the others fold."""
    parts = [
        f"<strong>{escape(verdict.headline)}</strong>",
        _list([*verdict.reasons, verdict.payoff]),
    ]
    for i, (title, rows) in enumerate(tables.items()):
        cells = "".join(
            f"<tr><th {_LEFT}>{escape(label)}</th><td {_LEFT}>{escape(text)}</td></tr>"
            for label, text in rows
        )
        parts.append(_details(title, f"<table>{cells}</table>", shown=i == 0))
    if warnings:
        parts.append(_details("Warnings", _list(warnings), shown=True))
    style = f"border-left:4px solid {_COLOURS[verdict.trust]};padding:4px 12px;max-width:56em"
    return f'<div {_NO_MATHS} style="{style}">{"".join(parts)}</div>'


def _list(items: Iterable[str]) -> str:
    return f"<ul>{''.join(f'<li>{escape(item)}</li>' for item in items)}</ul>"


def _details(title: str, content: str, *, shown: bool) -> str:
    state = " open" if shown else ""
    return f"<details{state}><summary>{escape(title)}</summary>{content}</details>"
