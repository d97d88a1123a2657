"""Prints, as JSON by their paths, the libraries' files that are made from others.

They are the types, from the OpenAPI document, and the blocking client, from the asynchronous one.
"""

import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import unasync  # type: ignore[import-untyped]

REPOSITORY = Path(__file__).parents[2]
PYTHON = "producer/python/src/vmjobs"
NOTICE = "Made from {}. Renew it with: VMJOBS_BLESS=1 tests/run --test service libraries::made"
OPENAPI = "schemas/json/openapi.json"
BLOCKING_NAMES = {
    "AsyncClient": "Client",
    "aclose": "close",
    "aiter_bytes": "iter_bytes",
    "aread": "read",
    "async_call": "call",
    "async_sleep": "sleep",
}


def output_of(program: str | Path, *arguments: str | Path, given: str | None = None) -> str:
    return subprocess.run(
        [program, *arguments], input=given, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def restore(schema: dict[str, Any]) -> dict[str, Any]:
    """Puts back what the document withholds from generators that would misuse it. Our types are only hints."""
    if "x-extensible-enum" in schema:
        schema["enum"] = schema.pop("x-extensible-enum")
    if schema.pop("x-takes-null", False):
        return {"description": schema.pop("description"), "anyOf": [schema, {"type": "null"}]}
    return schema


def formatted(source: str, made_from: str, path: str) -> str:
    ruff = Path(sys.executable).with_name("ruff")
    options = ["--no-cache", "--quiet", "--stdin-filename", str(REPOSITORY / path)]
    source = output_of(
        ruff,
        "check",
        "--fix-only",
        "--unsafe-fixes",
        *options,
        given=f"# {NOTICE.format(made_from)}\n{source}",
    )
    return output_of(ruff, "format", *options, given=source)


def generate(work: Path) -> dict[str, str]:
    document = json.loads((REPOSITORY / OPENAPI).read_text(), object_hook=restore)
    schemas = document["components"]["schemas"]
    schemas["Job"]["required"].append("key")
    types = work / "types.json"
    types.write_text(
        json.dumps({"openapi": "3.1.0", "info": document["info"], "components": {"schemas": schemas}})
    )

    in_python = output_of(
        Path(sys.executable).with_name("datamodel-codegen"),
        *("--input", types, "--input-file-type", "openapi", "--output-model-type", "typing.TypedDict"),
        *("--target-python-version", "3.11", "--no-use-closed-typed-dict", "--strict-nullable"),
        *("--use-schema-description", "--use-field-description", "--use-single-line-docstring"),
        *(
            "--custom-file-header",
            '"""The formats of jobs, results and events."""',
            "--formatters",
            "builtin",
        ),
    )
    in_typescript = output_of(
        Path(sys.prefix).with_name("node_modules") / ".bin/openapi-typescript",
        *(types, "--root-types", "--root-types-no-schema-prefix", "--root-types-keep-casing"),
    )
    source = REPOSITORY / PYTHON / "_async.py"
    unasync.unasync_files([str(source)], [unasync.Rule(str(source.parent), str(work), BLOCKING_NAMES)])
    return {
        f"{PYTHON}/types.py": formatted(in_python, OPENAPI, f"{PYTHON}/types.py"),
        f"{PYTHON}/_sync.py": formatted((work / source.name).read_text(), source.name, f"{PYTHON}/_sync.py"),
        "producer/typescript/src/types.ts": f"// {NOTICE.format(OPENAPI)}\n{in_typescript}",
    }


with TemporaryDirectory() as folder:
    json.dump(generate(Path(folder)), sys.stdout)
