"""Runs the loom models, then weakens each ordering in turn and requires that a model fails.

    weaken.py PROGRAM [short | record]

`orderings.txt` names the model that refutes each weakening, or says why none can. `record` brings
it up to date. With neither word, it tests the excuses too, and runs the models on more schedules.
"""

import os
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

TABLE = Path("tests/loom/orderings.txt")
EXCUSE = "no model: "
LIMIT_SECONDS = 1800

ORDERING = r"(?:\w+::)*(Relaxed|Acquire|Release|AcqRel|SeqCst)\b"
# A bare name counts only as an argument, since a type may have it too.
USE = re.compile(rf"(?:[(,]\s*|(?=\bOrdering::)){ORDERING}")
NOT_CODE = re.compile(r"""//.*|'"'|"(?:\\[\s\S]|[^"\\])*"|^\s*use [^;]*;""", re.MULTILINE)
# A finding of loom's, or an assertion of ours. Its limits and its own faults refute nothing.
FINDING = re.compile(
    r"^the model panicked at (?:core/(?!src/models/mod\.rs).*\n|.*\n\s*(?=Causality violation|deadlock))(.*)",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Weakening:
    # As core/src/models/weaken.rs names it.
    site: str
    weaker: str
    # A name that survives edits elsewhere in the file.
    name: str


@dataclass(frozen=True)
class Run:
    model: str
    has_passed: bool
    output: str

    def executions(self) -> int:
        return sum(map(int, re.findall(r"^executions (\d+)", self.output, re.MULTILINE)))

    def sites(self) -> dict[str, str]:
        """Each site that it reached, and the program's spelling of that."""
        spellings = re.findall(r"^reached (.*)", self.output, re.MULTILINE)
        return {os.path.normpath(spelling): spelling for spelling in spellings}


def steps_down(call: str, ordering: str) -> list[str]:
    """Each half of AcqRel goes by itself. loom tells SeqCst from AcqRel only in a fence."""
    if ordering == "AcqRel":
        return ["Acquire", "Release"]
    return ["AcqRel"] if (call, ordering) == ("fence", "SeqCst") else ["Relaxed"]


def call_around(code: str, position: int) -> re.Match[str]:
    """The name of the call whose arguments include this position. It is empty if there is none."""
    depth = 0
    while position > 0 and depth >= 0:
        position -= 1
        depth += {")": 1, "(": -1}.get(code[position], 0)
    name = re.compile(r"[\w:]*\Z").search(code, max(position - 80, 0), position)
    assert name
    return name


def weakenings_in(path: Path) -> Iterator[Weakening]:
    code = NOT_CODE.sub(lambda match: re.sub(r"[^\n]", " ", match[0]), path.read_text())
    places: Counter[int] = Counter()
    names: Counter[str] = Counter()
    for use in USE.finditer(code):
        call, ordering = call_around(code, use.start(1)), use[1]
        method, index = call[0].split("::")[-1], places[call.start()]
        places[call.start()] += 1
        # Of the models' own orderings, only the stand-ins for a system call are on trial.
        if ordering == "Relaxed" or ("models" in path.parts and method != "barrier"):
            continue
        before = code[: call.start()]
        line, column = before.count("\n") + 1, len(before) - before.rfind("\n")
        function = ["", *re.findall(r"\bfn (\w+)", before)][-1]
        name = f"{path} {function} {method}"
        names[name] += 1
        name += f"#{names[name]}" if names[name] > 1 else ""
        for weaker in steps_down(method, ordering):
            yield Weakening(
                f"{path}:{line}:{column}:{index}", weaker, f"{name} {ordering}>{weaker}"
            )


def run(program: str, model: str, settings: dict[str, str]) -> Run:
    ended = subprocess.run(
        [program, "--exact", model, "--nocapture"],
        env=os.environ | settings,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=LIMIT_SECONDS,
        check=False,
    )
    has_passed = ended.returncode == 0 and " 1 passed" in ended.stdout
    return Run(model, has_passed, ended.stdout)


def short_name(model: str) -> str:
    return model.replace("models::", "")


def refute(program: str, weakening: Weakening, runs: list[Run]) -> str | None:
    """The first of these models that fails with the weakening."""
    for plain in runs:
        if spelling := plain.sites().get(weakening.site):
            weakened = run(program, plain.model, {"RDMEM_WEAKEN": f"{spelling}={weakening.weaker}"})
            if FINDING.search(weakened.output):
                return short_name(plain.model)
    return None


def judge(
    program: str, weakening: Weakening, runs: list[Run], row: str, is_trusting: bool
) -> str | None:
    """What the weakening's row should say, if a model refutes it or it is excused."""
    excuse = row if row.startswith(EXCUSE) else None
    if excuse and is_trusting:
        return excuse
    in_order = sorted(runs, key=lambda it: (short_name(it.model) != row, it.executions()))
    model = refute(program, weakening, in_order)
    print(f"{weakening.name}: {model or 'no model'} fails", flush=True)
    return model or excuse


def run_models(pool: ThreadPoolExecutor, program: str, settings: dict[str, str]) -> list[Run]:
    listed = subprocess.check_output([program, "--list", "models::"], text=True)
    models = re.findall(r"^(\S+): test$", listed, re.MULTILINE)
    runs = []
    for ended in pool.map(lambda model: run(program, model, settings), models):
        print(
            f"{'ok' if ended.has_passed else 'FAILED':6} {ended.executions():8} executions  {short_name(ended.model)}",
            flush=True,
        )
        if not ended.has_passed:
            print(re.sub(r"^(reached .*)?\n", "", ended.output, flags=re.MULTILINE))
        runs.append(ended)
    if not runs or not all(it.has_passed for it in runs):
        sys.exit("not every model passes")
    return runs


def main(program: str, mode: str = "") -> None:
    if mode not in ("", "short", "record"):
        sys.exit("usage: tests/run loom [short | record]")
    lines = TABLE.read_text().splitlines()
    header = [line for line in lines if line.startswith("#")]
    rows = dict(line.split(" | ") for line in lines if line not in header)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        runs = run_models(pool, program, {})
        reached = {site for it in runs for site in it.sites() if "/models/" not in site}
        files = {*Path("core/src").rglob("*.rs"), *(Path(site.split(":")[0]) for site in reached)}
        weakenings = [it for path in sorted(files) for it in weakenings_in(path)]
        verdicts = list(
            pool.map(
                lambda it: judge(program, it, runs, rows.get(it.name, ""), bool(mode)), weakenings
            )
        )
        if not mode:
            run_models(pool, program, {"RDMEM_THOROUGH": "1"})

    unread = reached - {it.site for it in weakenings}
    faults = [
        f"{site} does not spell its ordering out; write it in the call" for site in sorted(unread)
    ]
    found = {}
    for weakening, verdict in zip(weakenings, verdicts):
        if verdict:
            found[weakening.name] = verdict
        else:
            what = "fails with" if weakening.site in reached else "reaches"
            faults.append(
                f"{weakening.site}: no model {what} `{weakening.name}`; write one, or give the reason in {TABLE}"
            )
    if mode == "record":
        TABLE.write_text(
            "".join(f"{line}\n" for line in header + [" | ".join(row) for row in found.items()])
        )
    elif stale := sorted({name for name, _ in rows.items() ^ found.items()}):
        faults.append(f"{TABLE} is out of date about {stale}; run `tests/run loom record`")
    excused = sum(verdict.startswith(EXCUSE) for verdict in found.values())
    print(
        f"{len(runs)} models pass; of {len(weakenings)} weakenings, {len(found) - excused} make one fail and {excused} are excused"
    )
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main(*sys.argv[1:])
