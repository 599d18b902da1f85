"""Converts a text file's bytes to UTF-8, which is what the readers of text and JSON take."""

import codecs
import re

import chardet

from distill.errors import InvalidInput
from distill.records import brief

# Windows-1252 is the only code page here. A table has too few words to tell code pages apart: given
# a choice, chardet takes a Western heading such as "T (°C)" for Thai or Chinese.
_CANDIDATES = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16le", "utf-16be", "utf-32", "cp1252")
# Python has these codecs for escape sequences. No file is saved in them.
_ESCAPE_CODECS = ("idna", "punycode", "unicode-escape", "raw-unicode-escape")
_END_PADDING = b"\x00\x1a"  # Instruments and DOS programs write these after the last line.
_NON_ASCII_WORD = re.compile(r"(?<![A-Za-z])[A-Za-z]*+[^\x00-\x7f]\w*")
_ADVICE = "name its encoding in `encoding`, such as 'cp1251', or save it as UTF-8"


def to_utf8(content: bytes, encoding: str | None) -> tuple[bytes, tuple[str, ...]]:
    """Return `content` in UTF-8 without a byte-order mark, and any warning about its encoding.

    Without `encoding`, chardet identifies it. Text in another code page is often valid Windows-1252
    too, so that reading always comes with a warning, which shows a word as it was read.
    """
    name = encoding
    if name is None:
        name = chardet.detect(
            content,
            include_encodings=_CANDIDATES,
            max_bytes=max(len(content.rstrip(_END_PADDING)), 1),  # By default it reads only 200 kB.
            no_match_encoding=None,
        )["encoding"]
    if name is None:
        raise InvalidInput(
            "is not text in UTF-8, UTF-16 or Windows-1252, nor Excel or Parquet; save the table as "
            "one of these. If it is text, " + _ADVICE
        )
    text = _transcode(content, name)
    if (zero := text.find(b"\x00")) >= 0:
        line = text.count(b"\n", 0, zero) + 1
        raise InvalidInput(
            f"is not text in {name}: line {line} has a zero byte; remove it, or {_ADVICE}"
        )
    is_guess = encoding is None and name == "Windows-1252"
    if is_guess and (word := _NON_ASCII_WORD.search(text.decode())):
        warning = (
            f"the file is not UTF-8 and was read as {name}, which gives {brief(word[0])}; "
            f"if that is wrong, {_ADVICE}"
        )
        return text, (warning,)
    return text, ()


def _transcode(content: bytes, encoding: str) -> bytes:
    """Convert `content` from `encoding` to UTF-8, without its byte-order mark and end padding."""
    try:
        codec = codecs.lookup(encoding).name
        if codec in _ESCAPE_CODECS:
            raise LookupError(encoding)
        if codec in ("ascii", "utf-8"):
            content.decode(codec)  # This only validates, so a large file is not held twice.
        else:
            # A program may have added rows in a code page to a file that began as UTF-8.
            content = content.removeprefix(codecs.BOM_UTF8).decode(codec).encode()
    except (UnicodeDecodeError, UnicodeEncodeError) as error:
        cause = f"byte {error.start + 1:,}: {error.reason}"
        raise InvalidInput(f"is not text in {encoding} ({cause}); {_ADVICE}") from None
    except (LookupError, TypeError, ValueError):
        cause = f"{brief(encoding)} is not a known text encoding"
        raise InvalidInput(f"encoding: {cause}, such as 'utf-8' or 'cp1251'") from None
    return content.removeprefix(codecs.BOM_UTF8).rstrip(_END_PADDING)
