"""One HTML file that holds everything it shows, and so works offline."""

import re
from collections.abc import Sequence

import jinja2

from gdlab.summary import Summary, printable
from gdlab.views.explorer import Explorer
from gdlab.views.files import Picture


def page(
    title: str,
    verdict: Summary,
    diagnosis: Summary | None,
    pictures: Sequence[Sequence[Picture]],
    explorer: Explorer | None,
    recipe: str,
    version: str,
) -> str:
    """`pictures` come in pairs, for a desktop and a phone; `recipe` reproduces the result."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("gdlab.views"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["printable"] = printable
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return templates.get_template("page.html").render(
        title=title,
        verdict=verdict,
        diagnosis=diagnosis,
        pictures=pictures,
        explorer=explorer,
        plotly=_plotly_script() if explorer else "",
        recipe=recipe.split("\n"),
        version=version,
    )


def _plotly_script() -> str:
    from plotly.offline import get_plotlyjs

    # Plotly 5 asks the network for the styles of its maps, which no page here has.
    return re.sub(r'https://[^"]{0,80}/maplibre-gl\.css', "data:text/css,", get_plotlyjs())
