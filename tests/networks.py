"""A student with a network of a given kind, which no option asks for."""

from unittest.mock import patch

import distill
from distill.students.compact.candidate import CompactCandidate
from distill.students.deep_kernel.candidate import DeepKernelCandidate
from distill.students.radial.candidates import radial_candidates
from distill.students.selection import _CandidateOrder

CANDIDATES = {
    "radial": lambda data: radial_candidates(data)[0][-1],
    "compact": CompactCandidate,
    "deep_kernel": DeepKernelCandidate,
}


def trained_as(kind, source, *bounds, **options):
    with patch.object(_CandidateOrder, "_networks", lambda order: [CANDIDATES[kind](order._data)]):
        return distill.train(source, *bounds, features="neural", **options)
