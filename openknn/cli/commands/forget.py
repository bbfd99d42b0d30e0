"""`openknn forget`."""

import click

from openknn.cli import options
from openknn.cli.terminal import counted, listed, say


@click.command()
@options.model
@click.argument("labels", nargs=-1, metavar="[LABEL]...")
@click.option("--session", metavar="NAME", help="Forget this session: of these classes, or else of all.")
def forget(place: str, labels: tuple[str, ...], session: str | None) -> None:
    """Erase classes or a session, with their observations and all that was measured on them."""
    from openknn.cli import models
    from openknn.cli.labelling import Spelling
    from openknn.cli.listing import session_meant

    if not labels and session is None:
        raise click.UsageError("say what to forget: some labels, a --session, or both")
    with models.changing(place) as model:
        meant = list(map(Spelling(model.classes).label, labels))
        report = model.forget(meant or None, session_meant(model, session))
        size = models.size_of(model)
    what = [listed(meant)] * bool(meant) + [f"the session {session!r}"] * (session is not None)
    refs = [ref for ref in report.refs if ref is not None]
    if report.observations:
        say(f"{counted(len(report.observations), 'observation')} went too{f': {listed(refs)}' * bool(refs)}.")
    if report.mixed:
        say(f"Merged points of {listed(report.mixed)} may hold a share of it; forget them to be sure.")
    say(f"Forgot {' in '.join(what)}, with {counted(report, 'point')}. {place} has {size}.")
