"""A table as LaTeX that needs only booktabs, and in which all text is literal."""

import textwrap
from collections.abc import Iterable

import pandas as pd

COMMANDS = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum", "<": "less", ">": "greater", "|": "bar"}
LITERALS = str.maketrans(
    {mark: rf"\text{name}{{}}" for mark, name in COMMANDS.items()}
    | {mark: f"\\{mark}" for mark in "&%$#_{}"}
    | {mark: f"{{{mark}}}" for mark in "[]*`"}
    | {"\n": " ", "\r": " ", "–": "--", "−": "$-$", "≥": r"$\geq$", "≤": r"$\leq$"}
)
NAME_COLUMNS = ("Data", "Dataset", "Backbone", "Method", "Taught by", "Checked on")
TITLE_WIDTH = 13


def to_latex(table: pd.DataFrame) -> str:
    """To fit a page, long titles wrap, and a name that every row shares is given once above them."""
    shared = [name for name in NAME_COLUMNS if name in table and table[name].nunique() == 1]
    heading = _literal("; ".join(f"{name}: {table[name].iloc[0]}" for name in shared))
    table = table.drop(columns=shared)
    lines = [rf"\begin{{tabular}}{{@{{}}{'l' * table.shape[1]}@{{}}}}", r"\toprule"]
    lines += [rf"\multicolumn{{{table.shape[1]}}}{{@{{}}l}}{{{heading}}} \\"] if shared else []
    lines += [_row(map(_title, table.columns)), r"\midrule"]
    lines += [_row(map(_literal, cells)) for cells in table.itertuples(index=False)]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def _literal(cell: object) -> str:
    return str(cell).translate(LITERALS)


def _title(text: str) -> str:
    parts = [_literal(part) for part in textwrap.wrap(text, TITLE_WIDTH, break_long_words=False)]
    return parts[0] if len(parts) == 1 else r"\shortstack[l]{" + r"\\".join(parts) + "}"


def _row(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"
