"""Build CUDA source into a shared library for the CPU. Its path stands in for a cubin."""

import hashlib
import os
import re
import subprocess
import tempfile
from pathlib import Path

from kmeans.kernels.gpu import compiler

FOLDER = Path(__file__).parent
CACHE = FOLDER / "__pycache__" / "libraries"
FLAGS = (
    *("-std=c++17", "-O1", "-shared", "-fPIC", "-Wall", "-Werror", "-Wno-unknown-pragmas"),
    "-fno-strict-aliasing",
    "-ffp-contract=off",  # NVRTC's --fmad=false
    *("-U_FORTIFY_SOURCE", "-fcf-protection=none"),  # both forbid jumps between stacks
)
# A fiber's stack is not one that the sanitizer knows, so it watches only the heap and the globals.
SANITIZER = (
    *("-fsanitize=address,alignment,bounds", "-fsanitize-undefined-trap-on-error"),
    *("--param=asan-stack=0", "-fno-sanitize-address-use-after-scope"),
    "-O0",  # builds several times faster
)


def compile_kernels(unit, architecture, cuda=12):
    """In place of the package's function of this name."""
    program = f"#define __CUDA_ARCH__ {architecture[3:].rstrip('a')}0\n{compiler.program(unit)}"
    if architecture == "sm_90a":
        program = f"#define __CUDA_ARCH_FEAT_SM90_ALL\n{program}"
    library = build_library(program, compiler.sources())
    return compiler.Binary(cubin=os.fsencode(library), ptx="", log="")


def sanitizer_environment():
    """The variables under which a new process builds and runs kernels with the sanitizer."""
    command = ["g++", "-print-file-name=libasan.so"]
    runtime = subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    return {
        "LD_PRELOAD": runtime,
        "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=0:quarantine_size_mb=8",
    }


def translated(source):
    """CUDA `source` as C++: each PTX instruction becomes a call of its namesake in `ptx`."""

    def call(instruction, given):
        if instruction.startswith(".reg .pred"):
            return f"bool {instruction.split()[-1]};"
        opcode, _, operands = instruction.partition(" ")
        operands = re.sub(r"[][{}]|^_, ", "", operands)  # "_" is a result that nobody wants
        ordered = re.sub(r"%(\d+)", lambda n: given[int(n[1])], operands)
        return f"ptx::{re.sub(r'[.:]+', '_', opcode)}({ordered});"

    def calls(match):
        text = "".join(re.findall(r'"([^"]*)"', match["text"])).strip("{}")
        given = re.findall(r'"[=+]?\w"\(([^()]*)\)', match["operands"])
        return "{" + "".join(call(part.strip(), given) for part in text.split(";")[:-1]) + "}"

    assembly = r'asm(?: volatile)?\((?P<text>(?:\s*"[^"]*")+)(?P<operands>[^;]*)\);'
    dynamic = r"extern __shared__ (?:__align__\(\d+\) )?(\w+) (\w+)\[\];"
    source = re.sub(dynamic, r"\1* \2 = reinterpret_cast<\1*>(ptx::shared);", source)
    return re.sub(assembly, calls, source)


def build_library(program, files):
    """The path of a library of the kernels in `program`, which may include `files` by name."""
    included = [files[name] for name in re.findall(r'#include "(.+)"', program)]
    kernels = re.findall(
        r"^KERNEL(?: |_OF.*\n)(\w+)", "\n".join([program, *included]), re.MULTILINE
    )
    exports = "".join(f"EXPORT({name})\n" for name in kernels)
    files = {
        **{name: translated(text) for name, text in files.items()},
        **{path.name: path.read_text() for path in sorted(FOLDER.glob("*.h"))},
        "main.cpp": f'#include "exports.h"\n{translated(program)}\n{exports}',
    }
    environment = dict(os.environ)
    flags = FLAGS + (SANITIZER if "libasan" in environment.pop("LD_PRELOAD", "") else ())
    library = CACHE / f"{hashlib.sha256(repr((flags, files)).encode()).hexdigest()[:24]}.so"
    if not library.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            for name, text in files.items():
                Path(scratch, name).write_text(text)
            command = ["g++", *flags, "main.cpp", "-o", "built.so"]
            result = subprocess.run(
                command, cwd=scratch, env=environment, capture_output=True, text=True
            )
            if result.returncode != 0:
                raise RuntimeError(f"g++ cannot build the kernels:\n{result.stderr}")
            # Renaming is atomic, so of several processes none can load a half-written file.
            Path(scratch, "built.so").replace(library)
    return library
