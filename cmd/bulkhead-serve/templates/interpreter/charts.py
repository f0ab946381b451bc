"""Reads the data of a figure that matplotlib has drawn, as E2B's "chart" has it."""

import re
import sys
from collections.abc import Iterator
from typing import Any

Chart = dict[str, Any]


def has_class(artist: Any, name: str) -> bool:
    """By name, so that a kernel which never plots does not import matplotlib."""
    return any(each.__name__ == name for each in type(artist).__mro__)


def label_of(artist: Any, fallback: str) -> str:
    """matplotlib starts the labels that it makes up with an underscore."""
    label = str(artist.get_label() or "_")
    return fallback if label.startswith("_") else label


def unit_of(label: str) -> str | None:
    """Finds it in "Time (s)" and "Time [s]", and not in "sin(x)"."""
    found = re.search(r"\s\(([^()]+)\)|\[([^][]+)\]", label)
    return found[1] or found[2] if found else None


def titles_of(across: Any, up: Any) -> Chart:
    x, y = across.get_label_text(), up.get_label_text()
    return {"x_label": x or None, "y_label": y or None, "x_unit": unit_of(x), "y_unit": unit_of(y)}


def scale_of(axis: Any) -> str:
    if has_class(axis.converter, "StrCategoryConverter"):
        return "categorical"
    dates = "DateConverter", "_SwitchableDateConverter"
    return "datetime" if any(has_class(axis.converter, name) for name in dates) else str(axis.get_scale())


def date_at(axis: Any, place: float) -> str:
    if has_class(axis.converter, "PeriodConverter"):  # pandas counts periods, and not days
        time = sys.modules["pandas"].Period(ordinal=round(place), freq=axis.freq).start_time
        return str(time.tz_localize("UTC").isoformat())
    return str(sys.modules["matplotlib.dates"].num2date(place).isoformat())


def values_at(axis: Any, places: Any) -> list[Any]:
    """Turns places on an axis back into the numbers, dates or names that were plotted."""
    numbers = [float(place) for place in places]
    match scale_of(axis):
        case "datetime":
            return [date_at(axis, number) if number == number else None for number in numbers]
        case "categorical":
            names = {place: name for name, place in axis.units._mapping.items()}
            return [names.get(number, number) for number in numbers]
    return numbers


def tick_labels(axis: Any) -> list[str]:
    return [str(label) for label in axis.get_major_formatter().format_ticks(axis.get_majorticklocs())]


def name_at(axis: Any, place: float) -> str:
    """Names a bar or a box. One of a group stands beside its tick."""
    ticks = axis.get_majorticklocs()
    if len(ticks) and (scale_of(axis) == "categorical" or has_class(axis.get_major_locator(), "FixedLocator")):
        return tick_labels(axis)[int(abs(ticks - place).argmin())]
    return date_at(axis, place) if scale_of(axis) == "datetime" else f"{place:.12g}"


def points_chart(axes: Any, kind: str, series: list[tuple[str, Any]]) -> Chart:
    chart: Chart = {"type": kind, **titles_of(axes.xaxis, axes.yaxis)}
    for name, axis in ("x", axes.xaxis), ("y", axes.yaxis):
        ticks, scale = axis.get_majorticklocs(), scale_of(axis)
        chart[f"{name}_scale"] = scale
        chart[f"{name}_ticks"] = values_at(axis, ticks) if scale == "datetime" else [float(tick) for tick in ticks]
        chart[f"{name}_tick_labels"] = tick_labels(axis)
    chart["elements"] = [
        {"label": label, "points": list(zip(values_at(axes.xaxis, xy[:, 0]), values_at(axes.yaxis, xy[:, 1])))}
        for label, xy in series
    ]
    return chart


def data_lines(axes: Any) -> list[Any]:
    """Leaves out the lines that span the axes, as axhline's do."""
    return [line for line in axes.lines if line.get_transform() is axes.transData]


def line_chart(axes: Any) -> Chart | None:
    lines = [line for line in data_lines(axes) if len(line.get_xydata())]
    series = [(label_of(line, f"Line {i}"), line.get_xydata()) for i, line in enumerate(lines)]
    return points_chart(axes, "line", series) if series else None


def scatter_chart(axes: Any) -> Chart | None:
    clouds = [each for each in axes.collections if has_class(each, "PathCollection")]
    series = [(label_of(cloud, f"Dataset {i}"), cloud.get_offsets()) for i, cloud in enumerate(clouds)]
    return points_chart(axes, "scatter", series) if series else None


def bar_chart(axes: Any) -> Chart | None:
    """x is the axis of the names, also when the bars lie on their side."""
    groups = [each for each in axes.containers if has_class(each, "BarContainer")]
    if not groups:
        return None
    lie = groups[0].orientation == "horizontal"
    names, values = (axes.yaxis, axes.xaxis) if lie else (axes.xaxis, axes.yaxis)
    elements = [
        {
            "label": name_at(names, bar.get_y() + bar.get_height() / 2 if lie else bar.get_x() + bar.get_width() / 2),
            "group": label_of(group, label_of(group[0], f"Group {i}")),
            "value": float(value),
        }
        for i, group in enumerate(groups)
        for bar, value in zip(group, group.datavalues)
    ]
    return {"type": "bar", **titles_of(names, values), "elements": elements}


def pie_chart(axes: Any) -> Chart | None:
    """matplotlib computes the angles with about seven digits."""
    elements = [
        {"label": label_of(wedge, ""), "angle": round(abs(float(wedge.theta2 - wedge.theta1)), 4), "radius": wedge.r}
        for wedge in axes.patches
        if has_class(wedge, "Wedge")
    ]
    return {"type": "pie", "elements": elements} if elements else None


def are_whiskers(low: Any, high: Any) -> bool:
    """Each runs outwards from a quartile. A point is a place among the boxes, and a value."""
    return (
        len(low) == len(high) == 2
        and len({*low[:, 0], *high[:, 0]}) == 1
        and bool(low[1, 1] <= low[0, 1] <= high[0, 1] <= high[1, 1])
    )


def find_boxes(lines: list[Any], names: Any, columns: list[int]) -> Iterator[Chart]:
    """For each box, matplotlib draws two whiskers, perhaps two caps, the median, and last the outliers."""
    points = [line.get_xydata()[:, columns] for line in lines]
    starts = [i for i in range(len(lines) - 1) if are_whiskers(points[i], points[i + 1])]
    starts = [i for i in starts if lines[i].get_linestyle() != "None"]
    for start, end in zip(starts, [*starts[1:], len(lines)]):
        (place, first), (_, least) = points[start]
        (_, third), (_, most) = points[start + 1]
        rest = list(zip(lines[start + 2 : end], points[start + 2 : end]))
        levels = [xy[0, 1] for _, xy in rest if len(xy) == 2 and xy[0, 0] < place < xy[1, 0] and xy[0, 1] == xy[1, 1]]
        dots = [xy[:, 1] for line, xy in rest if line.get_linestyle() == "None"]
        if levels:
            yield {
                "label": name_at(names, place),
                "min": least,
                "first_quartile": first,
                "median": levels[2 if len(levels) > 2 else 0],
                "third_quartile": third,
                "max": most,
                "outliers": [value for value in (dots[-1] if dots else []) if not least <= value <= most],
            }


def box_chart(axes: Any) -> Chart | None:
    for names, values, columns in (axes.xaxis, axes.yaxis, [0, 1]), (axes.yaxis, axes.xaxis, [1, 0]):
        if elements := list(find_boxes(data_lines(axes), names, columns)):
            return {"type": "box_and_whisker", **titles_of(names, values), "elements": elements}
    return None


def describe_axes(axes: Any) -> Chart:
    readers = [pie_chart, bar_chart, box_chart, line_chart, scatter_chart] if axes.name == "rectilinear" else []
    chart = next(filter(None, (read(axes) for read in readers)), {"type": "unknown", "elements": []})
    return {"title": axes.get_title() or axes.get_title("left") or axes.get_title("right") or None, **chart}


def describe(figure: Any) -> Chart | None:
    title = figure._suptitle.get_text() if figure._suptitle else None
    parts = [describe_axes(axes) for axes in figure.axes if axes.get_visible() and axes.get_label() != "<colorbar>"]
    if len(parts) > 1:
        return {"type": "superchart", "title": title, "elements": parts}
    return {**parts[0], "title": parts[0]["title"] or title} if parts else None
