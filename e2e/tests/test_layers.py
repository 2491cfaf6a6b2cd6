"""The shape of the code, as docs/architecture.md describes it."""

import re
from graphlib import TopologicalSorter

from harness.sources import crates, flatten, product_code

CRATES = crates()
MAX_CRATE_LINES = 6_000
MAX_WIRING_LINES = 1_500

# Folders under sidecar/, from the bottom up. A crate may use its own layer and those before it.
LAYERS = [
    ["env", "model", "language", "formats", "proto", "telemetry"],
    ["storage", "client", "outside"],
    ["consensus"],
    ["error", "migration"],
    ["state"],
    ["cluster"],
    ["auth", "write", "testing"],
    ["forwarder"],
    ["services"],
    ["gateways"],
    ["node"],
    ["cli", "connect"],
]
LAYER_OF_FOLDER = {folder: number for number, layer in enumerate(LAYERS) for folder in layer}
FOLDERS = {crate.name: crate.folder.split("/")[1] for crate in CRATES if crate.folder.startswith("sidecar/")}

# These are not part of a node, or are where the real clock and randomness come from.
USE_THE_REAL_WORLD = {"env", "model", "client", "outside", "cli", "connect", "testing"}
AMBIENT = re.compile(r"\b(Instant|SystemTime|Timestamp|time)::now\b|\bnew_v4\b|\brand::|\bspawn_blocking\b")


def test_no_crate_uses_a_higher_layer():
    layers = {name: LAYER_OF_FOLDER[folder] for name, folder in FOLDERS.items()}
    uses = [(crate.name, used) for crate in CRATES if crate.name in layers for used in crate.dependencies]
    assert [(user, used) for user, used in uses if layers.get(used, 0) > layers[user]] == []


def test_no_files_import_each_other():
    for crate in CRATES:
        # A CycleError names the files.
        assert len(list(TopologicalSorter(crate.imports()).static_order())) == len(crate.files())


def test_no_crate_is_large():
    lines = {crate.name: crate.line_count() for crate in CRATES}
    assert {name: count for name, count in lines.items() if count > MAX_CRATE_LINES} == {}
    assert lines["runnel-node"] < MAX_WIRING_LINES


def test_each_crate_opens_with_what_it_is_for():
    roots = [file for crate in CRATES for file in crate.files() if file.name in ("lib.rs", "main.rs")]
    assert [root for root in roots if not root.read_text().startswith("//! ")] == []


def test_a_node_takes_the_clock_and_randomness_from_its_env():
    parts = [crate for crate in CRATES if crate.name in FOLDERS and FOLDERS[crate.name] not in USE_THE_REAL_WORLD]
    assert [file for crate in parts for file in crate.files() if AMBIENT.search(product_code(file))] == []


def test_the_imports_are_found():
    assert list(flatten("crate::{a::{self, B as C}, d::E}")) == ["crate::a::self", "crate::a::B", "crate::d::E"]
    [cluster] = [crate for crate in CRATES if crate.name == "runnel-cluster"]
    assert {("rpc",), ("replicas",)} <= cluster.imports()[("router",)]
