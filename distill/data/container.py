"""Packs a stored model as safetensors: its arrays, a JSON manifest and a checksum."""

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
    """Return the bytes of a file of this `kind` and format `version`."""
    text = json.dumps({"format": kind, "version": version, "content": manifest}, allow_nan=False)
    tensors = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    tensors["manifest"] = np.frombuffer(text.encode(), np.uint8)
    tensors["checksum"] = np.frombuffer(_checksum(tensors), np.uint8)
    return safetensors.numpy.save(tensors)


def unpack(data: bytes, kind: str, version: int) -> Unpacked:
    """Return the version, the manifest and the arrays of a file.

    Raise if it is damaged, is of another `kind`, or has a format newer than `version`.
    """
    try:
        tensors = safetensors.numpy.load(bytes(data))
        checksum = tensors.pop("checksum").tobytes()
        if checksum != _checksum(tensors):
            raise BadFile("the model file is damaged: its checksum does not match")
        header = _parse_manifest(tensors.pop("manifest").tobytes())
        found = header["format"]
        newer = header["version"] > version
        content = header["content"]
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


def _parse_manifest(manifest: bytes) -> Any:
    """Parse the manifest, after counting its values, each of which becomes a Python object."""
    values = sum(manifest.count(mark) for mark in (b",", b"[", b"{"))
    if values > limits.JSON_VALUES:
        raise BadFile(
            f"the model file's manifest has {values:,} values, over the limit of "
            f"{limits.JSON_VALUES:,}"
        )
    return json.loads(manifest)


def _checksum(tensors: Mapping[str, NDArray[Any]]) -> bytes:
    """Return the SHA-256 of the arrays' names, types, shapes and contents."""
    digest = hashlib.sha256()
    for name, array in sorted(tensors.items()):
        digest.update(json.dumps([name, array.dtype.name, array.shape]).encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.digest()
