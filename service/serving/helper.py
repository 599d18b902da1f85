"""The program of a helper process, which parses uploads, answers large calls and makes plots.

Parsing and writing JSON hold the interpreter lock, so a large call in a thread of the API process
would stall every small one. A helper has no database connection, so a call takes two tasks: `read`
reports which model the call names, and `answer` is sent that model unless the helper has it
already.
"""

from collections import OrderedDict

from distill.hosting import HostedModel, ResultChoices, TableChoices, plots_of, preview
from service.documents import to_json
from service.jobs import submission
from service.processes import children
from service.processes.children import Facts, Frame, OnProgress
from service.serving import calls, kinds

# These models count against no memory budget, so only the few in constant use are kept.
_MODELS_KEPT = 4

# The most recently used model is last. This is not a `functools.lru_cache`, because `read` has to
# list the cached versions, and that cache does not reveal its keys.
_models: OrderedDict[tuple[str, int], HostedModel] = OrderedDict()
# This holds the call that `read` has parsed, until `answer` takes it.
_unanswered: list[calls.Call] = []


def check(request: Facts, content: bytes, report: OnProgress) -> Frame:
    """Validate the submission in `content`, for POST /distill."""
    envelope = submission.Envelope.parse(request["envelope"], "")
    accepted = submission.check(content, envelope, trained_here=request["trained_here"])
    return accepted.model_dump(mode="json"), b""


def columns(request: Facts, content: bytes, report: OnProgress) -> Frame:
    """Preview how the table in `content` would be read, for the web page."""
    choices = TableChoices.parse(request["choices"], "")
    return {}, to_json(preview(content, request["filename"], choices))


def results(request: Facts, content: bytes, report: OnProgress) -> Frame:
    """Parse a table of observations. `content` is a model file of `model_bytes`, then the table."""
    split = request["model_bytes"]
    choices = ResultChoices.parse(request["choices"], "")
    model = HostedModel.from_bytes(content[:split])
    parsed = model.parse_results(content[split:], request["filename"], choices)
    return {}, to_json(parsed._asdict())


def plots(request: Facts, content: bytes, report: OnProgress) -> Frame:
    """Compute the data of the page's plots for the model file in `content`."""
    return {}, plots_of(content, **request)


def read(request: Facts, content: bytes, report: OnProgress) -> Frame:
    """Parse a call, and report its model and the versions of that model which are cached here."""
    call = kinds.read(request["kind"], content, request["details"])
    _unanswered[:] = [call]
    held = [version for name, version in _models if name == call.model]
    return {"model": call.model, "version": call.version, "held": held}, b""


def answer(request: Facts, content: bytes, report: OnProgress) -> Frame:
    """Answer the call that `read` parsed. `content` is its model file, unless that is cached."""
    call = _unanswered.pop()
    version = request["version"]
    model = HostedModel.from_bytes(content) if content else _models.pop((call.model, version))
    _models[call.model, version] = model
    if len(_models) > _MODELS_KEPT:
        _models.popitem(last=False)
    x = call.points(model)
    call.cost(model, x.shape, request["limit"])  # This raises if the answer would be too large.
    facts = call.answer(model, version, x)._asdict()
    body = facts.pop("body")
    return facts, body


if __name__ == "__main__":
    tasks = (check, columns, results, plots, read, answer)
    children.serve({task.__name__: task for task in tasks})
