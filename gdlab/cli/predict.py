"""`gdlab predict`: a saved fit's predictions for new rows."""

import json

import gdlab as gd
from gdlab.cli import terminal, values
from gdlab.cli.options import Prediction
from gdlab.cli.serialize import plain
from gdlab.errors import InputError
from gdlab.summary import MOST_ROWS_SHOWN, Summary, count
from gdlab.tables import TABLE_SUFFIXES, check_output, write_table

NO_USABLE_MODEL = 1


def perform(options: Prediction) -> int:
    """Run the command, and give its exit status."""
    inputs = options.model, options.table
    if options.out is not None:
        check_output(options.out, inputs=inputs, suffixes=TABLE_SUFFIXES)
    reading = {name: getattr(options, name) for name in ("decimal", "sep", "sheet", "header")}
    reading["missing"] = values.names(options.missing) if options.missing else None
    with terminal.working():
        model = gd.load(options.model)
        if not isinstance(model, gd.Fit):
            raise InputError(
                f"{options.model} holds a {model.document['kind']}, and only a fit can predict. "
                "Save one with gdlab fit TABLE --target COLUMN --save FILE."
            )
        if not model.usable:
            terminal.note(f"Error: the fit in {options.model} is {model.status}, so of no use.")
            return NO_USABLE_MODEL
        given = {name: value for name, value in reading.items() if value is not None}
        rows = model.prediction_table(options.table, **given)
    if options.json:
        terminal.say(json.dumps(plain({"target": model.target, "predictions": rows})))
    else:
        predicted = int((rows["problem"] == "").sum())
        some = f"{predicted:,} of " if predicted < len(rows) else ""
        headline = f"Predicted {model.target} for {some}{count(len(rows), 'row')}."
        headline += " The column 'problem' says why not for the rest." if some else ""
        is_cut = options.out is None and len(rows) > MOST_ROWS_SHOWN
        notes = ["For every row, add --out FILE or --json."] * is_cut
        terminal.say(Summary(headline, {}, {} if options.out else {"": rows}, notes).text())
    if options.out is not None:
        write_table(rows, options.out, inputs=inputs)
        terminal.note(f"Wrote {options.out}")
    return 0
