#!/usr/bin/env python3
"""Prints what a program that was built with a header relies on: list_c.py HEADER GROWABLE_RS

clang reads the declarations, and a program that it builds prints the numbers. Every break takes a
line away.
"""

import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Node = dict[str, Any]


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def say(text: str, *numbers: str) -> str:
    """A statement that prints a line, with a number for each `{}`."""
    arguments = "".join(f", (unsigned long long)({number})" for number in numbers)
    return f'printf({json.dumps(text.replace("{}", "%llu") + chr(10))}{arguments});'


def inner(node: Node, kind: str) -> list[Node]:
    return [child for child in node.get("inner", []) if child["kind"] == kind]


def function(node: Node, text: str) -> Iterator[str]:
    prototype = node["type"]["qualType"].replace("(", node["name"] + "(", 1)
    if not node.get("inline"):
        yield say(f"export {prototype}")
        return
    yield say(f"inline {prototype}")
    # Old programs keep this code, so the library must go on working with it.
    span = inner(node, "CompoundStmt")[0]["range"]
    body = text[span["begin"]["offset"] : span["end"]["offset"] + 1]
    yield say(f"inline {node['name']} is {' '.join(body.split())}")


def struct(name: str, fields: list[Node], first_sizes: dict[str, str]) -> Iterator[str]:
    sizes = [f"sizeof((({name} *)0)->{field['name']})" for field in fields]
    if fields[0]["name"] == "size":
        yield say(f"struct {name} grows at its end, from {first_sizes[name]} bytes")
    else:
        yield say(f"struct {name} has {{}} bytes", f"sizeof({name})")
    # A later field in the place of padding would be read from an old program's garbage.
    padding = f"sizeof({name}) - {' - '.join(sizes)}"
    yield say(f"struct {name} is aligned to {{}}, with {{}} bytes of padding", f"_Alignof({name})", padding)
    for field in fields:
        offset = f"offsetof({name}, {field['name']})"
        yield say(f"struct {name} has at {{}}: {field['type']['qualType']} {field['name']}", offset)


def statements(header: str, first_sizes: dict[str, str], folder: Path) -> Iterator[str]:
    macros = re.findall(r"^#define (RDMEM_\w+) \S", output_of("clang", "-E", "-dM", header), re.MULTILINE)
    for name in sorted(macros):
        yield say(f"define {name}") if "_VERSION_" in name else say(f"define {name} {{}}", name)

    text = output_of("clang", "-E", "-P", header)
    (folder / "whole.c").write_text(text)
    tree = json.loads(output_of("clang", "-fsyntax-only", "-Xclang", "-ast-dump=json", folder / "whole.c"))
    for before, node in zip(tree["inner"], tree["inner"][1:]):
        name = node.get("name", "")
        if not name.startswith("rdmem_") or node["kind"] == "RecordDecl":
            continue
        if node["kind"] == "FunctionDecl":
            yield from function(node, text)
        elif fields := inner(before, "FieldDecl"):
            yield from struct(name, fields, first_sizes)
        elif constants := inner(before, "EnumConstantDecl"):
            yield say(f"enum {name} has {{}} bytes", f"sizeof({name})")
            yield from (say(f"enum {name} has {it['name']} = {{}}", it["name"]) for it in constants)
        else:
            yield say(f"typedef {node['type']['qualType']}{name}")


def main() -> None:
    header, growable = sys.argv[1:]
    first_sizes = dict(re.findall(r"crate::(rdmem_\w+): (\d+),", Path(growable).read_text()))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        body = "\n".join(statements(header, first_sizes, folder))
        (folder / "list.c").write_text(f"#include <stdio.h>\nint main(void) {{\n{body}\n}}\n")
        output_of("clang", "-include", header, "-o", folder / "list", folder / "list.c")
        print(output_of(folder / "list"), end="")


if __name__ == "__main__":
    main()
