"""Every option, declared once. A verb takes whole groups of them."""

import dataclasses
import shlex
from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated, Any, Self

import typer


def option(panel: str, metavar: str, text: str, *names: str) -> Any:
    return typer.Option(
        *names, help=text, metavar=metavar, rich_help_panel=panel, show_default=False
    )


Text = str | None
Texts = list[str] | None


@dataclass(frozen=True)
class Source:
    """What to minimise, and from where."""

    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE",
            show_default=False,
            help="A table with --target; a formula such as 'x^2 - 4x + 5'; file.py:name; or one of "
            "parabola, revenue, sales, rosenbrock, himmelblau, beale, rastrigin, saddle, quadratic",
        ),
    ]
    start: Annotated[
        Texts,
        option(
            "Options",
            "POINT",
            "Where to start: 1,2 or a=1,b=2. Repeat it, or use ranges, for several starts.",
            "--start",
            "--starts",
        ),
    ] = None
    bounds: Annotated[
        Texts,
        option("Options", "A=LOW:HIGH", "Keep parameters in ranges: a=0:,b=-1:1, or 0:1 for all"),
    ] = None
    maximize: Annotated[bool, option("Options", " ", "Go uphill", "--maximize")] = False


@dataclass(frozen=True)
class TableOptions:
    """How to read and model a table."""

    target: Annotated[Text, option("Table", "COLUMN", "The column to predict")] = None
    features: Annotated[Texts, option("Table", "A,B", "Default: every usable column")] = None
    exclude: Annotated[Texts, option("Table", "A,B", "Columns to leave out")] = None
    categorical: Annotated[
        Texts, option("Table", "A,B", "Columns to read as categories, the target too")
    ] = None
    weights: Annotated[Text, option("Table", "COLUMN", "Each row's weight, or 1/sd^2")] = None
    fixed: Annotated[Texts, option("Table", "A=X,B=Y", "Parameters to hold at a value")] = None
    model: Annotated[
        Text, option("Table", "MODEL", "linear (default), logistic, mlp, or a formula")
    ] = None
    hidden: Annotated[Text, option("Table", "N,N", "An mlp's layers. Default: 32")] = None
    scale: Annotated[bool | None, option("Table", " ", "Scale the columns (default)")] = None
    intercept: Annotated[bool, option("Table", " ", "Fit an intercept (default)")] = True
    l2: Annotated[float | None, option("Table", "X", "The L2 penalty")] = None
    holdout: Annotated[float | None, option("Table", "SHARE", "Rows to hold out, as 0.2")] = None
    missing: Annotated[Texts, option("Table", "A,B", "Further marks for no value")] = None
    decimal: Annotated[Text, option("Table", "MARK", "The decimal mark: . or ,")] = None
    sep: Annotated[Text, option("Table", "MARK", "What separates the cells, such as ;")] = None
    sheet: Annotated[Text, option("Table", "SHEET", "A workbook's sheet, by name or from 0")] = None
    header: Annotated[
        int | None, option("Table", "LINE", "The line of the column names, or 0 for none")
    ] = None


@dataclass(frozen=True)
class Method:
    """The optimizer and its hyperparameters."""

    optimizer: Annotated[
        Texts,
        option(
            "Optimizer",
            "NAME",
            "gd or sgd, momentum, nesterov, adam, adamw, rmsprop, adagrad, lbfgs, newton, "
            "backtracking, lm; one of Optax's, such as lion; or file.py:name. Settings may follow, "
            "as in backtracking:shrink=0.8.",
            "--optimizer",
            "--optimizers",
        ),
    ] = None
    lr: Annotated[
        Text,
        option(
            "Optimizer",
            "X",
            "The learning rate; alone, it means plain descent. To sweep any hyperparameter, give "
            "0.1,0.5 or log:1e-4:1:50 or lin:0:1:50.",
        ),
    ] = None
    beta: Annotated[Text, option("Optimizer", "X", "Momentum")] = None
    nesterov: Annotated[bool, option("Optimizer", " ", "Nesterov's form", "--nesterov")] = False
    b1: Annotated[Text, option("Optimizer", "X", "Adam's memory of the gradient")] = None
    b2: Annotated[Text, option("Optimizer", "X", "Adam's memory of its square")] = None
    decay: Annotated[Text, option("Optimizer", "X", "RMSProp's memory of the square")] = None
    eps: Annotated[Text, option("Optimizer", "X", "What keeps a divisor above zero")] = None
    weight_decay: Annotated[Text, option("Optimizer", "X", "AdamW's pull towards zero")] = None
    damping: Annotated[Text, option("Optimizer", "X", "Added to Newton's curvature")] = None
    clip: Annotated[Text, option("Optimizer", "X", "The greatest length of a gradient")] = None
    warmup: Annotated[
        int | None, option("Optimizer", "N", "Raise the rate evenly over the first N steps")
    ] = None
    schedule: Annotated[
        Text,
        option("Optimizer", "SHAPE", "Let the rate decay: cosine, linear, step, inverse; or tuned"),
    ] = None


@dataclass(frozen=True)
class RunOptions:
    """How long to run, and on which rows."""

    steps: Annotated[Text, option("Run", "N", "The budget. Default: 1000")] = None
    epochs: Annotated[Text, option("Run", "N", "The budget in passes over the rows")] = None
    tol: Annotated[float | None, option("Run", "X", "The accuracy that counts as converged")] = None
    target_loss: Annotated[float | None, option("Run", "X", "Stop at this loss")] = None
    until: Annotated[Text, option("Run", "TEST", "Stop when, say, 'abs(x - 2) < 0.1'")] = None
    early_stop: Annotated[bool, option("Run", " ", "Stop once settled (default)")] = True
    batch_size: Annotated[Text, option("Run", "N", "Rows a step. Default: all")] = None
    batches: Annotated[Text, option("Run", "FILE", "Row indices, a line a step")] = None
    seed: Annotated[int | None, option("Run", "N", "For batches and random starts")] = None
    record_every: Annotated[int | None, option("Run", "N", "Keep every Nth step")] = None
    dtype: Annotated[Text, option("Run", "TYPE", "float64 or float32")] = None


@dataclass(frozen=True)
class Many:
    """What only the verbs with many runs take."""

    seeds: Annotated[Text, option("Run", "N", "How many seeds, or a list of them")] = None
    scheduler: Annotated[Text, option("Run", "ADDRESS", "Run on this Dask cluster")] = None


@dataclass(frozen=True)
class Searching:
    """What only `tune` and `compare` take."""

    seconds: Annotated[float | None, option("Run", "X", "Stop by then, with the best so far")] = (
        None
    )
    rounds: Annotated[int | None, option("Run", "N", "The most sweeps in a tuning")] = None


@dataclass(frozen=True)
class Steps:
    """What only `minimize` takes."""

    walkthrough: Annotated[bool, option("Output", " ", "Show each step", "--walkthrough")] = False


@dataclass(frozen=True)
class New:
    """What only `fit` takes."""

    predict: Annotated[Text, option("Output", "FILE", "Predict the rows of this table")] = None


@dataclass(frozen=True)
class Curvature:
    """What only `explain` takes."""

    at: Annotated[Text, option("Options", "POINT", "Where to look. Default: the start")] = None
    beta: Annotated[Text, option("Options", "X", "The momentum in the table. Default: 0.9")] = None


@dataclass(frozen=True)
class Homework:
    """What `check` takes for a gradient or an optimizer that was written by hand."""

    gradient: Annotated[
        Text, option("Homework", "FILE:NAME", "Check this function as the gradient of SOURCE")
    ] = None
    reference: Annotated[
        Text, option("Homework", "NAME", "What file.py:name should equal. Default: its namesake")
    ] = None


@dataclass(frozen=True)
class Output:
    """Where the result goes."""

    json: Annotated[bool, option("Output", " ", "Print one JSON object", "--json")] = False
    out: Annotated[Text, option("Output", "FILE", "Write the table: .csv, .tsv, .parquet")] = None
    plot: Annotated[Text, option("Output", "FILE", "Draw it: .png, .svg, .pdf, .gif")] = None
    report: Annotated[Text, option("Output", "FILE", "Write a page that works offline")] = None
    kind: Annotated[Text, option("Figure", "KIND", "Which figure --plot draws")] = None
    xlim: Annotated[Text, option("Figure", "LOW,HIGH", "Either end may be left empty")] = None
    ylim: Annotated[Text, option("Figure", "LOW,HIGH", "The same for the y axis")] = None
    logx: Annotated[bool | None, option("Figure", " ", "A logarithmic x axis")] = None
    logy: Annotated[bool | None, option("Figure", " ", "A logarithmic y axis")] = None
    title: Annotated[Text, option("Figure", "TEXT", "In place of gdlab's own")] = None
    size: Annotated[Text, option("Figure", "SIZE", "page, slide, phone, or inches: 8x4.5")] = None


@dataclass(frozen=True)
class Saving:
    """What the verbs that descend take."""

    save: Annotated[Text, option("Output", "FILE", "Keep it, for gd.load or gdlab predict")] = None


@dataclass(frozen=True)
class Prediction:
    """All that `predict` takes."""

    model: Annotated[str, typer.Argument(metavar="MODEL", help="A file from gdlab fit --save")]
    table: Annotated[str, typer.Argument(metavar="TABLE", help="The rows to predict")]
    missing: Annotated[Texts, option("Table", "A,B", "Marks for no value. Default: the fit's")] = (
        None
    )
    decimal: Annotated[Text, option("Table", "MARK", "The decimal mark. Default: the fit's")] = None
    sep: Annotated[Text, option("Table", "MARK", "The separator. Default: the fit's")] = None
    sheet: Annotated[Text, option("Table", "SHEET", "A workbook's sheet, by name or from 0")] = None
    header: Annotated[
        int | None, option("Table", "LINE", "The line of the column names, or 0 for none")
    ] = None
    json: Annotated[bool, option("Output", " ", "Print one JSON object", "--json")] = False
    out: Annotated[Text, option("Output", "FILE", "Write the table: .csv, .tsv, .parquet")] = None


@dataclass(frozen=True)
class Command:
    """A verb, and the options that are not at their defaults."""

    verb: str
    options: dict[str, Any]

    @classmethod
    def of(cls, verb: str, options: dict[str, Any]) -> Self:
        defaults = {f.name: f.default for group in GROUPS for f in dataclasses.fields(group)}
        chosen = {
            k: options[k] for k, v in defaults.items() if options.get(k) not in (None, [], (), v)
        }
        return cls(verb, chosen | {"source": options["source"].strip()})

    def __getitem__[Group](self, group: type[Group]) -> Group:
        return group(**self.given(group))

    def given(self, group: type) -> dict[str, Any]:
        return {name: self.options[name] for name in names_in(group) if name in self.options}

    def changed(self, without: Collection[str] = (), **changes: Any) -> Self:
        kept = {name: value for name, value in self.options.items() if name not in without}
        return self.of(self.verb, kept | changes)

    def __str__(self) -> str:
        """As it would be typed in a shell."""
        words = ["gdlab", self.verb, self.options["source"]]
        for name, value in self.options.items():
            if isinstance(value, bool):
                words.append(flag(name if value else f"no_{name}"))
            elif name != "source":
                for item in value if isinstance(value, list) else [value]:
                    words += [flag(name), str(item)]
        return shlex.join(words)


GROUPS = (
    Source,
    TableOptions,
    Method,
    RunOptions,
    Many,
    Searching,
    Steps,
    New,
    Curvature,
    Homework,
    Output,
    Saving,
)


def names_in(group: type) -> list[str]:
    return [field.name for field in dataclasses.fields(group)]


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
