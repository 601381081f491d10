"""What the commands print when they end."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from conceptray.store import files
from conceptray.store.run import Run

if TYPE_CHECKING:
    from conceptray.model import Explanation


def print_run(run: Run) -> None:
    from conceptray.datasets.audit import has_leaks, warnings_of
    from conceptray.report import tables
    from conceptray.report.headline import headline

    record, audit = run.record() or {}, files.read_json(run.uri("audit.json"))
    summary, comparisons, concepts = (run.read_table(f"{name}.csv") for name in ("summary", "comparisons", "concepts"))
    largest = tables.at_largest_size(summary)
    table = tables.results(largest).iloc[:, :5]
    if has_leaks(audit):
        clean = tables.columns(
            largest, {"BACC % without leaks": "bacc_without_leaks", "AUC without leaks": "auc_without_leaks"}
        )
        table = table.join(clean.iloc[:, 3:])
    print()
    _print_table(table.columns, table.itertuples(index=False))
    said = headline(record, summary, comparisons, tables.concept_means(concepts))
    lines = [sentence for sentence in (said.lead, said.concepts) if sentence]
    lines += [f"Warning: {message}" for message in said.warnings + warnings_of(audit)] + record["notes"]
    if record["synthetic"]:
        lines.append("These results are on synthetic drawings, and say nothing about real lesions.")
    lines.append(
        f"Images left out: {audit['failed_images']:,}" + (" (see failures.csv)" if audit["failed_images"] else "")
    )
    print("", *lines, f"Report: {run.uri('report.html')}", sep="\n")


def print_audit(audit: dict[str, Any]) -> None:
    from conceptray.datasets.audit import leak_count, warnings_of
    from conceptray.report.tables import split_counts

    table = split_counts(audit)
    _print_table(table.columns, table.itertuples(index=False))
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
    from conceptray.report.explanation import bars

    print(f"{explanation.image}: {explanation.verdict}")
    print(f"Score {explanation.score:.4f} against a threshold of {explanation.threshold:.4f}")
    rows = [(name, f"{value:+.3f}") for name, value, _ in bars(explanation.to_dict(), 8)]
    _print_table(("Concept", "Contribution"), [*rows, ("Base", f"{explanation.base:+.3f}")])
    print(*explanation.cautions, f"Picture: {picture}\n", sep="\n")


def _print_table(header: Iterable[str], rows: Iterable[Sequence[object]]) -> None:
    """Padded by hand and never wrapped, so that it reads the same in a job's log."""
    lines = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in (lines[0], ["-" * width for width in widths], *lines[1:]):
        print("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())
