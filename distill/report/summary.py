"""How a model shows itself in a terminal and in a notebook."""

from collections.abc import Sequence

from distill.report.fidelity import Fidelity
from distill.report.html import card
from distill.report.text import tables
from distill.report.verdict import Verdict


def model_text(inputs: Sequence[str], report: Fidelity, verdict: Verdict) -> str:
    outputs = [output.name for output in report.outputs]
    return (
        f"Model(inputs={list(inputs)}, outputs={outputs}, "
        f"features={report.features!r}, size={report.size}, "
        f"kl_data={report.kl_data:.2g}, kl_domain={report.kl_domain:.2g})\n{verdict}"
    )


def model_html(inputs: Sequence[str], report: Fidelity, verdict: Verdict) -> str:
    outputs = [output.name for output in report.outputs]
    about = {"Model": [("inputs", ", ".join(inputs)), ("outputs", ", ".join(outputs))]}
    return card(verdict, about | tables(report), report.warnings)
