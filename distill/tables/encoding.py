"""Which characters a text file's bytes stand for."""

import codecs
import re

import chardet

from distill.errors import InvalidInput
from distill.records import brief

# A table has too few words to tell code pages apart: any second one misreads Western headers.
_CANDIDATES = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16le", "utf-16be", "utf-32", "cp1252")
_ESCAPES = ("idna", "punycode", "unicode-escape", "raw-unicode-escape")  # Of no file.
_FILLER = b"\x00\x1a"  # What instruments and DOS put after the last line.
_WORD = re.compile(rb"\w{0,20}[\x80-\xff][\w\x80-\xff]{0,40}")
_ADVICE = "name its encoding in `encoding`, such as 'cp1251', or save it as UTF-8"


def as_utf8(content: bytes, encoding: str | None) -> tuple[bytes, tuple[str, ...]]:
    """`content` in UTF-8 without a byte-order mark, and a warning if its encoding was a guess."""
    name = encoding
    if name is None:
        end = len(content.rstrip(_FILLER)) or 1
        name = chardet.detect(content, max_bytes=end, include_encodings=_CANDIDATES)["encoding"]
    text = content if name is None else _recoded(content, name)
    if (zero := text.find(b"\x00")) >= 0 or name is None:
        line = text.count(b"\n", 0, zero) + 1
        cause = f" (line {line} has a zero byte)" * (zero >= 0)
        raise InvalidInput(f"is not text{cause}, nor Excel or Parquet; if it is text, {_ADVICE}")
    if encoding is None and name == "Windows-1252" and (word := _WORD.search(content)):
        guess = f"the file is not UTF-8 and was read as {name}, which gives"
        return text, (f"{guess} {brief(word[0].decode(name))}; if that is wrong, {_ADVICE}",)
    return text, ()


def _recoded(content: bytes, name: str) -> bytes:
    try:
        if (codec := codecs.lookup(name).name) in _ESCAPES:
            raise LookupError(name)
        text = content.decode(codec)
        content = content if codec in ("ascii", "utf-8") else text.encode()  # Keeps one copy.
    except (UnicodeDecodeError, UnicodeEncodeError) as error:
        cause = f"byte {error.start + 1:,}: {error.reason}"
        raise InvalidInput(f"is not text in {name} ({cause}); {_ADVICE}") from None
    except (LookupError, TypeError, ValueError):
        cause = f"{brief(name)} is not a known text encoding"
        raise InvalidInput(f"encoding: {cause}, such as 'utf-8' or 'cp1251'") from None
    return content.removeprefix(codecs.BOM_UTF8).rstrip(_FILLER)
