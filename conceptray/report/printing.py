"""What the commands print when they end."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from conceptray.report.explanation import Explanation


def print_audit(audit: dict[str, Any]) -> None:
    from conceptray.data.audit import leak_count, warnings_of
    from conceptray.report.tables import split_counts

    table = split_counts(audit)
    print(padded(table.columns, table.itertuples(index=False)))
    print("\nClasses:", ", ".join(f"{name} {count:,}" for name, count in audit["classes"].items()))
    print(leak_count(audit))
    print(
        f"Duplicate pairs: {audit['duplicate_pairs']:,}",
        *(" = ".join(pair) for pair in audit["duplicates"][:10]),
        sep="\n  ",
    )
    for name, value in audit["shortcuts"].items():
        print(f"AUC from {name} alone: {value:.2f}")
    failures = (f"{row['id']}: {row['reason']}" for row in audit["failures"][:10])
    print(f"Unusable images: {audit['failed_images']:,}", *failures, sep="\n  ")
    for line in audit["notes"] + [f"Warning: {message}" for message in warnings_of(audit)]:
        print(line)


def print_explanation(explanation: "Explanation", picture: str) -> None:
    from conceptray.report.picture import bars

    print(f"{explanation.image}: {explanation.verdict}")
    print(f"Score {explanation.score:.4f} against a threshold of {explanation.threshold:.4f}")
    rows = [(name, f"{value:+.3f}") for name, value, _ in bars(explanation.to_dict(), 8)]
    print(padded(("Concept", "Contribution"), [*rows, ("Base", f"{explanation.base:+.3f}")]))
    print(explanation.summary, *explanation.cautions, f"Picture: {picture}\n", sep="\n")


def padded(header: Iterable[str], rows: Iterable[Sequence[object]]) -> str:
    """A table that is never wrapped, so that it reads the same in a job's log."""
    cells = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    lines = ("  ".join(map(str.ljust, row, widths, strict=True)) for row in cells)
    return "\n".join(line.rstrip() for line in lines)
