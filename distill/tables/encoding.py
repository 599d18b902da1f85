"""Which characters a text file's bytes stand for."""

import codecs
import re

import chardet

from distill.errors import InvalidInput
from distill.records import brief

# A table has too few words to tell code pages apart: any second one misreads Western headers.
_CODE_PAGE = "cp1252"
_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_ESCAPES = ("idna", "punycode", "unicode-escape", "raw-unicode-escape")  # Of no file.
_FILLER = b"\x00\x1a"  # What instruments and DOS put after the last line.
_WORD = re.compile(rb"\w{0,20}[\x80-\xff][\w\x80-\xff]{0,40}")
_ADVICE = "name its encoding in `encoding`, such as 'cp1251', or save it as UTF-8"


def as_utf8(content: bytes, encoding: str | None) -> tuple[bytes, list[str]]:
    """`content` in UTF-8 without a byte-order mark, and a warning if its encoding was a guess."""
    if encoding is None:
        name = chardet.detect(
            content,
            include_encodings=(*_UNICODE, _CODE_PAGE),
            max_bytes=len(content.rstrip(_FILLER)) or 1,
            compat_names=False,
            prefer_superset=False,
        )["encoding"]
    else:
        name = _codec(encoding)
    text = (
        _recoded(content, name).removeprefix(codecs.BOM_UTF8).rstrip(_FILLER) if name else content
    )
    if (zero := text.find(b"\x00")) >= 0 or not name:
        line = text.count(b"\n", 0, zero) + 1
        cause = f" (line {line} has a zero byte)" * (zero >= 0)
        raise InvalidInput(f"is not text{cause}, Excel or Parquet; if it is text, {_ADVICE}")
    if encoding is None and name == _CODE_PAGE and (word := _WORD.search(content)):
        guess = f"the file is not UTF-8 and was read as {name}, which gives"
        return text, [f"{guess} {brief(word[0].decode(name))}; if that is wrong, {_ADVICE}"]
    return text, []


def _codec(encoding: str) -> str:
    try:
        name = codecs.lookup(encoding).name
        "".encode(name)  # Refuses codecs such as "hex" and "zip".
    except (LookupError, TypeError, ValueError):
        name = None
    if name is None or name in _ESCAPES:
        raise InvalidInput(
            f"encoding: {brief(encoding)} is not a known text encoding, such as 'utf-8' or 'cp1251'"
        )
    return name


def _recoded(content: bytes, name: str) -> bytes:
    try:
        text = content.decode(name)
        return content if name in ("ascii", "utf-8") else text.encode()  # No second copy is kept.
    except (UnicodeDecodeError, UnicodeEncodeError) as error:
        cause = f"byte {error.start + 1:,}: {error.reason}"
        raise InvalidInput(f"is not text in {name} ({cause}); {_ADVICE}") from None
