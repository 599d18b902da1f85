"""A student with a network of a given kind, which no option asks for."""

from unittest.mock import patch

import distill
from distill.students.radial.candidates import radial_candidates
from distill.students.selection import _CandidateOrder
from distill.students.compact.candidate import CompactCandidate
from distill.students.deep_kernel.candidate import DeepKernelCandidate

PLANS = {
    "anchored": lambda course: radial_candidates(course)[0][-1],
    "compact": CompactCandidate,
    "warped": DeepKernelCandidate,
}


def trained_as(kind, source, *bounds, **options):
    with patch.object(_CandidateOrder, "_networks", lambda ladder: [PLANS[kind](ladder._course)]):
        return distill.train(source, *bounds, features="neural", **options)
