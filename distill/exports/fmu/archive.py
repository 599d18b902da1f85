"""Assembles an FMU: the C export, the FMI functions around it, their description, and binaries."""

import io
import json
import re
import uuid
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources
from string import Template

import numpy as np
from pydantic import Field

from distill.data.levels import values_taken
from distill.exports.c_file import COptions, c_file, c_identifier
from distill.exports.fmu.binaries import Binaries, compile_binaries, platforms_for
from distill.exports.fmu.description import model_description
from distill.exports.fmu.variables import Variable, variables
from distill.exports.source import ExportedFile, ExportSource
from distill.runtime.graphs import Precision

# Files are named after the identifier. Windows reserves the first few of these names, and the
# standard's own functions and headers start with the last.
_RESERVED = re.compile(r"con|prn|aux|nul|(com|lpt)\d|fmi.*", re.IGNORECASE)
_NAMESPACE = uuid.UUID("6f0c1b52-3a57-4d0e-9c1e-5b7d2f8a4e63")  # Any fixed one would do.
# The C export has no gradient of the noise, so that is a central difference over this share of the
# bounds' width, or of the width of their logarithms.
_DIFFERENCE = 1e-5

_MAIN = Template("""\
/* An FMI 2.0 unit from gp-distill. Compile this file alone; it includes the others. */

#define IDENTIFIER_PREFIX ${identifier}_
#define MODEL(function) ${identifier}_##function
#define MODEL_FILE "${identifier}_model.h"
#define MODEL_GUID "$guid"

enum { INPUTS = $inputs, OUTPUTS = $outputs, HAS_NOISE = $has_noise };

static const double START[INPUTS] = {$start};
/* Input i takes the numbers in LEVELS from FIRST_LEVEL[i] up to FIRST_LEVEL[i + 1], or any. */
static const double LEVELS[] = {$levels};
static const int FIRST_LEVEL[INPUTS + 1] = {$first_level};
static const int IS_ENUMERATION[INPUTS] = {$is_enumeration};
/* A finite difference steps by STEP, which for a log input is a share of its value. */
static const double STEP[INPUTS] = {$step};
static const int IS_LOG[INPUTS] = {$is_log};

#include "unit.h"
""")


class FmuOptions(COptions):
    # A solver's tolerance is usually finer than float32's rounding.
    precision: Precision = Field("float64", description="The precision of a network's layers.")
    binaries: Binaries = Field(
        "auto", description="The platforms to compile an FMU for, which needs the extra `fmu`."
    )


def fmu_file(source: ExportSource, options: FmuOptions) -> ExportedFile:
    platforms = platforms_for(options.binaries, source.may_compile)
    identifier = c_identifier(options.name)
    if _RESERVED.fullmatch(identifier):
        identifier = f"model_{identifier}"
    model = c_file(source, options.model_copy(update={"name": identifier}))
    listed = variables(source)
    # The C file holds the names too, so this changes whenever the description does.
    guid = f"{{{uuid.uuid5(_NAMESPACE, model.content.decode())}}}"
    sources = {
        f"{identifier}.c": _main(source, listed, identifier, guid).encode(),
        f"{identifier}_model.h": model.content,
    }
    for name in ("unit.h", "fmi_types.h"):
        sources[name] = (resources.files(__package__) / name).read_bytes()
    description = model_description(options.name, identifier, guid, listed, source.metadata)
    files = {"modelDescription.xml": description}
    files |= {f"sources/{name}": content for name, content in sources.items()}
    files |= compile_binaries(sources, identifier, platforms)
    return ExportedFile(_zipped(files), model.warnings)


def _main(source: ExportSource, listed: Sequence[Variable], identifier: str, guid: str) -> str:
    d, domain = len(source.inputs), source.domain.transformed
    taken = values_taken(source.inputs, source.codes)
    levels = [taken.get(i, []) for i in range(d)]
    widths = np.where(domain.high > domain.low, domain.high - domain.low, domain.margin)
    return _MAIN.substitute(
        identifier=identifier,
        guid=guid,
        inputs=d,
        outputs=len(source.likelihoods),
        has_noise=int(source.likelihoods.noise_varies),
        start=_numbers(one.attributes["start"] for one in listed[:d]),
        levels=_numbers(
            [*(number for own in levels for number in own), 0]
        ),  # C has no empty array.
        first_level=_numbers(np.cumsum([0, *map(len, levels)]).tolist()),
        is_enumeration=_numbers(int(one.type == "Enumeration") for one in listed[:d]),
        step=_numbers((_DIFFERENCE * widths).tolist()),
        is_log=_numbers(int(item.log) for item in source.inputs.items),
    )


def _numbers(values: Iterable[float]) -> str:
    return json.dumps(list(values))[1:-1]


def _zipped(files: Mapping[str, bytes]) -> bytes:
    """Return a zip file without dates, so that the same model gives the same bytes."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (0o100755 if name.startswith("binaries/") else 0o100644) << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()
