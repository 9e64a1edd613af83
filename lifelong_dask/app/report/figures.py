"""The figures of a run and of the reproduction."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator

from lifelong_dask.app.report import paper
from lifelong_dask.app.report.run_sections import method_label, needs_log_scale, score_title
from lifelong_dask.evaluate.experiment.findings import Findings
from lifelong_dask.evaluate.experiment.plan import BASELINE

# Okabe and Ito's colours, which stay apart under colour blindness, and a few more.
_COLOURS = ("#E69F00", "#009E73", "#0072B2", "#D55E00", "#CC79A7", "#56B4E9", "#8C6D31", "#7B3294", "#A6A600")
_MARKERS = "osD^v<>PX"


def png(figure: Figure) -> bytes:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=130)
    return image.getvalue()


def _style(label: str, labels: Sequence[str]) -> dict[str, Any]:
    if label == BASELINE:
        return {"color": "#444444", "linestyle": "--", "label": method_label(label)}
    index = [other for other in labels if other != BASELINE].index(label) % len(_COLOURS)
    return {"color": _COLOURS[index], "marker": _MARKERS[index], "markersize": 4, "label": label}


def _panel(axes: Axes, findings: Findings, labels: Sequence[str], title: str, palette: Sequence[str]) -> None:
    counts = findings.plan.observed
    for label in labels:
        means, errors = findings.curve(label)
        axes.errorbar(
            counts, means, np.nan_to_num(errors), capsize=2, linewidth=1.4, elinewidth=0.8, **_style(label, palette)
        )
    if needs_log_scale(counts):
        axes.set_xscale("log")
        axes.set_xticks(counts, [f"{count:,}" for count in counts])
        axes.xaxis.set_minor_locator(NullLocator())
    else:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    # A data set's name is the user's text, so a dollar sign in it is no formula.
    axes.set_title(title, parse_math=False, fontsize=11)
    axes.set(xlabel="observed tasks", ylabel=score_title(findings))
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(fontsize=8, frameon=False)


def scores(findings: Findings) -> Figure:
    figure = Figure(figsize=(7.5, 4.6), layout="constrained")
    title = f"{findings.dataset[:60]}: mean and standard error over {len(findings.scores)} repeats"
    _panel(figure.subplots(), findings, findings.plan.labels, title, findings.plan.labels)
    return figure


def _trim(axes: Axes, findings: Findings, labels: Sequence[str]) -> None:
    """Let the scores at one observed task leave the panel if they would flatten all the others."""
    later = np.concatenate([findings.curve(label)[0][1:] for label in labels])
    low, high = axes.get_ylim()
    axes.set_ylim(low, min(high, later.max() + 3 * (later.max() - low)))


def figure_1(findings: Mapping[str, Findings]) -> Figure:
    """The paper's five panels, with its values as open stars, and a sixth that it left out."""
    figure = Figure(figsize=(14, 8.4), layout="constrained")
    palette = paper.PARAMETER_METHODS + paper.SUBSPACE_METHODS
    for column, (name, panel) in zip(figure.subplots(2, 3).T, findings.items(), strict=True):
        subspace = [BASELINE, *(label for label in panel.plan.methods if label in paper.SUBSPACE_METHODS)]
        extra = "" if paper.value(name, panel.plan.observed[-1], subspace[-1]) else " (not in the paper)"
        kinds = {"parameter transfer": paper.PARAMETER_METHODS, f"representation transfer{extra}": tuple(subspace)}
        for axes, (title, labels) in zip(column, kinds.items(), strict=True):
            for label in labels:
                points = [(n, value) for n in panel.plan.observed if (value := paper.value(name, n, label)) is not None]
                colour = _style(label, palette)["color"]
                axes.plot(
                    *np.reshape(points, (-1, 2)).T, "*", markersize=11, markerfacecolor="none", color=colour, zorder=3
                )
            _panel(axes, panel, labels, f"{name.capitalize()}: {title}", palette)
            _trim(axes, panel, labels)
    repeats = len(next(iter(findings.values())).scores)
    figure.supxlabel(
        f"Lines: mean and standard error over {repeats} repeats. Stars: the paper's values, read off its plots.",
        fontsize=10,
    )
    return figure
