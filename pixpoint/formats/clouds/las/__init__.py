"""LAS 1.0 to 1.4, and LAZ.

laspy parses the public header, unpacks the standard fields and writes the points. Variable-length records (VLRs) and
extra fields stay raw bytes here, because laspy reads only the first Extra Bytes VLR, rejects names that are not UTF-8,
and drops no-data values from a copy. LAZ goes to lazrs directly, because a damaged chunk table aborts the process.
"""

import re
from pathlib import Path

SUFFIXES = (".las", ".laz")
_COPC_SUFFIX = re.compile(r"(\.la[sz])?\.copc(?=\.laz$)", re.IGNORECASE)


def is_las_path(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def is_copc_name(path: Path) -> bool:
    """Viewers choose their COPC reader by the suffix .copc.laz."""
    return _COPC_SUFFIX.search(path.name) is not None


def remove_copc_suffix(path: Path) -> Path:
    """Return NAME.laz for NAME.copc.laz or NAME.las.copc.laz, and any other path unchanged."""
    return path.with_name(_COPC_SUFFIX.sub("", path.name))
