"""What a run found, in the sentences that open the page and close the terminal."""

from typing import Any, NamedTuple

import pandas as pd

from conceptray.methods.grounded.method import Grounded
from conceptray.methods.probe import Probe
from conceptray.report.tables import at_largest_size, gain, series_name, with_interval

Row = dict[Any, Any]
OLDER_RUN = (
    "An earlier version evaluated this run. Its intervals and p-values claim too much where cases are few, and its "
    "concepts may have been validated by chance. Run the benchmark again before you publish."
)


class Headline(NamedTuple):
    lead: str
    details: str
    concepts: str  # Empty where the run has no concept model.
    external: list[str]
    warnings: list[str]


def headline(
    record: dict[str, Any],
    summary: pd.DataFrame,
    comparisons: pd.DataFrame,
    concept_means: pd.DataFrame,
    by_diagnosis: pd.DataFrame,
) -> Headline:
    older, lead, largest = "statistics" not in record, record["lead"], at_largest_size(summary)
    # An older run's lead is its grounded model wherever it has one, and need not be the best on validation.
    concept_model = record.get("concept_model", lead if lead["method"] == Grounded.name else None)
    test, *external = _matching(largest, lead)
    title = "Lead model" if older else "Best on validation"
    opening = f"{title}: {_name(lead)}, with {test['split']} {_result(test)}.{_chance(test)}"
    details = _at_its_threshold(test) + _hardest_diagnosis(by_diagnosis, lead | {"dataset": test["dataset"]})

    concepts = ""
    if concept_model:
        concepts = "It is a concept model"
        if concept_model != lead:
            concepts = f"The concept model, {_name(concept_model)}, has {_result(_matching(largest, concept_model)[0])}"
        probe = {"backbone": lead["backbone"], "method": Probe.name, "strategy": Probe.name}
        concepts += _gap(
            comparisons, concept_model | {"dataset": test["dataset"]}, probe if concept_model == lead else lead
        )
        concepts += _validated(concept_means, concept_model)

    elsewhere = [
        f"On the external set {row['dataset']}, with model and threshold frozen, the lead has {_result(row)}."
        + _chance(row)
        for row in external
    ]
    warnings = [OLDER_RUN] if older else list(filter(None, [record.get("threshold_warning")]))
    for row in (test, *external):
        if pd.notna(reason := row.get("withheld")):
            where = "The test set" if row is test else f"The external set {row['dataset']}"
            warnings.append(f"{where} has too few cases to conclude anything about AUC or balanced accuracy: {reason}.")
    return Headline(opening, details.strip(), concepts, elsewhere, warnings)


def _matching(table: pd.DataFrame, wanted: dict[str, str]) -> list[Row]:
    return [row for row in table.to_dict("records") if all(row[name] == value for name, value in wanted.items())]


def _name(model: dict[str, str]) -> str:
    return f"{series_name(model['method'], model['strategy'])} on {model['backbone']}"


def _result(row: Row) -> str:
    balanced_accuracy = with_interval(row, "bacc").replace(" (", "% (")
    return f"AUC {with_interval(row, 'auc')} and balanced accuracy {balanced_accuracy}"


def _at_its_threshold(row: Row) -> str:
    sensitivity, specificity = (
        with_interval(row, name).replace(" (", "% (") for name in ("sensitivity", "specificity")
    )
    return f"At its threshold, sensitivity is {sensitivity} and specificity {specificity}."


def _hardest_diagnosis(by_diagnosis: pd.DataFrame, model: dict[str, str]) -> str:
    """A good AUC against all the rest can hide a poor one against the diagnosis that matters."""
    rivals = [row for row in _matching(by_diagnosis, model) if pd.notna(row["auc"])]
    judged = [row for row in rivals if pd.notna(row["auc_low"])]
    if len(rivals) < 2 or not judged:
        return ""
    hardest = min(judged, key=lambda row: row["auc"])
    return f" It does worst against {hardest['diagnosis']}, with an AUC of {with_interval(hardest, 'auc')}."


def _chance(row: Row) -> str:
    return " That is no better than chance, as far as these cases can show." if row["auc_low"] <= 0.5 else ""


def _gap(comparisons: pd.DataFrame, own: dict[str, str], rival: dict[str, str]) -> str:
    wanted = own | {f"other_{name}": value for name, value in rival.items()} | {"metric": "auc"}
    pairs = _matching(comparisons, wanted)
    return f"; its paired AUC gain over {_name(rival)} is {gain(pairs[0])}." if pairs else "."


def _validated(concept_means: pd.DataFrame, model: dict[str, str]) -> str:
    own = concept_means[(concept_means.backbone == model["backbone"]) & (concept_means.method == model["method"])]
    validated = own.groupby("concept").validated_overall.first()
    judged = own.standing.isin(("passed", "failed", "not passed")).groupby(own.concept).any()
    unjudged = "" if judged.all() else f" ({(~judged).sum()} had too few held-out labels to judge)"
    if not validated.any():
        return f" None of its {len(validated)} concepts is validated{unjudged}, so its explanations are unproven."
    return f" {validated.sum()} of its {len(validated)} concepts are validated{unjudged}."
