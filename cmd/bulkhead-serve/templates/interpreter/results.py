"""Turns what IPython displays into the fields of E2B's results."""

import base64
import contextlib
import json
import os
import sys
from collections.abc import Callable
from typing import Any

import charts

FIELDS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
    "e2b/data": "data",
    "e2b/chart": "chart",
}

Bundle = dict[str, Any]  # by media type


def simplify(value: Any) -> Any:
    if is_instance(value, "numpy", "ndarray") or is_instance(value, "numpy", "number"):
        return value.tolist()
    if "pandas" in sys.modules and (value is sys.modules["pandas"].NA or value is sys.modules["pandas"].NaT):
        return None
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def plain(value: Any) -> Any:
    """What JSON cannot hold becomes null or text."""
    return json.loads(json.dumps(value, default=simplify, skipkeys=True), parse_constant=lambda name: None)


def fields_of(bundle: Bundle) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for kind, content in bundle.items():
        text = base64.b64encode(content).decode() if isinstance(content, bytes) else content
        (fields if kind in FIELDS else fields.setdefault("extra", {}))[FIELDS.get(kind, kind)] = text
    return fields


def is_instance(value: Any, module: str, name: str) -> bool:
    """Imports nothing."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def add_formats(value: Any, bundle: Bundle) -> None:
    if type(value) is str and "text/plain" in bundle:
        bundle["text/plain"] = bundle["text/plain"][1:-1]
    elif isinstance(value, (dict, list)):
        bundle.setdefault("application/json", plain(value))
    elif is_instance(value, "pandas", "DataFrame"):
        bundle["e2b/data"] = {str(name): column.tolist() for name, column in value.items()}
    elif is_instance(value, "matplotlib.figure", "Figure") and (chart := charts.describe(value)):
        bundle["e2b/chart"] = chart


def extend_formats(formatter: Any) -> None:
    """A value that defeats our formats still has IPython's."""
    ipythons = formatter.format

    def extended(value: Any, *rest: Any, **options: Any) -> Any:
        bundle, metadata = ipythons(value, *rest, **options)
        with contextlib.suppress(Exception):
            if bundle:
                add_formats(value, bundle)
        return bundle, metadata

    formatter.format = extended


def show_saved_images(show: Callable[[Bundle], None]) -> None:
    """As in E2B, an image that Pillow writes to a file is a result too."""
    from PIL import Image  # type: ignore

    pillows = Image.Image.save

    def save(self: Any, fp: Any, *rest: Any, **options: Any) -> None:
        pillows(self, fp, *rest, **options)
        if isinstance(fp, (str, os.PathLike)):
            with contextlib.suppress(ValueError):  # PNG cannot hold every mode
                show({"text/plain": repr(self), "image/png": self._repr_png_()})

    Image.Image.save = save
