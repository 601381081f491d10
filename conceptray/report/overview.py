"""A run at a glance: its headline table and sentences, for a terminal or a notebook."""

from html import escape

import pandas as pd

from conceptray.data.audit import has_leaks, warnings_of
from conceptray.io import files
from conceptray.io.run_folder import RunFolder
from conceptray.report import tables
from conceptray.report.headline import headline
from conceptray.report.printing import padded


def as_text(run: RunFolder) -> str:
    table, lines = _overview(run)
    return "\n".join([padded(table.columns, table.itertuples(index=False)), "", *lines])


def as_html(run: RunFolder) -> str:
    table, lines = _overview(run)
    # The class keeps a notebook from reading a user's dollar signs as mathematics.
    paragraphs = "".join(f"<p>{escape(line)}</p>" for line in lines)
    return f'<div class="tex2jax_ignore mathjax_ignore">{table.to_html(index=False, border=0)}{paragraphs}</div>'


def _overview(run: RunFolder) -> tuple[pd.DataFrame, list[str]]:
    record, audit = run.record() or {}, files.read_json(run.uri("audit.json"))
    names = ("summary", "comparisons", "concepts", "by_diagnosis")
    summary, comparisons, concepts, by_diagnosis = (run.read_table_or_empty(f"{name}.csv") for name in names)
    largest = tables.at_largest_size(summary)
    table = tables.results(largest).iloc[:, :5]
    if has_leaks(audit):
        titles = {"BACC % without leaks": "bacc_without_leaks", "AUC without leaks": "auc_without_leaks"}
        table = table.join(tables.columns(largest, titles)[list(titles)])

    said = headline(record, summary, comparisons, tables.concept_means(concepts), by_diagnosis)
    lines = [sentence for sentence in (said.lead, said.details, said.concepts) if sentence]
    lines += [f"Warning: {message}" for message in said.warnings + warnings_of(audit)]
    lines += record["notes"]
    if record["synthetic"]:
        lines.append("These results are on synthetic drawings, and say nothing about real lesions.")
    failed = audit["failed_images"]
    lines.append(f"Images left out: {failed:,}" + (" (see failures.csv)" if failed else ""))
    return table, [*lines, f"Report: {run.uri('report.html')}"]
