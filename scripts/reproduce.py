"""Reproduce the results of Mukherjee & Sen and of Qiu & Sen as tables and figures.

    python scripts/reproduce.py [STUDY ...] [--replicates N] [--no-docs]

Results files, tables (Markdown and LaTeX) and figures (PDF and PNG) go to build/papers/, and docs/papers.md and
docs/figures/ are refreshed from them. A second call computes only what is missing; delete the folder to start afresh.
Everything is done by `vireg sweep`, `report` and `plot`, and the page shows those commands.
"""

import argparse
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from PIL import Image

ROOT = Path(__file__).resolve().parents[1]
LIMIT = "--columns gap_per_p,log_z_per_p,limit"
TAP = "--columns gap_per_p,tap_abs_error_per_p"
SELECTION = ",".join(
    f"{law}_{name}" for name in ("coverage", "coverage_nonzero", "fdr") for law in ("nmf", "tap", "post")
)


class Study(NamedTuple):
    report: str  # options of `vireg report`
    figures: dict[str, str]  # options of `vireg plot`, by the figure's name
    tabled: bool = True  # whether the page shows the table, which it need not where a figure says the same
    replicates: int = 40


STUDIES = {
    "regimes": Study("--rate gap_per_p", {"regimes": ""}, tabled=False),
    "fixed-design": Study("--columns gap,gap_per_p,tr_a2_per_p,a_norm,a_row_sum", {}),
    "correlated": Study("--columns gap_per_p,tr_a2_per_p,a_norm", {"correlated": ""}, tabled=False),
    "sparse": Study("--columns gap_per_p,conditional_gap_per_p,tr_a2_per_p,a_norm --rate gap_per_p", {}),
    "spiked": Study(f"{LIMIT},post_distance,limit_distance", {"spiked": "", "spiked-coefficients": "--coefficients"}),
    "iid": Study("--columns log_z_per_p,limit,post_sign_errors,nmf_sign_errors,limit_sign_errors", {}),
    "bernoulli": Study(f"{LIMIT},post_zeros,limit_zeros", {"bernoulli": ""}),
    "anova": Study(f"{LIMIT},post_zeros,limit_zeros", {"anova": ""}),
    "fractional": Study("--columns gap_per_p,post_mse,limit_mse", {}),
    "tap-sphere": Study(f"{TAP},free_energy,replica", {"tap-sphere": ""}, tabled=False),
    "tap-priors": Study(f"{TAP},free_energy,replica", {"tap-priors": ""}, tabled=False),
    "tap-coverage": Study("--columns nmf_coverage,tap_coverage,post_coverage", {"tap-coefficients": "--coefficients"}),
    "tap-passage": Study(TAP, {"tap-passage": "--x n_per_p"}, tabled=False),
    "hard-phase": Study(
        "--columns replica_mse,replica_amp_mse,tap_mse",
        {"hard-phase": "--x n_per_p --y tap_mse,replica_mse,replica_amp_mse"},
        tabled=False,
    ),
    "phase-diagram": Study(
        "--columns gap_per_p",
        {"phase-diagram": "--x n_per_p --y sigma2 --color gap_per_p"},
        tabled=False,
        replicates=10,
    ),
    "universality": Study(
        "--columns gap_per_p,tap_error_per_p,ep_error_per_p",
        {"universality": "--x design --y tap_abs_error_per_p,ep_abs_error_per_p"},
        replicates=20,
    ),
    "discoveries": Study(
        f"--columns {SELECTION}", {"discoveries": f"--x n_per_p --y {SELECTION}"}, tabled=False, replicates=12
    ),
}


def vireg(folder: Path, *arguments: str | Path) -> str:
    """The command's output. Its messages and its progress bar pass through, and its failure ends the script."""
    done = subprocess.run([sys.executable, "-m", "vireg", *arguments], cwd=folder, stdout=subprocess.PIPE)
    if done.returncode:
        sys.exit(f"Stopped: `vireg {shlex.join(map(str, arguments))}` failed in {folder}.")
    return done.stdout.decode()


def reproduce(name: str, folder: Path, replicates: int) -> None:
    study, source = STUDIES[name], f"{name}.h5"
    vireg(folder, "sweep", ROOT / "configs" / f"{name}.yaml", "--set", f"replicates={replicates}")
    for style, suffix in (("markdown", "md"), ("latex", "tex")):
        text = vireg(folder, "report", source, *study.report.split(), "--format", style)
        (folder / f"{name}.{suffix}").write_text(text, encoding="utf-8")
    for figure, options in study.figures.items():
        for suffix in ("pdf", "png"):
            vireg(folder, "plot", source, *options.split(), "-o", f"{figure}.{suffix}")


def publish(folder: Path, docs: Path, done: dict[str, int]) -> None:
    """Put the commands, table and figures of each study, done with so many replicates, between its two comments."""
    parts = {}
    (docs / "figures").mkdir(exist_ok=True)
    for name, replicates in done.items():
        study = STUDIES[name]
        lines = [f"sweep configs/{name}.yaml --set replicates={replicates}", f"report {name}.h5 {study.report}"]
        lines += [f"plot {name}.h5 {options}" for options in study.figures.values()]
        commands = "\n".join(f"    vireg {line}".rstrip() for line in lines)
        for figure in study.figures:  # a palette makes the file a third of the size
            image = Image.open(folder / f"{figure}.png").convert("RGB").quantize(255, Image.Quantize.MAXCOVERAGE)
            image.save(docs / "figures" / f"{figure}.png", optimize=True)
        images = " ".join(f'<img src="figures/{figure}.png" width="340" alt="{figure}">' for figure in study.figures)
        table = (folder / f"{name}.md").read_text(encoding="utf-8").strip() if study.tabled else ""
        parts[name] = "\n\n".join(filter(None, [commands, table, images]))

    def fill(match: re.Match[str]) -> str:
        return f"<!-- {match[1]} -->\n\n{parts[match[1]]}\n\n<!-- end -->" if match[1] in parts else match[0]

    page = docs / "papers.md"
    filled = re.sub(r"<!-- ([\w-]+) -->.*?<!-- end -->", fill, page.read_text(encoding="utf-8"), flags=re.DOTALL)
    page.write_text(filled, encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("studies", nargs="*", metavar="STUDY", help=f"of {', '.join(STUDIES)} (default: all)")
    parser.add_argument("--replicates", type=int, help="of each setting (default: 10 to 40, by study)")
    parser.add_argument("--no-docs", action="store_true", help="leave docs/ as it is")
    options = parser.parse_args()
    if unknown := set(options.studies) - STUDIES.keys():
        parser.error(f"there is no study {', '.join(unknown)}")
    folder = ROOT / "build" / "papers"
    folder.mkdir(parents=True, exist_ok=True)
    wanted = {name: options.replicates or STUDIES[name].replicates for name in options.studies or STUDIES}
    start = time.perf_counter()
    for name, replicates in wanted.items():
        print(f"\n{name} (at {time.perf_counter() - start:.0f} s)", file=sys.stderr)
        reproduce(name, folder, replicates)
    minutes = (time.perf_counter() - start) / 60
    print(f"\nThe tables and figures are in {folder}, after {minutes:.1f} minutes.", file=sys.stderr)
    if not options.no_docs:
        publish(folder, ROOT / "docs", wanted)


if __name__ == "__main__":
    main()
