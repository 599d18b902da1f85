"""Which characters a text file's bytes stand for."""

import codecs
import re

import chardet

from distill.errors import InvalidInput
from distill.records import brief

_WIDE: tuple[str, ...] = ("utf-16", "utf-16le", "utf-16be", "utf-32")
_WESTERN = "Windows-1252"  # A table has too few words to tell Latin code pages apart.
_SCRIPTS = ("cp1251", "cp1253", "cp1255", "cp1256", "cp874", "cp932", "gbk", "cp949", "big5")
_SCRIPT = re.compile(rb"[\x80-\xff]{4}")  # Accents and units hardly stand four in a row.
_WORD = re.compile(rb"[^\x00\x1a\t\n\r -?]+")  # A character's second byte may be '@' or above.
_SAMPLE_BYTES = 2**16  # Thousands of words, which is more than chardet weighs.
_ESCAPES = ("idna", "punycode", "unicode-escape", "raw-unicode-escape")  # Of no file.
_FILLER = b"\x00\x1a"  # What instruments and DOS put after the last line.
_ADVICE = "name its encoding in `encoding`, such as 'cp1251', or save it as UTF-8"


def as_utf8(content: bytes, encoding: str | None) -> tuple[bytes, tuple[str, ...]]:
    """`content` in UTF-8 without a byte-order mark, and a warning if its encoding was a guess."""
    name, words = _guess(content) if encoding is None else (encoding, [])
    text = content if name is None else _recoded(content, name)
    if (zero := text.find(b"\x00")) >= 0 or name is None:
        line = text.count(b"\n", 0, zero) + 1
        cause = f" (line {line} has a zero byte)" * (zero >= 0)
        raise InvalidInput(f"is not text{cause}, nor Excel or Parquet; if it is text, {_ADVICE}")
    if words:
        guess = f"was read as {name}, which gives {brief(words[0].decode(name, 'replace'))}"
        return text, (f"the file is not UTF-8 and {guess}; if that is wrong, {_ADVICE}",)
    return text, ()


def _guess(content: bytes) -> tuple[str | None, list[bytes]]:
    """The encoding, and if it is a code page, the words that it was told from."""
    sample, words, among, otherwise = content[:_SAMPLE_BYTES], [], _WIDE, None
    if b"\x00" not in sample.rstrip(_FILLER):
        try:
            content.decode()
            return "utf-8", []
        except UnicodeDecodeError as error:
            start = max(content.rfind(b"\n", 0, error.start) + 1, error.start - _SAMPLE_BYTES // 2)
        # Numbers, English names and repeated levels would drown the few words that tell.
        words = [w for w in _WORD.findall(content, start, start + _SAMPLE_BYTES) if not w.isascii()]
        sample, otherwise = b" ".join(dict.fromkeys(words)), _WESTERN
        among = (_WESTERN, *_SCRIPTS) if _SCRIPT.search(sample) else (_WESTERN,)
    found = chardet.detect(sample, include_encodings=among, no_match_encoding=otherwise)
    return found["encoding"], words


def _recoded(content: bytes, name: str) -> bytes:
    try:
        if (codec := codecs.lookup(name).name) in _ESCAPES:
            raise LookupError(name)
        text = content.removeprefix(b"" if codec == "utf-8" else codecs.BOM_UTF8).decode(codec)
        content = content if codec in ("ascii", "utf-8") else text.encode()  # Keeps one copy.
    except (UnicodeDecodeError, UnicodeEncodeError) as error:
        cause = f"byte {error.start + 1:,}: {error.reason}"
        raise InvalidInput(f"is not text in {name} ({cause}); {_ADVICE}") from None
    except (LookupError, TypeError, ValueError):
        cause = f"{brief(name)} is not a known text encoding"
        raise InvalidInput(f"encoding: {cause}, such as 'utf-8' or 'cp1251'") from None
    return content.removeprefix(codecs.BOM_UTF8).rstrip(_FILLER)
