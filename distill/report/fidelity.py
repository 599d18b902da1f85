"""The fidelity report as users hold it, which prints as text and as HTML."""

from distill.errors import printable
from distill.report.figures import Figures
from distill.report.html import card
from distill.report.text import tables
from distill.report.verdict import judge, slowness


class Fidelity(Figures):
    """KL(student || teacher) in nats a point, for the worst output. `outputs` has each one's."""

    def __str__(self) -> str:
        verdict = "met" if self.target_met else "MISSED"
        lines = [
            *slowness(self),
            f"Target KL of {self.target_kl:g} {verdict}, in {self.seconds:.1f} s.",
        ]
        for title, rows in tables(self).items():
            lines += ["", title, *(f"  {label:<13} {text}" for label, text in rows)]
        if self.warnings:
            lines += ["", *(f"Warning: {warning}" for warning in self.warnings)]
        return "\n".join(map(printable, lines))

    def __repr__(self) -> str:
        return f"{judge(self)}\n\n{self}"

    def _repr_html_(self) -> str:
        return card(judge(self), tables(self), self.warnings)
