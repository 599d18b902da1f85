"""Parses a request as the call of its kind."""

from typing import Any

from service.documents import parse_object
from service.serving.calls import Call
from service.serving.predictions import InferenceCall, JsonCall, QueryCall
from service.serving.questions import SampleCall, SuggestCall, TrialsCall
from service.serving.requests import PredictRequest, SampleRequest, SuggestRequest, TrialsRequest

SEARCHES = ("suggest", "trials")


def read(kind: str, content: bytes, details: dict[str, Any]) -> Call:
    """Parse a call of this `kind`: "query", "infer", "sample", "suggest", "trials" or "json".

    `content` is the query or the body. `details` has the other arguments of an `InferenceCall` or a
    `TrialsCall`.
    """
    if kind == "query":
        return QueryCall(content)
    if kind == "infer":
        return InferenceCall(content, **details)
    body = parse_object(content or b"{}")
    match kind:
        case "sample":
            return SampleCall(SampleRequest.parse(body, ""))
        case "suggest":
            return SuggestCall(SuggestRequest.parse(body, ""))
        case "trials":
            return TrialsCall(TrialsRequest.parse(body, ""), **details)
    request = PredictRequest.parse(body, "")
    return JsonCall(request, request.x)
