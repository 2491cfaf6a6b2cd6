"""Reads the workspace's Rust sources: its crates, and which files import which."""

import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from .commands import ROOT

# A module's path within its crate. The root is ().
Module = tuple[str, ...]


@dataclass(frozen=True)
class Crate:
    name: str
    folder: str
    dependencies: frozenset[str]

    def files(self) -> list[Path]:
        return sorted((ROOT / self.folder / "src").rglob("*.rs"))

    def line_count(self) -> int:
        return sum(len(file.read_text().splitlines()) for file in self.files())

    def imports(self) -> dict[Module, set[Module]]:
        """For each file, the other files of this crate that it names. A re-export counts as an import."""
        files = {module_of(file.relative_to(ROOT / self.folder / "src")): file for file in self.files()}
        graph = {}
        for module, file in files.items():
            targets = (resolve(path, module, set(files)) for path in paths_in(product_code(file)))
            graph[module] = {target for target in targets if target is not None} - {module}
        return graph


def crates() -> list[Crate]:
    members = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["members"]
    found = []
    for manifest in sorted(path for member in members for path in ROOT.glob(f"{member}/Cargo.toml")):
        settings = tomllib.loads(manifest.read_text())
        folder = str(manifest.parent.relative_to(ROOT))
        found.append(Crate(settings["package"]["name"], folder, frozenset(settings["dependencies"])))
    return found


def product_code(file: Path) -> str:
    """A file without its comments and its tests."""
    if "tests" in (file.stem, *file.relative_to(ROOT).parent.parts):
        return ""
    return re.sub(r"//.*", "", file.read_text().partition("#[cfg(test)]\nmod tests {")[0])


def module_of(file: Path) -> Module:
    parts = file.with_suffix("").parts
    return parts[:-1] if parts[-1] in ("lib", "main", "mod") else parts


def paths_in(code: str) -> Iterator[str]:
    use = re.compile(r"^ *(?:pub\S* )?use ([^;]+);", re.MULTILINE)
    for tree in use.findall(code):
        yield from flatten(tree)
    yield from re.findall(r"\b\w+(?:::\w+)+", use.sub("", code))


def flatten(tree: str) -> Iterator[str]:
    """The paths of a use declaration, such as `a::{b, c::d}`."""
    prefixes = [""]
    path = ""
    for token in re.findall(r"[{},]|[^{},]+", tree + ","):
        if token == "{":
            prefixes.append(prefixes[-1] + path)
        elif token in ",}" and path:
            yield prefixes[-1] + path
        if token == "}":
            prefixes.pop()
        path = "" if token in "{}," else token.partition(" as ")[0].strip()


def resolve(path: str, within: Module, modules: set[Module]) -> Module | None:
    """The file that a path leads to, or None if it leads out of the crate."""
    parts = path.split("::")
    if parts[0] == "crate":
        within, parts = (), parts[1:]
    elif parts[0] not in ("self", "super") and (*within, parts[0]) not in modules:
        return None
    while parts and parts[0] in ("self", "super"):
        within = within[:-1] if parts.pop(0) == "super" else within
    while parts and (*within, parts[0]) in modules:
        within = (*within, parts.pop(0))
    return within
