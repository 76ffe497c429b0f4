"""A PLY writer for tests, which shares nothing with the reader."""

import struct

import numpy as np

_NAMES = {"b": "char", "B": "uchar", "h": "short", "H": "ushort", "i": "int", "I": "uint", "f": "float", "d": "double"}


def encode_ply(elements, encoding="binary_little_endian"):
    """Encode `elements`, given as {element: {property: values}}. A list of arrays is a list property."""
    order = ">" if "big" in encoding else "<"
    header, body = ["ply", f"format {encoding} 1.0", "comment made by a test"], []
    for element, properties in elements.items():
        header.append(f"element {element} {len(next(iter(properties.values())))}")
        for name, values in properties.items():
            kind = (
                f"list uchar {_NAMES[values[0].dtype.char]}" if isinstance(values, list) else _NAMES[values.dtype.char]
            )
            header.append(f"property {kind} {name}")
        if encoding == "binary_little_endian" and not any(isinstance(values, list) for values in properties.values()):
            body.append(np.rec.fromarrays(list(properties.values())).tobytes())
            continue
        for row in zip(*properties.values(), strict=True):
            numbers = [n for cell in row for n in ([np.uint8(len(cell)), *cell] if np.ndim(cell) else [cell])]
            if encoding == "ascii":
                body.append(" ".join(repr(number.item()) for number in numbers).encode() + b"\n")
            else:
                body += [struct.pack(order + number.dtype.char, number) for number in numbers]
    return "\n".join([*header, "end_header", ""]).encode() + b"".join(body)


def write_ply(path, vertices, encoding="binary_little_endian"):
    path.write_bytes(encode_ply({"vertex": vertices}, encoding))
    return path
