"""The dictionary of tasks. A task says what a model's outputs mean: how they are learnt, judged and told."""

from actionrec.recipe import Recipe
from actionrec.tasks.anticipation import AnticipationTask
from actionrec.tasks.base import Task
from actionrec.tasks.recognition import Recognition
from actionrec.tasks.tagging import Tagging
from actionrec.tasks.timelines import Timelines

# A recipe's task is the first that suits it, so the most general comes last.
TASKS: dict[str, type[Task]] = {
    "anticipation": AnticipationTask,
    "timelines": Timelines,
    "tagging": Tagging,
    "recognition": Recognition,
}


def task_of(recipe: Recipe) -> Task:
    return next(task for task in TASKS.values() if task.suits(recipe))(recipe)
