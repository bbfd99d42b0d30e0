"""The trade-off between naming known rows and letting unseen ones in."""

from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from openknn.cli.evaluation.scores import FALSE_ACCEPTS, Evaluation
from openknn.cli.evaluation.trials import OURS
from openknn.cli.pictures.canvas import canvas, rendered
from openknn.cli.terminal import percent


def as_svg(evaluation: Evaluation) -> str:
    """The picture as an element for a web page. Empty unless there were rows of both kinds."""
    if not evaluation.scores[0].curve:
        return ""
    with canvas(7, 4.2) as axes:
        draw(axes, evaluation)
        return "<svg" + rendered(axes, "svg").decode().partition("<svg")[2]


def draw(axes: Axes, evaluation: Evaluation) -> None:
    risk = evaluation.false_accept or 0
    for score, dashes in zip(evaluation.scores, ["-", "--", "-.", ":"], strict=True):
        (line,) = axes.plot(
            FALSE_ACCEPTS, score.curve, dashes, linewidth=2.4 if score.rule == OURS else 1.4, label=score.rule
        )
        axes.plot(risk, score.named_right or 0, "o", color=line.get_color(), clip_on=False)
    axes.axvline(risk, color="black", linewidth=0.7, label=f"equal risk: {percent(risk)} let in")
    # Users live on the left.
    axes.set_xscale("function", functions=(lambda share: abs(share) ** 0.5, lambda root: root**2))
    axes.set(xlim=(0, 1), ylim=(0, 1.01), xticks=[0, 0.01, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 1])
    axes.set(
        xlabel="rows of unseen classes that are let in", ylabel="rows of known classes that are named right"
    )
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.grid(color="#eeeeee")
    axes.legend(loc="lower right")
