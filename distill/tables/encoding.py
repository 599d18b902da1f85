"""Which characters a text file's bytes stand for."""

import codecs
import re

import charset_normalizer

from distill.errors import InvalidInput
from distill.records import brief

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_SAMPLE_BYTES = 2**16
_CHUNK_BYTES = 2**22
_WHOLE_SCRIPTS = ["cp1251", "cp1253", "cp1255", "cp1256", "cp874", "cp932", "gbk", "cp949", "big5"]


def as_utf8(content: bytes) -> tuple[bytes, list[str]]:
    """`content` in UTF-8 without a byte-order mark, and a warning if its encoding was a guess."""
    warnings = []
    if encoding := _wide_encoding(content):
        content = _recode(content, encoding)
    content = content.removeprefix(codecs.BOM_UTF8).rstrip(b"\x00\x1a")
    if (zero := content.find(b"\x00")) >= 0:
        line = content.count(b"\n", 0, zero) + 1
        raise InvalidInput(
            f"is not text (line {line} has a zero byte); expected CSV or other text, Excel, "
            "Parquet or JSON"
        )
    if (start := _first_invalid_byte(content)) is not None:
        sample = content[content.rfind(b"\n", 0, start) + 1 :][:_SAMPLE_BYTES]
        encoding = _legacy_encoding(sample)
        content = _recode(content, encoding)
        word = re.search(r"\w{0,20}[^\x00-\x7f]\w*", sample.decode(encoding, "replace"))
        example = f", which gives {brief(word[0])}" if word else ""
        warnings.append(
            f"the file is not UTF-8 and was read as {encoding}{example}; if that is wrong, save "
            "it as UTF-8"
        )
    return content, warnings


def _wide_encoding(content: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if content.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows in the zero half of every ASCII character.
    head = content[:_SAMPLE_BYTES]
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 4 > 4 * min(even, odd):
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _first_invalid_byte(content: bytes) -> int | None:
    start = 0
    while start < len(content):
        end = start + _CHUNK_BYTES
        try:
            start += codecs.utf_8_decode(content[start:end], "strict", end >= len(content))[1]
        except UnicodeDecodeError as error:
            return start + error.start
    return None


def _legacy_encoding(sample: bytes) -> str:
    # A table has too few words to tell Latin code pages apart, so the commonest is taken. Other
    # scripts show in whole words of high bytes.
    if re.search(rb"[\x80-\xff]{4}", sample):
        words = b" ".join(re.findall(rb"[\x40-\xff]+", sample))
        if best := charset_normalizer.from_bytes(words, cp_isolation=_WHOLE_SCRIPTS).best():
            return best.encoding
    return "cp1252"


def _recode(content: bytes, encoding: str) -> bytes:
    try:
        return content.decode(encoding).encode()
    except UnicodeError:
        raise InvalidInput(
            f"is not text in UTF-8 or {encoding}; save it as CSV in UTF-8, or as Excel, Parquet "
            "or JSON"
        ) from None
