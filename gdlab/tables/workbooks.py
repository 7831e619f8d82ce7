"""Spreadsheets: the sheets that may hold the table, and their cells."""

import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from gdlab.errors import InputError, unknown_name
from gdlab.tables.cells import fold, spell
from gdlab.tables.layout import ROWS_SAMPLED, find_header
from gdlab.tables.table import Table, from_grid

MOST_EMPTY_CELLS = 5_000_000
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)(\d+)"[^>]*(?<!/)>(?!</)')


def read_workbook(
    path: Path, sheet: int | str | None, header: int | None, target: str | None
) -> Table:
    """The chosen sheet, or the first visible one that has the target, or else a table."""
    try:
        with CalamineWorkbook.from_path(path) as book:
            passed = []
            for name in _candidates(book, sheet):
                table = _read_sheet(path, book, name, header)
                if table.has(target) if target is not None else _is_table(table):
                    return table
                passed.append(table)
    except (CalamineError, zipfile.BadZipFile, ElementTree.ParseError, KeyError) as error:
        raise InputError(f"Cannot read {path} as a workbook: {error}") from error
    if not passed:
        raise InputError(f"{path.name} has no visible sheet; --sheet chooses a hidden one.")
    return max(passed, key=lambda table: table.frame.size)


def _is_table(table: Table) -> bool:
    return any(dtype.kind in "if" for dtype in table.frame.dtypes)


def _candidates(book: CalamineWorkbook, sheet: int | str | None) -> list[str]:
    if sheet is None:
        shown = (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
        return [about.name for about in book.sheets_metadata if (about.typ, about.visible) == shown]
    by_key = {str(position): name for position, name in enumerate(book.sheet_names)}
    if isinstance(sheet, str):
        by_key |= {fold(name): name for name in book.sheet_names}
    if fold(sheet) not in by_key:
        raise unknown_name("sheet", str(sheet), book.sheet_names)
    return [by_key[fold(sheet)]]


def _read_sheet(path: Path, book: CalamineWorkbook, name: str, header: int | None) -> Table:
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        _check_extent(path, name)
    has_merges = path.suffix.lower() != ".ods"
    sheet = book.get_sheet_by_name(name, load_merged_cells=has_merges)
    cells = pd.DataFrame(sheet.to_python(skip_empty_area=False), dtype=object).to_numpy(copy=True)
    others = ", ".join(other for other in book.sheet_names if other != name)
    hint = f". This is sheet '{name}'; --sheet chooses another: {others}." if others else ""
    if not cells.size:
        return Table(pd.DataFrame(), hint=hint)
    merged = sheet.merged_cell_ranges if has_merges else []
    for (top, left), (bottom, _) in merged:
        cells[top : bottom + 1, left : left + 1] = cells[top : top + 1, left : left + 1]
    labels, start = find_header([list(map(spell, row)) for row in cells[:ROWS_SAMPLED]], header)
    # Across only in the data: a title spread over every column would pass for their names.
    merged = [(first, last) for first, last in merged if first[0] >= start]
    for (top, left), (bottom, right) in merged:
        cells[top : bottom + 1, left : right + 1] = cells[top : bottom + 1, left : left + 1]
    cells[cells == ""] = None
    table = from_grid(labels, pd.DataFrame(cells[start:]).infer_objects(), stores_floats=True)
    table.hint = hint or table.hint
    table.notes += [f"Read sheet '{name}'; the workbook also has {others}."] if others else []
    table.notes += ["Each merged cell gave its value to all that it covers."] if merged else []
    return table


def _check_extent(path: Path, name: str) -> None:
    """Calamine fills the rectangle up to the farthest cell, so look for that cell first."""
    filled = height = width = 0
    for cells in _filled_cells(path, name):
        filled += len(cells)
        height = max(height, int(cells[-1][1]))
        for letters in {column for column, _ in cells}:
            width = max(width, sum((c - 64) * 26**i for i, c in enumerate(reversed(letters))))
    if height * width > max(MOST_EMPTY_CELLS + filled, 10 * filled):
        raise InputError(
            f"Sheet '{name}' reaches row {height:,} and column {width:,}, but only {filled:,} "
            "cells have a value. Delete the stray cells far from the table (Ctrl+End finds them)."
        )


def _filled_cells(path: Path, name: str) -> Iterator[list[tuple[bytes, bytes]]]:
    with zipfile.ZipFile(path) as package:
        sheets = ElementTree.fromstring(package.read("xl/workbook.xml")).iterfind(".//{*}sheet")
        links = ElementTree.fromstring(package.read("xl/_rels/workbook.xml.rels"))
        about = {sheet.get("name"): sheet.attrib for sheet in sheets}[name]
        link = next(value for key, value in about.items() if key.endswith("}id"))
        part = {each.get("Id"): each.get("Target", "") for each in links}[link]
        with package.open(part[1:] if part.startswith("/") else f"xl/{part}") as xml:
            tail = b""
            while block := xml.read(1 << 20):
                if cells := _FILLED_CELL.findall(tail + block):
                    yield cells
                tail = block[-200:]  # A tag may be cut in two.
