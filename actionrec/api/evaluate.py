"""`evaluate`: score a trained model on labelled clips."""

from typing import cast

from actionrec.console import plural, say
from actionrec.evaluation.report import Details
from actionrec.fs import files
from actionrec.inference.bundle import read_card, read_lineage
from actionrec.ingestion.fill import read_data
from actionrec.recipe.loading import Overrides
from actionrec.results import EvaluateResult
from actionrec.runs.evaluating import ingest_for, score, scoring_recipe, test_part
from actionrec.runs.prepare import note_seen_groups
from actionrec.runs.rejects import list_rejects
from actionrec.runs.results import log_results
from actionrec.tracking.runs import Run
from actionrec.workspace import Location, Workspace


def evaluate(
    model: Location, data: Location, overrides: Overrides = (), *, workspace: Location | None = None
) -> EvaluateResult:
    """Score a trained model on DATA's test split, or on all of DATA if it names no splits.

    The figures and a report are also kept as an MLflow run.

    Args:
        model: A model's name, which means its champion or else its newest version; or an MLflow URI or
            folder.
        data: A label file such as a CSV, a folder of class folders or a public data set, on disk or on S3.
        overrides: Settings that leave the model as it is, such as `["data.root=videos"]` or `{"train.device":
            "cpu"}`.
        workspace: The folder or S3 URI of the store, runs and models. By default it is
            `$ACTIONREC_WORKSPACE`, or else `actionrec-workspace`.
    """
    with Workspace(workspace) as space:
        uri, bundle = space.find_model(model)
        recipe = scoring_recipe(read_card(bundle), data, overrides)
        ingested = ingest_for(space, bundle, recipe, test_part(read_data(data, recipe)))
        clips = ingested.dataset.clips
        seen, groups = read_lineage(bundle).seen_among(
            clips, {path: known.content for path, known in ingested.known.items()}
        )
        facts = {"Data": files.absolute(data), "Model": uri}
        if seen:
            facts["Seen in training"] = f"{len(seen):,} of {plural(len(clips), 'clip')}"
            say(f"The model has seen {facts['Seen in training']} in training, so these figures flatter it.")
        else:
            note_seen_groups(uri, groups)
        with Run.start(space.tracking, recipe.name, name="evaluate") as tracked:
            tracked.set_tags({"model": uri, "data": facts["Data"], "seen_clips": len(seen)})
            scored, details = (
                {"test": score(space, bundle, ingested)},
                Details(rejected=list_rejects(ingested)),
            )
            logged = log_results(space, tracked, scored, recipe, facts=facts, history=[], details=details)
    about = {"seen_in_training": len(seen), "run_id": tracked.id, "report": logged["report"]}
    return cast(EvaluateResult, logged["test"] | about)
