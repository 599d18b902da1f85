"""All that the service uses of the library, beside its public names, `errors` and `limits`.

None of it is public. Importing it loads neither torch nor pandas.
"""

from typing import TYPE_CHECKING, Any

from distill import machine
from distill.data.bookkeeping import TRIAL_COLUMN
from distill.data.dates import as_date
from distill.data.levels import Levels, indices_of
from distill.data.numbers import floats
from distill.exports.exporters import EXPORTERS, Exporter
from distill.formats.files import is_stream
from distill.formats.files import write as write_file
from distill.formats.observations_file import dump_observations, load_observations
from distill.hosting.hosted import HostedModel, plots_of
from distill.hosting.preview import preview
from distill.hosting.sources import DatasetDocument, ResultChoices, TableChoices, check_source
from distill.hosting.stored import first_observation_id, keeps_its_teacher, trust_in
from distill.optimize.problem import AcquisitionName, Goal, SuggestArguments
from distill.options import Options
from distill.pipeline.observations import Observations
from distill.pipeline.observing import NewObservations
from distill.pipeline.repeats import Repeats
from distill.predictor import OutOfDomain
from distill.records import Record, brief, counted, explain, unknown
from distill.runtime.engines import RuntimeName, runtime_name
from distill.runtime.graphs import Precision

if TYPE_CHECKING:
    from distill.client import Job

__all__ = [  # noqa: RUF022
    # A model.
    "HostedModel",
    "NewObservations",
    "Observations",
    "dump_observations",
    "first_observation_id",
    "keeps_its_teacher",
    "load_observations",
    "plots_of",
    "trust_in",
    # The formats that it can be exported to.
    "EXPORTERS",
    "Exporter",
    # What is to be distilled.
    "DatasetDocument",
    "ResultChoices",
    "TableChoices",
    "TRIAL_COLUMN",
    "check_source",
    "preview",
    # The types in the public calls' signatures.
    "AcquisitionName",
    "Goal",
    "Job",
    "Levels",
    "Options",
    "OutOfDomain",
    "Precision",
    "Repeats",
    "RuntimeName",
    "SuggestArguments",
    # Refusing a caller's input in the library's own words.
    "Record",
    "as_date",
    "brief",
    "counted",
    "explain",
    "floats",
    "indices_of",
    "unknown",
    # The machine, and a user's files on it.
    "is_stream",
    "machine",
    "runtime_name",
    "write_file",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name != "Job":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from distill.client import Job  # Late, since only the command line needs httpx.

        return Job
