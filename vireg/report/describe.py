"""What `vireg run` prints: one setting's results on one screen. On observed data, the answer comes first."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from vireg.inference.answers import ROUTE, gravest
from vireg.inference.unknowns.choice import CHOICE_COST
from vireg.methods.logistic import SLACK
from vireg.methods.result import as_text
from vireg.report import hyperparameters, summary
from vireg.report.analysis import Analysis
from vireg.report.answer import NO_SIGNAL, answer
from vireg.report.columns import Columns
from vireg.report.formats import wrap
from vireg.report.groups import Groups
from vireg.report.numbers import MISSING, Number, number
from vireg.report.settings import caption, label, method_label
from vireg.report.tables import table
from vireg.report.verdict import QUOTED, verdict
from vireg.study.phrases import plural
from vireg.study.store.stored import Stored

Line = tuple[str, Number, str]  # a quantity's name, its value and a remark


def describe(stored: Stored, account: Sequence[str] = ()) -> str:
    """The replicates of one setting. Several settings get the report's table.

    Warnings in the `account` of the data are repeated before the verdict, which they may undo.
    """
    if not len(stored) or len(groups := Groups(columns := Columns(stored))) > 1:
        return table(stored).rstrip("\n")
    heading, run = caption(stored.settings[0].config), _Run(groups)
    lines = _aligned(run.lines())
    if len(stored) > 1 and "±" in lines:
        heading.append(f"± is the standard error over {len(stored)} replicates")
    model = hyperparameters.model(stored.settings[0].config)
    said = model and account and len(stored) == 1  # between them, the account and the model say what the heading would
    blocks = ["\n".join(model if said else [wrap(" · ".join(heading)), *model])]
    if columns.observed.all():
        row = int(np.lexsort([columns["log_z_se"], np.isnan(columns.sound("gap"))])[0])
        analysis = Analysis(columns, row)
        quoted = [*(QUOTED if run.has("gap") else ()), *([NO_SIGNAL] if analysis.has_note(NO_SIGNAL) else [])]
        warnings = [wrap(line) for line in account if line.startswith("Warning:")]
        blocks += [*answer(analysis), *warnings, *verdict(columns, row)]
        blocks.append("\n".join(filter(None, [lines, *run.notes(quoted)])))
    else:
        blocks += [lines, run.conditions(), "\n".join(run.notes())]
    return "\n\n".join(block for block in blocks if block)


def _aligned(lines: list[Line]) -> str:
    parts = [(name, *value.parts(), remark) for name, value, remark in lines]
    name, left, right = (max((len(part[side]) for part in parts), default=0) for side in range(3))
    starts = [f"  {part[0]:<{name}}  {part[1]:>{left}}{part[2]:<{right}}   " for part in parts]
    return "\n".join(
        wrap(part[3], start, " " * len(start)) or start.rstrip() for start, part in zip(starts, parts, strict=True)
    )


class _Run:
    """One group's means, put into words."""

    def __init__(self, groups: Groups) -> None:
        self.groups, self.columns, self.has = groups, groups.columns, groups.has

    def value(self, name: str) -> Number:
        mean, se, count = (part[0] for part in self.groups.means(name))
        return number(mean, se, name)._replace(mark=f" ({plural(count, 'run')})" if count < len(self.columns) else "")

    def brief(self, name: str, beside: Number = MISSING) -> str:
        """Three digits, or as many as the number that it is to be compared with."""
        digits = max(3, len(beside.value.replace(".", "").lstrip("-0")))
        return f"{self.groups.means(name).mean[0]:z.{digits}g}"

    def lines(self) -> list[Line]:
        lines: list[Line] = []
        implied = self.columns.observed.all() and self.columns.all_evidence and self.has("gap")  # evidence − gap
        if self.has("nmf") and not implied:
            lines.append(("mean field (NMF)", self.value("nmf"), self._bound()))
        name = "log evidence" if self.columns.all_evidence else "log Z"
        if self.has("log_z"):
            lines.append((name, self.value("log_z"), self._sources()))
        elif any(answers.role == "estimate" for answers in self.columns.methods.values()):
            lines.append((name, MISSING, "no method gave a value that can be trusted"))
        if self.has("gap"):
            lines.append(self._gap())
        elif self.has("gap_bound"):
            lines.append(
                ("gap", MISSING, f"between 0 and {self.brief('gap_bound')}, by a bound that needs no sampling")
            )
        if self.has(SLACK):
            lines.append(("the bound's slack", self.value(SLACK), "of the gap, due to the bound on the likelihood"))
        lines += [
            self._approximation(method)
            for method in self.columns.approximations
            if method != "nmf" and self.has(method)
        ]
        if self.columns.observed.all() and self.has("log_evidence") and not self.columns.all_evidence:
            naive = f"; mean field gives {self.value('nmf_log_evidence')}" if self.has("nmf") else ""
            lines.append(("log evidence", self.value("log_evidence"), f"compare priors by this, not log Z{naive}"))
        for method, finite in (("limit", "log_z_per_p"), ("replica", "free_energy")):
            if self.has(method):
                here = f"; here {self.value(finite)}" if self.has(finite) else ""
                lines.append((method, self.value(method), f"lim {label(finite)} as p → ∞{here}"))
        if self.has("replica_mse"):
            lines.append(
                ("Bayes error", self.value("replica_mse"), f"message passing reaches {self.value('replica_amp_mse')}")
            )
        return lines + self._unknowns() + self._statistics()

    def _bound(self) -> str:
        if self.columns.sphere.all():
            return ""
        certified = (self.columns["certified"] == 1).all()
        return "a lower bound; its optimum is certified unique" if certified else "a lower bound"

    def _sources(self) -> str:
        references = [(row, method) for row, method in enumerate(self.columns["reference"]) if method]
        used = Counter(method for _, method in references)
        routes = {method: self.columns.methods[method].route for method in used}
        ways = Counter(routes[method][row] or method for row, method in references)
        words = "exact" if set(ways) == {"exact"} else f"by {' or '.join(ways)}"
        judgement = self.columns.judgement
        agreeing = [name for name in judgement.candidates if name not in used and judgement.sound[name].all()]
        if agreeing:
            words += f"; {' and '.join(agreeing)} {'agree' if len(agreeing) > 1 else 'agrees'}"
        if len(self.columns) > 1 and len(errors := self.columns["log_z_se"][self.columns["log_z_se"] > 0]):
            words += f"; Monte Carlo error about {np.median(errors):.2g} a run"
        return words + (f"; upper bound on average {self.value('ais_upper')}" if self.has("ais_upper") else "")

    def _gap(self) -> Line:
        bound = f"; bound {self.brief('gap_bound')}" if self.has("gap_bound") else ""
        truth = "log evidence" if self.columns.all_evidence else "log Z"
        return "gap", self.value("gap"), f"{truth} − NMF, or {self.brief('gap_per_p')} a coordinate{bound}"

    def _approximation(self, method: str) -> Line:
        error, name = self.columns.error_name(method), method_label(method)
        truth = "log evidence" if self.columns.unknowns else "log Z"
        remark = f"{truth} − {name} = {self.value(error)}, or {self.brief(f'{error}_per_p')} a coordinate"
        return name, self.value(method), remark if self.has(error) else ""

    def _unknowns(self) -> list[Line]:
        lines = []
        unexplained = len(self.columns) == 1  # with replicates, the heading says what ± is
        for key in self.columns.unknowns:
            name, value, others = self._side_by_side(key, label(key))
            remark = hyperparameters.REMARKS.get(key, "") if value is not MISSING or others else ""
            if unexplained and value.error and not remark:
                remark, unexplained = "± is Monte Carlo error, not a posterior sd", False
            lines.append((name, value, "; ".join(filter(None, [others, remark]))))
        if self.has(CHOICE_COST) and not self.columns.observed.all():  # there the verdict has it
            lines.append((label(CHOICE_COST), self.value(CHOICE_COST), "nats of true evidence"))
        return [line for line in lines if line[1] is not MISSING or line[2]]

    def _statistics(self) -> list[Line]:
        names = summary.shown_statistics(self.groups)
        if self.columns.observed.all() and "prior.inclusion" in self.columns.unknowns:  # which says much the same
            names = [name for name in names if name != "zeros"]
        return [self._side_by_side(name, f"posterior {name}") for name in names]

    def _side_by_side(self, name: str, title: str) -> Line:
        sources = [source for source in ("post", *self.columns.beside_posterior) if self.has(f"{source}_{name}")]
        posterior = self.value(f"post_{name}") if "post" in sources else MISSING
        beside = MISSING if name in self.columns.unknowns else posterior
        return title, posterior, ", ".join(f"{s} {self.brief(f'{s}_{name}', beside)}" for s in sources if s != "post")

    def conditions(self) -> str:
        aims = {
            "tr_a2_per_p": "the theorem asks that it vanish as p grows",
            "a_norm": "staying bounded is enough for the theorem",
            "a_row_sum": "under σ² is enough for one optimum on [−1, 1]",
        }
        said = [f"{label(name)} = {self.brief(name)} ({aims[name]})" for name in filter(self.has, aims)]
        return wrap(f"Mukherjee & Sen's conditions: {', '.join(said)}.", hang="  ") if said else ""

    def notes(self, said: Sequence[str] = ()) -> list[str]:
        """Each method's status and notes, but for codes already `said` and routes to log Z that were not the best."""
        notes = []
        settled = not np.isnan(self.columns["log_z"]).any()
        for method, answers in self.columns.methods.items():
            spare = settled and answers.gives_log_z and method not in self.columns["reference"]
            for status, count in Counter(answers.status[answers.status != ""]).items():
                own = gravest(answers.notes[answers.status == status])
                note = as_text(each for each in own if each.code not in said and not each.code.startswith(ROUTE))
                if (status == "ok" and not note) or (spare and status in ("skipped", "imprecise")):
                    continue
                share = f" in {count} of {len(self.columns)} runs" if count < len(self.columns) else ""
                opening = method if status == "ok" else f"{method} {status}{share}"
                notes.append(f"{opening}: {note}" if note else opening)
        notes += summary.cautions(self.groups)
        if not settled and any(answers.role != "limit" for answers in self.columns.methods.values()):
            notes.append(self.columns.remedy())
        return [wrap(note, hang="  ") for note in notes if note]
