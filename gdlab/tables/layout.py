"""Where a table starts in a file's first rows, and what its columns are called."""

from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest
from statistics import median

from gdlab.errors import InputError
from gdlab.tables.cells import NO_VALUE, spell
from gdlab.tables.numerals import looks_numeric

ROWS_SAMPLED = 200
YEARS = range(1800, 2201)

Row = Sequence[str]


def find_header(rows: Sequence[Row], header: int | None) -> tuple[Row | None, int]:
    """The row of names, if there is one, and the number of rows above the data.

    `header` is the user's answer: the line of the names, or 0 for none.
    """
    if not any(map(any, rows)):
        raise InputError("The table is empty.")
    if header is None:
        return _guess_header(rows)
    if header and (header > len(rows) or not any(rows[header - 1])):
        raise InputError(f"Line {header} holds no column names; check --header.")
    return (rows[header - 1] if header else None), header


def _guess_header(rows: Sequence[Row]) -> tuple[Row | None, int]:
    """The header is the row above the data that has words where the data have numbers."""
    filled = [sum(map(bool, row)) for row in rows]
    occupied = [i for i, count in enumerate(filled) if count]
    body = occupied[len(occupied) // 2 :]  # Clear of any titles.
    width = median(filled[i] for i in body)
    columns = list(zip_longest(*(rows[i] for i in body[:20]), fillvalue=""))
    numeric = {j for j, cells in enumerate(columns) if _holds_numbers(cells)}
    if not numeric:
        first = next(i for i in occupied if filled[i] >= width)
        return rows[first], first + 1

    def rank(i: int) -> tuple[int, int, bool, int]:
        """Ties go to a row that fits the data's width, then to one that a gap sets off."""
        row = rows[i]
        cells = [cell for j, cell in enumerate(row) if j in numeric and _has_value(cell)]
        words = {cell for cell in cells if not looks_numeric(cell)}
        names = cells if _are_numbered_names(cells, row, rows[i + 1 : i + 6]) else words
        misfit = abs(len(columns) - sum(map(bool, row)))
        return len(names), -misfit, i > 0 and not filled[i - 1], -i

    def is_data(i: int) -> bool:
        return 2 * filled[i] > width and any(map(looks_numeric, rows[i])) and not rank(i)[0]

    data = next(filter(is_data, occupied), len(rows))
    candidates = [i for i in occupied if i < data and 2 * filled[i] >= width and rank(i)[0]]
    # Export details such as "Rows, 344" pass for data, but are narrower than the names below.
    first_full = next(i for i in occupied if filled[i] >= width)
    if rank(first_full)[0] == len(numeric):
        candidates.append(first_full)
    if candidates:
        best = max(candidates, key=rank)
        return rows[best], best + 1
    return None, next(i for i in occupied if any(map(looks_numeric, rows[i])))


def _has_value(cell: str) -> bool:
    return cell.casefold() not in NO_VALUE


def _holds_numbers(cells: Row) -> bool:
    values = [cell for cell in cells if _has_value(cell)]
    return bool(values) and 2 * sum(map(looks_numeric, values)) >= len(values)


def _are_numbered_names(cells: Row, row: Row, below: Sequence[Row]) -> bool:
    """Years as names, or the 0, 1, 2 that pandas writes, over rows that look otherwise."""
    if not below or not cells or not all(cell.isdecimal() for cell in cells):
        return False
    under = [cell for other in below for cell in other if looks_numeric(cell)]
    if list(cells) == [str(j) for j in range(max(len(cells), 2))]:
        first = row.index("0")
        return all("." in other[first] for other in below if len(other) > first)
    years = [int(cell[:5]) for cell in cells]
    return (
        all(year in YEARS for year in years)
        and sorted(set(years)) in (years, years[::-1])
        and 2 * sum(cell.isdecimal() and int(cell[:5]) in YEARS for cell in under) < len(under)
    )


def name_columns(labels: Sequence[object]) -> list[str]:
    """Distinct names: `c3` for a third column with none; `day.1`, `day.2` for a repeated one."""
    names = [spell(label) or f"c{j}" for j, label in enumerate(labels, start=1)]
    counts = Counter(names)
    copies: Counter[str] = Counter()
    for j, name in enumerate(names):
        while counts[name] > 1 and names[j] in counts:
            copies[name] += 1
            names[j] = f"{name}.{copies[name]}"
    return names
