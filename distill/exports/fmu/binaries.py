"""Cross-compiles an FMU's sources with the C compiler of the `ziglang` package."""

import importlib.util
import re
import struct
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Literal, TypeAlias

from distill.errors import DistillError, InvalidInput

Binaries: TypeAlias = Literal["auto", "all", "none", "win64", "linux64", "darwin64"]

# For each of FMI's platforms, these are its libraries' ending and the compiler's targets. The
# versions of glibc and macOS are old ones, so that the libraries load on every later one.
_PLATFORMS = {
    "win64": (".dll", ["x86_64-windows-gnu"]),
    "linux64": (".so", ["x86_64-linux-gnu.2.17"]),
    "darwin64": (".dylib", ["x86_64-macos.11.0", "aarch64-macos.11.0"]),
}
_FLAGS = ("-dynamic", "-O", "ReleaseFast", "-fstrip")
_C_FLAGS = ("-std=c99", "-fvisibility=hidden", "-DOWN_FMI_TYPES")
# A graph is one function of up to thousands of short loops, which Clang takes minutes to optimise.
# So only the matrix routines that it calls are optimised.
_GRAPH = re.compile(rb"^(?=static int \w+\(const double \*x)", re.MULTILINE)
_UNOPTIMISED = b"__attribute__((optnone, noinline)) "
_PAGE_BITS = 14  # Each part of a universal binary starts on a page, which has 16 kB on Arm.
_ERROR_CHARACTERS = 500


def platforms_for(choice: Binaries, may_compile: bool) -> list[str]:
    """Return the platforms to compile for, or raise if some were asked for and cannot be."""
    if choice == "none":
        return []
    if may_compile and importlib.util.find_spec("ziglang"):
        return [name for name in _PLATFORMS if choice in ("auto", "all", name)]
    if choice == "auto":
        return []
    if not may_compile:
        raise InvalidInput(
            "binaries: the service compiles nothing. Download the model and export it yourself, "
            "as `gp-distill export` does"
        )
    raise DistillError(
        "an FMU's binaries need a compiler; install gp-distill with its `fmu` extra, or run "
        "`pip install ziglang`",
        code="missing_package",
    )


def compile_binaries(
    sources: Mapping[str, bytes], identifier: str, platforms: Sequence[str]
) -> dict[str, bytes]:
    """Return each platform's library, by its path in the FMU."""
    if not platforms:
        return {}
    binaries = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, content in sources.items():
            Path(folder, name).write_bytes(_GRAPH.sub(_UNOPTIMISED, content))
        for platform in platforms:
            ending, targets = _PLATFORMS[platform]
            library = identifier + ending
            parts = [_compiled(Path(folder), identifier, library, one) for one in targets]
            content = _universal(parts) if len(parts) > 1 else parts[0]
            binaries[f"binaries/{platform}/{library}"] = content
    return binaries


def _compiled(folder: Path, identifier: str, library: str, target: str) -> bytes:
    command = [sys.executable, "-m", "ziglang", "build-lib", "-target", target, *_FLAGS]
    command += ["--name", identifier, f"-femit-bin={library}", "--cache-dir", "cache"]
    if "windows" in target:
        # MinGW's start-up code would take minutes to build, and the unit needs none. So it is
        # linked straight to the C runtime that is part of Windows.
        headers = resources.files("ziglang") / "lib" / "libc" / "include" / "any-windows-any"
        command += ["-fno-entry", "-isystem", str(headers), "-lucrtbase"]
    else:
        command.append("-lc")
    done = subprocess.run(
        [*command, "-cflags", *_C_FLAGS, "--", f"{identifier}.c"],
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode:
        raise DistillError(
            f"binaries: compiling for {target} failed: {done.stderr[-_ERROR_CHARACTERS:].strip()}. "
            "With binaries 'none', the FMU has only its sources"
        )
    return (folder / library).read_bytes()


def _universal(parts: Sequence[bytes]) -> bytes:
    """Join Mach-O files into one universal binary, since FMI 2.0 has one folder for all Macs."""
    page = 2**_PAGE_BITS
    header, body = struct.pack(">II", 0xCAFEBABE, len(parts)), b""
    for part in parts:
        body += bytes(-len(body) % page)
        processor, subtype = struct.unpack_from("<II", part, 4)
        header += struct.pack(">5I", processor, subtype, page + len(body), len(part), _PAGE_BITS)
        body += part
    return header.ljust(page, b"\0") + body
