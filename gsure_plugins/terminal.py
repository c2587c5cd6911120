"""What the command line prints: one line for each event, and a progress bar."""

import json
import os
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


def print_record(record: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(record), flush=True)
    if record["status"] == "failed":
        say(f"error: {record['error']}")
    elif record["status"] == "skipped":
        say(f"{record['output']}: already done")
    else:
        flagged = Counter[str]()
        for page in record.get("pages", [record]):
            flagged.update(page["flagged"])
        found = "; samples " + ", ".join(f"{kind}: {count:,}" for kind, count in flagged.items()) if flagged else ""
        noise = f"sigma {record['sigma']:.3g} ({record['noise']['model']})"
        depth = " in 3-D" * bool(record["settings"].get("volume"))
        say(f"{record['output']}: {noise}, {record['seconds']:.1f} s{depth}{found}")
        for warning in record["warnings"]:
            say(f"warning: {record['input']}: {warning}")


def one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def say(text: str) -> None:
    print(one_line(text), file=sys.stderr, flush=True)


@contextmanager
def progress_bar() -> Iterator[Callable[[str], Callable[[Any], None]]]:
    """Yield a function that relabels the bar and returns an observer for it."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True, soft_wrap=True, markup=False, highlight=False, emoji=False)
    label = progress.TextColumn("{task.description}", markup=False)
    columns = (label, progress.BarColumn(), progress.TaskProgressColumn(), progress.TimeElapsedColumn())
    hidden = not console.is_terminal or os.environ.get("RANK", "0") != "0"
    # It is drawn without a thread of its own, whose locks a forked worker would inherit.
    with progress.Progress(
        *columns, console=console, transient=True, disable=hidden, redirect_stdout=False, auto_refresh=False
    ) as bar:
        task, drawn = bar.add_task("", total=None), 0.0

        def observer(state: Any) -> None:
            nonlocal drawn
            if time.monotonic() - drawn > 0.1:
                bar.update(task, completed=state.step, total=state.steps, refresh=True)
                drawn = time.monotonic()

        def watch(name: str) -> Callable[[Any], None]:
            bar.reset(task, description=one_line(name))
            return observer

        yield watch
