"""A methods paragraph and the TRIPOD+AI checklist, written from a run's own settings and counts."""

from typing import Any

import pandas as pd

from conceptray.methods.catalogue import METHODS

AUTHORS = "Yours to supply"
Record = dict[str, Any]


def methods_paragraph(record: Record, audit: Record, methods: list[str]) -> str:
    parts = (
        _cases(record, audit),
        _design(record, audit),
        _models(record, methods),
        _unit(record["settings"]),
        _threshold(record["settings"]),
        _statistics(record),
        f"The analysis used conceptray {record['versions']['conceptray']}.",
    )
    return " ".join(filter(None, parts))


def checklist(record: Record, audit: Record, methods: list[str]) -> pd.DataFrame:
    """The 27 items of Collins et al., BMJ 2024;385:e078378. The run answers what it can know."""
    settings, later = record["settings"], "trained_on" in record
    covariates = settings.get("covariates")
    blanks = " A blank covariate took its training mean." if covariates else ""
    compared = "The table of characteristics sets the splits side by side."
    updating = "Thresholds and probabilities were refitted; the results are those after it."
    items = [
        ("Title", "", "Name the prediction task, the population and the outcome."),
        ("Abstract", "", "It has a checklist of its own."),
        ("Background", "", "The clinical context, the intended users, and known health inequalities."),
        ("Objectives", f"This run {'evaluates' if later else 'develops and evaluates'} models.", "The study's aims."),
        ("Data", f"The dataset {record['dataset']}.", "Its source, why it is representative, and its dates."),
        ("Participants", "", "The setting, the centres, eligibility, and any treatment."),
        ("Data preparation", _preparation(record, audit), ""),
        ("Outcome", f"{_positive(record)}, against all other labels.", "The reference standard, and any blinding."),
        (
            "Predictors",
            "The image" + (f", and {_listed(covariates)}." if covariates else " alone."),
            "How images were taken.",
        ),
        ("Sample size", _cases(record, audit), "Why that is enough."),
        ("Missing data", f"{audit['failed_images']:,} unusable images were left out.{blanks}", ""),
        ("Analytical methods", f"{_design(record, audit)} {_models(record, methods)} {_statistics(record)}", ""),
        (
            "Class imbalance",
            "The grounded model and the probe weigh both classes equally, and are then recalibrated.",
            "",
        ),
        ("Fairness", "Results are given by subgroup, where the table has such columns. Nothing adjusts for them.", ""),
        ("Model output", f"A score, a probability and a decision. {_threshold(settings)}", ""),
        ("Training versus evaluation", compared, "Differences in setting, eligibility and reference standard."),
        ("Ethical approval", "", "The committee, and consent or its waiver."),
        (
            "Open science",
            "config.yaml holds the settings.",
            "Funding, conflicts, protocol, registration, data and code.",
        ),
        ("Patient and public involvement", "", "What there was, or that there was none."),
        ("Participants (results)", "The flow of cases, and the table of characteristics.", ""),
        ("Model development", "The table of splits gives the cases and the positives of each analysis.", ""),
        ("Model specification", "The folder models/ holds each built-in method's model.", "Whether you share it."),
        ("Model performance", "The results, counts, calibration, decision curve and subgroups.", ""),
        ("Model updating", updating if settings.get("recalibrate") else "There was none.", ""),
        ("Interpretation", "", "What the results mean beside earlier studies."),
        ("Limitations", "See the warnings and the audit.", "Their effect on bias and on generalisation."),
        ("Usability", "An image unlike those of training gets no decision.", "The users' expertise, and next steps."),
    ]
    rows = [(str(number), *item) for number, item in enumerate(items, 1)]
    return pd.DataFrame(rows, columns=["Item", "Topic", "Answered by the run", AUTHORS]).replace("", "–")


def _positive(record: Record) -> str:
    return " or ".join(record["positive"])


def _cases(record: Record, audit: Record) -> str:
    return (
        f"We analysed {audit['images']:,} images of {record['dataset']} in {audit['groups']:,} independent groups; "
        f"{audit['positives']:,} images were labelled {_positive(record)}."
    )


def _preparation(record: Record, audit: Record) -> str:
    outlined = " Each lesion was outlined, centred and turned to a standard pose." if record.get("outlines") else ""
    return f"The audit found {audit['duplicate_pairs']:,} pairs of duplicate pictures, and grouped them.{outlined}"


def _design(record: Record, audit: Record) -> str:
    settings, images = record["settings"], {name: part["images"] for name, part in audit["splits"].items()}
    by_id = (
        "their lesion or patient ids and by duplicate pictures"
        if audit["has_lesion_or_patient_ids"]
        else "duplicate pictures"
    )
    leaks = audit["leaked_images"] + audit["suspected_leaks"]
    overlap = f"; {leaks:,} images overlapped with cases used before them." if leaks else "."
    if "trained_on" in record:
        used = f"Models trained on {record['trained_on']} were applied without retraining"
        if settings["recalibrate"]:
            used += f". Their thresholds and probabilities were refitted on {images['validation']:,} images"
            used += f" and tested on the other {images['test']:,}"
        return used + overlap
    if settings.get("folds"):
        design = f"We used stratified {settings['folds']}-fold cross-validation and pooled the folds' predictions; "
        design += "the final model was fitted on all cases. "
    elif audit["folds"]:
        design = f"Results are means over {len(audit['folds'])} folds. "
    else:
        design = "They were split into {train:,} for training, {validation:,} for validation and {test:,} for testing. "
        design = design.format(**images)
    external = f" The models were also tested on {_listed(list(audit['external']))}." if audit["external"] else ""
    return f"{design}Images were grouped by {by_id}{overlap}{external}"


def _models(record: Record, methods: list[str]) -> str:
    settings = record["settings"]
    described = [f"{name} ({METHODS[name].description})" if name in METHODS else name for name in methods]
    sentences = [f"Features came from frozen {_listed([own['name'] for own in record['backbones']])}."]
    sentences.append(f"We evaluated {_listed(described)}.")
    if settings.get("covariates"):
        sentences.append(f"The covariates were {_listed(settings['covariates'])}; a blank took the training mean.")
    if settings["concepts_from"]:
        sentences.append("Further data supplied concept labels, but no diagnoses.")
    return " ".join(sentences)


def _unit(settings: Record) -> str:
    return {
        "lesion": "The unit of analysis was the lesion, scored by the mean over its images.",
        "patient": "The unit of analysis was the patient, scored by the most suspicious lesion.",
    }.get(settings.get("unit") or "", "The unit of analysis was the image.")


def _threshold(settings: Record) -> str:
    if wanted := settings.get("sensitivity"):
        aim = f"for a sensitivity of at least {100 * wanted:g}% with 95% confidence, as far as their number allowed"
    else:
        aim = "to balance sensitivity and specificity"
    return f"Thresholds were fixed before testing, on held-out scores, {aim}."


def _statistics(record: Record) -> str:
    if "statistics" not in record:
        return "Intervals came from 1,000 bootstrap resamples of whole groups."
    return (
        "The 95% intervals count groups: Korn–Graubard for rates and, on DeLong's placements, for the AUC. "
        "Models were compared by paired tests with Holm's correction."
    )


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
