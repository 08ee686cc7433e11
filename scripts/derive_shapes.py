#!/usr/bin/env python3
"""Prints crates/protocol/src/guard/shapes.rs from the definitions in a kafka-clients jar.

Usage: scripts/derive_shapes.py kafka-clients-4.4.0.jar > crates/protocol/src/guard/shapes.rs
"""

import json
import re
import sys
import textwrap
import zipfile
from typing import Any

# The APIs whose requests or replies Klamm decodes.
KEYS = {*range(4), *range(8, 34), 35, 36, 37, *range(42, 52), 55, 57, 60, 61}
KEYS |= {64, 65, 66, 68, 69, *range(74, 82), 90, 91, 92}
WIDTHS = {"bool": 1, "int8": 1, "int16": 2, "uint16": 2, "int32": 4, "int64": 8, "uuid": 16}
WIDTHS["float64"] = 8
HEAD = """\
//! The layout of each message, written by `scripts/derive_shapes.py`. Do not edit.

use super::shape::Kind::{Array, Bytes, Fixed, Optional, Struct, Text};
use super::shape::{ANY, ApiShape, field, tagged};

pub(super) const SHAPES: &[ApiShape] = &["""

Definition = dict[str, Any]


def span(versions: str) -> str:
    if versions.endswith("+"):
        return f"{versions[:-1]}, ANY"
    first, _, last = versions.partition("-")
    return f"{first}, {last or first}"


def kind(name: str, field: Definition, message: Definition) -> str:
    if name.startswith("[]"):
        return f"Array(&{kind(name[2:], field, message)})"
    if name in WIDTHS:
        return f"Fixed({WIDTHS[name]})"
    if name == "string":
        return "Text"
    if name in ("bytes", "records"):
        return "Bytes"
    common = {struct["name"]: struct for struct in message.get("commonStructs", [])}
    is_nullable = field["type"] == name and "nullableVersions" in field
    return f"{'Optional' if is_nullable else 'Struct'}({fields(common.get(name, field), message)})"


def fields(struct: Definition, message: Definition) -> str:
    parts = []
    for field in struct["fields"]:
        opening = f"tagged({field['tag']}, " if "tag" in field else "field("
        parts.append(f"{opening}{span(field['versions'])}, {kind(field['type'], field, message)})")
    return f"&[{', '.join(parts)}]"


def main(jar_path: str) -> None:
    messages: dict[tuple[int, str], Definition] = {}
    with zipfile.ZipFile(jar_path) as jar:
        for path in jar.namelist():
            if re.fullmatch(r"common/message/\w+(Request|Response)\.json", path):
                message = json.loads(re.sub(r"(?m)^\s*//.*$", "", jar.read(path).decode()))
                messages[message["apiKey"], message["type"]] = message
    print(HEAD)
    for key in sorted(KEYS):
        request = messages[key, "request"]
        flexible = request["flexibleVersions"].rstrip("+").replace("none", "ANY")
        print(f"    // {request['name'].removesuffix('Request')}")
        print(f"    ApiShape {{\n        key: {key},\n        flexible_from: {flexible},")
        for side in ("request", "response"):
            line = f"{side}: {fields(messages[key, side], messages[key, side])},"
            print(textwrap.fill(line, 100, initial_indent=" " * 8, subsequent_indent=" " * 12))
        print("    },")
    print("];")


if __name__ == "__main__":
    main(sys.argv[1])
