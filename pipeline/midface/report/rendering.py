"""Render the HTML templates. They escape all text, and load no external resource."""

from datetime import timedelta

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from midface.errors import InputError
from midface.io.locations import Location
from midface.probes.intervals import Estimate
from midface.probes.metrics import average_defined
from midface.report.breakdowns import break_down_by_class, break_down_by_value
from midface.report.scales import create_error_scale, create_scale

_CLOCK_FORMAT_MIN_SECONDS = 90


def render_template(name: str, **context: object) -> str:
    """Return the template `name`, rendered with the variables in `context`."""
    environment = Environment(
        loader=PackageLoader("midface.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    functions = (create_scale, create_error_scale, break_down_by_class, break_down_by_value)
    environment.globals |= {function.__name__: function for function in functions}
    # By Jinja's convention, a filter is named after its result.
    environment.filters |= {
        "percent": lambda fraction, digits=2: _format_number(fraction, f".{digits}f", factor=100),
        "points": lambda fraction: _format_number(fraction, "+.2f", factor=100),
        "decimal": lambda value: _format_number(value, ".3f"),
        "count": lambda value: _format_number(value, ",.0f"),
        "quantities": _format_quantities,
        "duration": _format_duration,
        "shortened": _shorten_text,
        "breakable": lambda name: Markup("_<wbr>").join(name.split("_")),
        "mean": average_defined,
    }
    return environment.get_template(name).render(context)


def check_html_name(output_file: Location) -> None:
    """Raise InputError unless the name of `output_file` is that of an HTML file."""
    if not output_file.url.lower().endswith((".html", ".htm")):
        raise InputError(f"--out {output_file} must end in .html.")


def _format_number(value: float | None, format_spec: str, factor: int = 1) -> str:
    if value is None:
        return "\N{EN DASH}"
    return _typeset_number(format(value * factor, format_spec))


def _format_quantities(estimate: Estimate, decimals: int | None = None) -> list[str]:
    return list(map(_typeset_number, estimate.format_values(decimals)))


def _typeset_number(text: str) -> str:
    return text.replace("-", "\N{MINUS SIGN}").replace("inf", "\N{INFINITY}")


def _format_duration(seconds: float) -> str:
    if seconds < _CLOCK_FORMAT_MIN_SECONDS:
        return f"{seconds:.1f} s"
    return str(timedelta(seconds=round(seconds)))


def _shorten_text(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else f"{text[: max_length - 1]}…"
