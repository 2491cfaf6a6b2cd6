"""The Dockerfile's last stage. The first needs a registry, so this build's programs stand in for what it makes."""

import os
import re
import shutil
from pathlib import Path

from harness.commands import ROOT, run


def test_the_image_runs_the_quickstart_as_any_user(tmp_path):
    stage = tmp_path / "build"
    for library in re.findall(r"(/\S+) \(", run("ldd", os.environ["RUNNEL"])):
        (stage / f"image{library}").parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(library, stage / f"image{library}")
    (stage / "image/usr/local/bin").mkdir(parents=True)
    run("strip", os.environ["RUNNEL"], "-o", f"{stage}/image/usr/local/bin/runnel")
    run("install", "-d", "-m", "775", f"{stage}/root-folder/data")
    last_stage = "FROM scratch" + (ROOT / "Dockerfile").read_text().partition("\nFROM scratch")[2]
    (tmp_path / "Dockerfile").write_text(last_stage)

    buildah = ["buildah", f"--root={tmp_path}/store", f"--runroot={tmp_path}/run", "--storage-driver=vfs"]
    run(*buildah, "build", "--pull=never", f"--build-context=build={stage}", "--tag=runnel", str(tmp_path))
    root = run(*buildah, "mount", run(*buildah, "from", "--pull=never", "runnel").strip()).strip()

    # The script gives its node a folder in TMPDIR, and names files by their paths outside the image.
    shutil.copytree(ROOT / "docs/quickstart", f"{root}/quickstart")
    wrapper = tmp_path / "runnel"
    wrapper.write_text(
        f"""#!/bin/bash
        [[ $1 == serve ]] && set -- serve --data /data --listen 127.0.0.1:0
        docs={ROOT}/docs
        exec chroot --userspec=1000680000:0 {root} /usr/local/bin/runnel "${{@#$docs}}"
        """
    )
    wrapper.chmod(0o755)
    printed = run("env", f"RUNNEL={wrapper}", str(ROOT / "docs/quickstart/run"))
    assert '"sensor":"boiler"' in printed
    assert Path(root, "data/format").exists()
