"""The line on a terminal that shows how far a sweep is, and what its methods are doing."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tqdm import tqdm

from vireg import progress
from vireg.study.records import Run

TICK = 0.2  # seconds between drawings


@contextmanager
def showing(runs: Sequence[Run], shown: bool) -> Iterator[tqdm]:
    """A bar to `advance`. A thread draws it, so that its clock runs also while a method says nothing."""
    many = "{percentage:3.0f}% of the work |{bar:10}| {desc} [{elapsed}<{remaining}]{postfix}"
    bar = tqdm(
        desc=f"0/{len(runs)} runs",
        total=sum(run.work for run in runs) * (1 + 1e-9),  # tqdm warns if rounding takes it past the total
        bar_format=many if len(runs) > 1 else "Running for {elapsed}{postfix}",
        smoothing=0,
        leave=False,
        dynamic_ncols=True,
        disable=not shown,
    )
    ended = threading.Event()

    def draw() -> None:
        while not ended.wait(TICK):
            bar.refresh()

    drawer = threading.Thread(target=draw, daemon=True)
    with bar, progress.listening(lambda text: bar.set_postfix_str(text, refresh=False)):
        drawer.start()
        try:
            yield bar
        finally:
            ended.set()
            drawer.join()


def advance(bar: tqdm, run: Run, done: int, total: int) -> None:
    bar.set_description_str(f"{done}/{total} runs", refresh=False)
    bar.update(run.work)
