"""Puts the manual's blocks into the new Cargo project that is the current folder."""

import re
import sys
from pathlib import Path


def blocks(checkout: Path, language: str) -> dict[str, str]:
    """Names each block by its page and its place among that language's, as in `heap.md 2`."""
    found: dict[str, str] = {}
    for page in [checkout / "README.md", *checkout.glob("docs/*.md")]:
        texts = re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)
        found |= {f"{page.name} {place}": text for place, text in enumerate(texts, 1)}
    return found


def main(checkout: Path) -> None:
    rust, toml = blocks(checkout, "rust"), blocks(checkout, "toml")
    with open("Cargo.toml", "a") as manifest:
        manifest.write(toml["async.md 1"] + toml["windows.md 1"])
    Path("src/main.rs").write_text(rust.pop("async.md 1"))
    frame = (checkout / "tests/manual/frame.rs").read_text()
    program = re.sub(r"// (\S+\.md \d+)$", lambda mark: rust.pop(mark[1]), frame, flags=re.M)
    Path("src/bin/blocks.rs").write_text(program)
    if rust:
        sys.exit(f"tests/manual/frame.rs has no place for {', '.join(rust)}; give it one")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
