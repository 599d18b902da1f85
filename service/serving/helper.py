"""An API process's helper: it reads uploads, answers large calls and asks teachers.

Parsing and writing JSON hold the interpreter lock, so in a thread a large call would stop every
small one. The helper has no database. It says which model a call names, and is sent that model
unless it has it already.
"""

from collections import OrderedDict

from distill.hosting import HostedModel, ResultChoices, TableChoices, plots_of, preview
from service.documents import to_json
from service.jobs import submission
from service.processes import children
from service.processes.children import Facts, Frame, OnProgress
from service.serving import calls

_MODELS_KEPT = 4  # They count against no budget, so only those in constant use.

_models: OrderedDict[tuple[str, int], HostedModel] = OrderedDict()
_unanswered: list[calls.Call] = []


def check(request: Facts, content: bytes, report: OnProgress) -> Frame:
    envelope = submission.Envelope.parse(request["envelope"], "")
    accepted = submission.check(content, envelope, trained_here=request["trained_here"])
    return accepted.model_dump(mode="json"), b""


def columns(request: Facts, content: bytes, report: OnProgress) -> Frame:
    choices = TableChoices.parse(request["choices"], "")
    return {}, to_json(preview(content, request["filename"], choices))


def results(request: Facts, content: bytes, report: OnProgress) -> Frame:
    """`content` is a model file of `model_bytes`, and then a table."""
    split, choices = request["model_bytes"], ResultChoices.parse(request["choices"], "")
    model = HostedModel.from_bytes(content[:split])
    read = model.parse_results(content[split:], request["filename"], choices)
    return {}, to_json(read._asdict())


def plots(request: Facts, content: bytes, report: OnProgress) -> Frame:
    return {}, plots_of(content, **request)


def read(request: Facts, content: bytes, report: OnProgress) -> Frame:
    call = calls.read(request["kind"], content, request["details"])
    _unanswered[:] = [call]
    held = [version for name, version in _models if name == call.model]
    return {"model": call.model, "version": call.version, "held": held}, b""


def answer(request: Facts, content: bytes, report: OnProgress) -> Frame:
    call, version = _unanswered.pop(), request["version"]
    model = HostedModel.from_bytes(content) if content else _models.pop((call.model, version))
    _models[call.model, version] = model
    if len(_models) > _MODELS_KEPT:
        _models.popitem(last=False)
    x = call.points(model)
    call.cost(model, x.shape, request["limit"])
    facts = call.answer(model, version, x)._asdict()
    return facts, facts.pop("body")


if __name__ == "__main__":
    tasks = (check, columns, results, plots, read, answer)
    children.serve({task.__name__: task for task in tasks})
