"""Running the contestants side by side, and the table of their results."""

import time
from collections.abc import Callable, Iterator, Sequence

from .backbone_steps import COMPILED, NO_GRAPHS
from .cases import BACKBONES, WHOLE_MODELS, Case
from .peers import PEERS
from .whole_steps import CONTESTANTS
from .worker import Measurement, Worker

Results = dict[Case, dict[str, Measurement | str]]


def peers_of(model: str) -> list[str]:
    if model in WHOLE_MODELS:
        return list(CONTESTANTS)
    eager = list(PEERS[BACKBONES[model][0]])
    return [NO_GRAPHS, *eager, *(name + COMPILED for name in eager)]


def _entries(
    cases: Sequence[Case], takes_part: Callable[[Case, str], bool]
) -> Iterator[tuple[str, list[Case]]]:
    """A process's contestant and cases. A compiled one gets one case, to keep its sizes fixed."""
    for model in dict.fromkeys(case.model for case in cases):
        for name in ["ours", *peers_of(model)]:
            own = [c for c in cases if c.model == model and (name == "ours" or takes_part(c, name))]
            for group in [[case] for case in own] if COMPILED in name else [own]:
                if group:
                    yield name, group


def run_contest(
    cases: Sequence[Case],
    takes_part: Callable[[Case, str], bool],
    device: str,
    jobs: int,
    seconds: float,
    timeout: float,
) -> Iterator[tuple[Case, str, Measurement | str]]:
    """`jobs` contestants start and compile at once. Each is then timed while the others wait."""
    entries = list(_entries(cases, takes_part))
    for first in range(0, len(entries), jobs):
        wave = entries[first : first + jobs]
        workers = [Worker(name, group[0], device, seconds) for name, group in wave]
        try:
            deadline = time.monotonic() + timeout
            failures = [worker.result(deadline - time.monotonic()) for worker in workers]
            for (name, group), worker, failure in zip(wave, workers, failures, strict=True):
                for case in group:
                    failure = failure or (None if worker.is_alive else "its process has ended")
                    yield case, name, failure or worker.measure(case, timeout)
                worker.close()
        finally:
            for worker in workers:
                worker.close()


def format_table(results: Results) -> str:
    """Markdown. The ratios say how many times ours is faster, and its share of the memory."""
    lines = [
        "| Case | Backbone | ms | Memory, MiB | First call, s | Ours is faster by | Our memory |",
        "| --- | --- | ---: | ---: | ---: | ---: | ---: |",
    ]
    for case, row in results.items():
        own = row.get("ours")
        for name, result in row.items():
            if isinstance(result, str):
                cells = [result.replace("|", "/"), "", "", "", ""]
            else:
                cells = [f"{result.seconds * 1e3:.2f}", str(result.peak_bytes >> 20)]
                cells += [f"{result.first_call_seconds:.1f}", "", ""]
                if isinstance(own, Measurement) and result is not own:
                    cells[3] = f"{result.seconds / own.seconds:.2f}x"
                    cells[4] = (
                        f"{own.peak_bytes / result.peak_bytes:.2f}" if result.peak_bytes else ""
                    )
            lines.append(f"| {' | '.join([str(case), name, *cells])} |")
    return "\n".join(lines)
