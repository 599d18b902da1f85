"""Parses a request as the call of its kind."""

from typing import Any

from service.documents import parse_object
from service.serving.calls import Call
from service.serving.predictions import InferenceCall, JsonCall, QueryCall
from service.serving.questions import (
    BestCall,
    ForecastCall,
    SampleCall,
    SensitivityCall,
    SuggestCall,
    TrialsCall,
)
from service.serving.requests import (
    BestRequest,
    PredictRequest,
    SampleRequest,
    SensitivityRequest,
    SuggestRequest,
    TrialsRequest,
)

SEARCHES = ("suggest", "trials", "best", "forecast")


def read(kind: str, content: bytes, details: dict[str, Any]) -> Call:
    """Parse a call of this `kind`. Any that is not named here is a prediction as JSON.

    `content` is the query or the body. `details` has the call's other arguments.
    """
    if kind == "query":
        return QueryCall(content)
    if kind == "infer":
        return InferenceCall(content, **details)
    body = parse_object(content or b"{}")
    match kind:
        case "sample":
            return SampleCall(SampleRequest.parse(body, ""))
        case "sensitivity":
            return SensitivityCall(SensitivityRequest.parse(body, ""))
        case "best":
            return BestCall(BestRequest.parse(body, ""), **details)
        case "forecast":
            return ForecastCall(**details)
        case "suggest":
            return SuggestCall(SuggestRequest.parse(body, ""))
        case "trials":
            return TrialsCall(TrialsRequest.parse(body, ""), **details)
    request = PredictRequest.parse(body, "")
    return JsonCall(request, request.x)
