"""What the commands have in common: options, quiet libraries, and printing results."""

import json
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

app = typer.Typer(
    help="From labelled video to a registered action model.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

_TIMELINE = {
    "frame_accuracy": "frame accuracy",
    "edit": "edit score",
    "f1_10": "F1@10",
    "f1_25": "F1@25",
    "f1_50": "F1@50",
    "mean_average_precision": "mean average precision",
}

Data = Annotated[
    str,
    typer.Argument(metavar="DATA", help="A folder of class folders, a file of labels, or a public data set."),
]
ModelName = Annotated[
    str, typer.Argument(metavar="MODEL", help="An MLflow URI, or a name: its champion or newest version.")
]
OverridesArgument = Annotated[
    list[str] | None, typer.Argument(metavar="[k=v ...]", help="Recipe fields to change: train.epochs=10.")
]
RecipeOption = Annotated[
    str, typer.Option("--recipe", "-r", help="A built-in recipe's name, or a YAML file.")
]
WorkspaceOption = Annotated[
    str | None,
    typer.Option("--workspace", "-w", help="A folder or s3:// URI. [default: ./actionrec-workspace]"),
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


class TakesOverrides(TyperCommand):
    """Tells someone who tries `--epochs 3` how settings are written."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except typer.TyperException as error:
            if error.message.startswith("No such option"):
                error.message += (
                    ". Settings are written as train.epochs=10, and `actionrec recipes R` prints them."
                )
            raise


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib import metadata

        print(metadata.version("actionrec"))
        raise typer.Exit


@app.callback()
def _before_any_command(
    workspace: WorkspaceOption = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    if workspace:
        os.environ["ACTIONREC_WORKSPACE"] = workspace


@contextmanager
def quietly(workspace: str | None, *, create: bool = False) -> Iterator[None]:
    """Send all that libraries and their processes print to the log file. Only our progress gets through."""
    from actionrec.console import console, say
    from actionrec.workspace import Workspace

    with ExitStack() as stack:
        log = stack.enter_context(open(Workspace(workspace, create=create).log_file, "ab"))
        console.file = stack.enter_context(open(os.dup(2), "w", errors="backslashreplace"))
        stack.callback(setattr, console, "file", None)
        for descriptor, stream in ((1, sys.stdout), (2, sys.stderr)):
            original = os.dup(descriptor)
            stack.callback(os.close, original)
            stack.callback(os.dup2, original, descriptor)
            stack.callback(stream.flush)
            os.dup2(log.fileno(), descriptor)
        try:
            yield
        except KeyboardInterrupt:
            say("Interrupted." + (" Run the same command again to go on from here." if create else ""))
            raise


def show(result: Any, text: str, *, as_json: bool) -> None:
    from actionrec.console import printable
    from actionrec.fs.files import as_text

    print(json.dumps(result) if as_json else printable(as_text(text)))


def short(uri: str) -> str:
    """A path below the current folder, as the user would type it."""
    return uri.removeprefix(os.path.join(os.getcwd(), ""))


def describe_scores(metrics: Mapping[str, Any]) -> str:
    from actionrec.console import plural

    ranked = metrics.get("mean_average_precision")
    text = (
        f"top-1 {metrics['top1']:.1%} "
        f"(95% interval {metrics['top1_low']:.1%} to {metrics['top1_high']:.1%}), "
        + (f"top-5 {metrics['top5']:.1%}, " if metrics["classes"] > 5 else "")
        + (f"mean average precision {ranked:.1%}, " if ranked is not None else "")
        + f"on {plural(metrics['count'], 'clip')}; chance is {metrics['chance']:.1%}"
        + (" (non-causal)" if metrics.get("non_causal") else "")
    )
    if timeline := metrics.get("timeline"):
        figures = (f"{title} {timeline[key]:.1%}" for key, title in _TIMELINE.items() if key in timeline)
        text += f"\n  Timelines: {', '.join(figures)}"
    return text


def describe_training(result: Mapping[str, Any]) -> str:
    lines = [f"Registered {result['model']}"]
    for split, title in (("test", "Test"), ("val", "Validation"), ("cross_validation", "Cross-validation")):
        if result.get(split):
            lines.append(f"{title}: {describe_scores(result[split])}")
    return "\n".join([*lines, f"Report: {short(result['report'])}"] if result["report"] else lines)


def describe_prediction(answer: Mapping[str, Any]) -> str:
    best = ", ".join(f"{label} {score:.1%}" for label, score in list(answer["scores"].items())[:3])
    doubt = "unfamiliar, unlike any training footage; at a guess " if answer.get("unfamiliar") else ""
    return f"{short(answer['path'])}: {doubt}{best}"
