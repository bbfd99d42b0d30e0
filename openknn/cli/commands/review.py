"""`openknn review`."""

import click

from openknn.cli import options
from openknn.cli.terminal import counted, say


@click.command()
@options.model
@click.option(
    "-n",
    "--limit",
    type=click.IntRange(1),
    default=20,
    show_default=True,
    help="The most questions of each kind.",
)
def review(place: str, limit: int) -> None:
    """Answer MODEL's questions, and so teach it.

    It shows the groups of novel rows, the examples whose labels are likely wrong, and the observations most
    worth a label. The answers are applied after each kind of question, and on /quit or Ctrl-C.
    """
    from openknn.cli import models, reviewing

    count = asked = 0
    for questions_of in reviewing.KINDS:
        with models.consulting(place) as model:  # no lock is held while a person thinks
            questions, classes = questions_of(model, limit), model.classes
        if questions and not asked:
            say(reviewing.HELP)
        answers, has_quit = reviewing.ask(questions, classes)
        asked += len(questions)
        if answers:
            with models.changing(place) as model:
                count += reviewing.apply(model, answers)
        if has_quit:
            break
    say(f"Applied {counted(count, 'answer')}." if asked else "There is nothing to review.")
