"""Judges what callgrind and strace saw of the hot paths: judge.py FOLDER

The folder has the program's output as `paths`, its trace as `trace`, and `callgrind.N` for path N.
"""

import re
import sys
from dataclasses import dataclass
from pathlib import Path

BASELINE = Path(__file__).with_name("baseline.txt")
TOLERANCE = 1.1
ALLOCATOR = re.compile(r"^fn=(malloc|calloc|realloc|\w*memalign|aligned_alloc)\b", re.MULTILINE)
# A queue looks for dead peers once in 10 ms, which is far less than a call in this many operations.
LOOK = {"epoll_pwait"}
OPERATIONS_PER_LOOK = 100


@dataclass
class Seen:
    instructions: float
    allocates: bool
    calls: set[str]


def read(folder: Path) -> dict[str, Seen]:
    lines = [line.split() for line in (folder / "paths").read_text().splitlines() if line != "end"]
    # Each path runs between two writes to standard output.
    traces = re.split(r"^write\(1, .*\n", (folder / "trace").read_text(), flags=re.MULTILINE)[1::2]
    seen = {}
    for number, ((name, count), trace) in enumerate(zip(lines, traces, strict=True), start=1):
        profile = (folder / f"callgrind.{number}").read_text()
        calls = re.findall(r"^(\w+)\(", trace, flags=re.MULTILINE)
        if sum(call in LOOK for call in calls) * OPERATIONS_PER_LOOK <= int(count):
            calls = [call for call in calls if call not in LOOK]
        total = int(profile.rpartition("totals:")[2])
        seen[name] = Seen(total / int(count), bool(ALLOCATOR.search(profile)), set(calls))
    return seen


def faults(seen: dict[str, Seen], baseline: dict[str, float]) -> list[str]:
    control, loop = seen.pop("control"), seen.pop("loop").instructions
    found = [f"{name} needs both a path and a line in {BASELINE}" for name in seen.keys() ^ baseline]
    if not (control.allocates and control.calls):
        found.append("the control's allocation or system call went unseen")

    def exceeds(count: float, other: float) -> bool:
        return count - loop > TOLERANCE * (other - loop)

    smallest: dict[str, float] = {}
    for name, path in seen.items():
        expected = baseline.get(name, path.instructions)
        if exceeds(path.instructions, expected):
            found.append(f"{name} has grown by over a tenth; mend it, or raise its baseline")
        if exceeds(expected, path.instructions):
            found.append(f"{name} is over a tenth below its baseline, which hides growth; lower that")
        if exceeds(path.instructions, smallest.setdefault(name.split("/")[0], path.instructions)):
            found.append(f"{name} takes over a tenth more than its smallest size")
        if path.allocates:
            found.append(f"{name} allocates")
        if path.calls:
            found.append(f"{name} calls the system: {', '.join(sorted(path.calls))}")
    return found


def main(folder: Path) -> None:
    seen = read(folder)
    baseline = {name: float(it) for name, it in map(str.split, BASELINE.read_text().splitlines())}
    found = faults(seen, baseline)
    for name, path in seen.items():
        print(f"{name} {path.instructions:.0f}")
    sys.exit("\n".join(found) or None)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
