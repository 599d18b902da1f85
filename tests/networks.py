"""A student with a network of a given kind, which no option asks for."""

from unittest.mock import patch

import distill
from distill.students.anchored.plans import anchored_plans
from distill.students.choice import _Ladder
from distill.students.compact.plan import CompactPlan
from distill.students.warped.plan import WarpedPlan

PLANS = {
    "anchored": lambda course: anchored_plans(course)[0][-1],
    "compact": CompactPlan,
    "warped": WarpedPlan,
}


def trained_as(kind, source, *bounds, **options):
    with patch.object(_Ladder, "_networks", lambda ladder: [PLANS[kind](ladder._course)]):
        return distill.train(source, *bounds, features="neural", **options)
