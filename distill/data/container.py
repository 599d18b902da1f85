"""The container of stored models: a JSON manifest and arrays in safetensors, with a checksum."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError

from distill import limits
from distill.data.stored import Arrays
from distill.errors import BadFile


class Unpacked(NamedTuple):
    version: int
    manifest: Any
    arrays: Arrays


def pack(kind: str, version: int, manifest: Any, arrays: Mapping[str, NDArray[Any]]) -> bytes:
    text = json.dumps({"format": kind, "version": version, "content": manifest}, allow_nan=False)
    tensors = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    tensors["manifest"] = np.frombuffer(text.encode(), np.uint8)
    tensors["checksum"] = np.frombuffer(_checksum(tensors), np.uint8)
    return safetensors.numpy.save(tensors)


def unpack(data: bytes, kind: str, version: int) -> Unpacked:
    """The manifest and the arrays of a file of this `kind`, at most as new as `version`."""
    try:
        tensors = safetensors.numpy.load(bytes(data))
        checksum = tensors.pop("checksum").tobytes()
        if checksum != _checksum(tensors):
            raise BadFile("the model file is damaged: its checksum does not match")
        header = _parsed(tensors.pop("manifest").tobytes())
        found, newer, content = header["format"], header["version"] > version, header["content"]
    except BadFile:
        raise
    except (SafetensorError, KeyError, TypeError, ValueError, AttributeError, RecursionError):
        raise BadFile("this is not a gp-distill model file, or it is cut short") from None
    if found != kind:
        raise BadFile(f"this file is not in the format {kind!r}")
    if newer:
        raise BadFile(
            f"the file has format version {header['version']}, from a newer release; this one "
            f"reads up to {version}. Upgrade gp-distill",
            code="newer_format",
        )
    return Unpacked(header["version"], content, Arrays(tensors))


def _parsed(manifest: bytes) -> Any:
    """Count the JSON's values before parsing it, since each becomes a Python object."""
    values = sum(manifest.count(mark) for mark in (b",", b"[", b"{"))
    if values > limits.JSON_VALUES:
        raise BadFile(
            f"the model file's manifest has {values:,} values, over the limit of "
            f"{limits.JSON_VALUES:,}"
        )
    return json.loads(manifest)


def _checksum(tensors: Mapping[str, NDArray[Any]]) -> bytes:
    digest = hashlib.sha256()
    for name, array in sorted(tensors.items()):
        digest.update(json.dumps([name, array.dtype.name, array.shape]).encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.digest()
