"""The look that all figures share."""

from typing import Any

from vireg.report.headings import Labels, heading, typeset

WIDTH = 3.4  # inches: one column of a two-column page
PANEL_HEIGHT = 2.0
COLOURS = ("#000000", "#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00")  # Okabe & Ito's, for colour-blind readers
MARKERS = "os^Dv<>PX*hp"
SLANTED: Any = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}  # for ticks with long names
STYLE: Any = {
    "text.usetex": False,  # labels are plain text, which LaTeX would stumble on even where it is installed
    "text.parse_math": True,  # which `literal` and the ticks of log axes rely on
    "font.size": 8,
    "axes.titlesize": 7,
    "legend.fontsize": 7,
    "legend.frameon": False,
    "legend.columnspacing": 1.2,
    "legend.handletextpad": 0.4,
    "legend.handlelength": 2.6,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.formatter.useoffset": False,
    "lines.linewidth": 1.0,
    "lines.markersize": 3.8,
    "lines.markeredgewidth": 0.8,
    "errorbar.capsize": 1.5,
    "savefig.dpi": 200,
    "pdf.fonttype": 42,  # TrueType, which publishers ask for
}


def literal(text: str) -> str:
    """Users' text, which Matplotlib would otherwise read as mathematics between dollar signs."""
    return text.replace("$", r"\$")


def titled(name: str, labels: Labels) -> str:
    return typeset(str(heading(name, labels)), literal)
