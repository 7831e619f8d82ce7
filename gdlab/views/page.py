"""One HTML file that holds everything it shows, and so works offline."""

from collections.abc import Sequence

import jinja2
lazy from plotly.offline import get_plotlyjs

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
        plotly=get_plotlyjs() if explorer else "",
        recipe=recipe.split("\n"),
        version=version,
    )
