"""Commands that run a model on raw files."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import typer

import actionrec
from actionrec.cli.labelling import WRITTEN
from actionrec.cli.shared import (
    Json,
    ModelName,
    WorkspaceOption,
    app,
    describe_prediction,
    quietly,
    short,
    show,
)

Fps = Annotated[float | None, typer.Option(help="The rate of the inputs. It wins over a header.")]


def _seconds(text: str) -> Any:
    return typer.Option(metavar="SECONDS", help=text)


@app.command()
def predict(
    model: ModelName,
    inputs: Annotated[
        list[str], typer.Argument(metavar="INPUT...", help="Files, folders, CSVs or s3:// URIs.")
    ],
    timeline: Annotated[bool, typer.Option("--timeline", help="Say what happens when.")] = False,
    at: Annotated[
        float | None, _seconds("Anticipate from this time, or recognise the action around it.")
    ] = None,
    window: Annotated[
        float | None, _seconds("A timeline's window. [default: a training clip's length]")
    ] = None,
    stride: Annotated[float | None, _seconds("The time between windows. [default: the model's]")] = None,
    smooth: Annotated[float | None, _seconds("Average scores over this long. [default: window / 4]")] = None,
    threshold: Annotated[
        float | None, typer.Option(help="Leave less confident stretches unlabelled. [default: 0.4]")
    ] = None,
    fps: Fps = None,
    output: Annotated[
        list[str] | None,
        typer.Option(
            "--output",
            "-o",
            help=f"Write a .csv, .json, .jsonl or .parquet; of timelines also a .png, {WRITTEN}. "
            "May be repeated.",
        ),
    ] = None,
    annotation_fps: Annotated[
        float | None, typer.Option(help="The rate at which Label Studio counts frames. [default: as trained]")
    ] = None,
    engine: Annotated[Literal["auto", "ray", "local"], typer.Option(help="Where a batch runs.")] = "auto",
    workspace: WorkspaceOption = None,
    json: Json = False,
) -> None:
    """Label raw files, or make their timelines."""
    options: dict[str, Any] = {
        "timeline": timeline,
        "window": window,
        "stride": stride,
        "smooth": smooth,
        "threshold": threshold,
        "annotation_fps": annotation_fps,
    }
    with quietly(workspace):
        answers = actionrec.predict(
            model, inputs, at=at, fps=fps, output=output or (), engine=engine, workspace=workspace, **options
        )
    from actionrec.outputs.writers import plain

    for answer in map(plain, answers):
        show(answer, _describe(answer), as_json=json)


@app.command()
def explain(
    model: ModelName,
    video: Annotated[str, typer.Argument(metavar="VIDEO")],
    output: Annotated[
        str | None, typer.Option("--output", "-o", help="A .png or .mp4. [default: ./VIDEO-attention.png]")
    ] = None,
    at: Annotated[float | None, _seconds("Explain the clip around this time, not the whole video.")] = None,
    fps: Fps = None,
    workspace: WorkspaceOption = None,
    json: Json = False,
) -> None:
    """Draw a model's attention over the frames that it saw."""
    with quietly(workspace):
        result = actionrec.explain(model, video, output=output, at=at, fps=fps, workspace=workspace)
    show(result, f"{describe_prediction(result)}\nAttention: {short(result['output'])}", as_json=json)


def _describe(answer: Mapping[str, Any]) -> str:
    name = short(answer["path"])
    if "stop_seconds" in answer:
        name += f" ({answer.get('start_seconds', 0):g} to {answer['stop_seconds']:g} s)"
    elif "start_seconds" in answer:
        name += f" (from {answer['start_seconds']:g} s)"
    if "reason" in answer:
        return f"{name}: rejected: {answer['reason']}"
    if "segments" not in answer:
        return describe_prediction({**answer, "path": name})
    rows = [
        f"{each['start_seconds']:10.2f}{each['stop_seconds']:10.2f}{each['score']:8.1%}  {each['label']}"
        for each in answer["segments"]
    ]
    if not rows:
        return f"{name}: no segments. All of it is background or under --threshold."
    return "\n".join([name, f"{'start':>10}{'stop':>10}{'score':>8}  label", *rows])
