"""Container images as folders, for the stand-ins for Docker and for a Kubernetes node."""

import os
import subprocess
import uuid

from execcritic.v1.tasks_pb2 import ContainerImage
from support import write_tree
from support.probes import BASE, FIXED

ACTIVATE = "export PATH=/opt/miniconda3/envs/testbed/bin:$PATH CONDA_DEFAULT_ENV=$1\n"
ETC = ("passwd", "group", "hosts", "resolv.conf", "nsswitch.conf", "ld.so.cache", "alternatives", "ssl/certs")


def bare_image(folder):
    root = folder / uuid.uuid4().hex
    for part in ("usr", "etc/ssl", "run", "tmp", "root", "opt", "proc", "dev"):
        (root / part).mkdir(parents=True)
    (root / "tmp").chmod(0o1777)
    for link in ("bin", "sbin", "lib", "lib64"):
        (root / link).symlink_to(f"usr/{link}")
    for part in filter(lambda part: os.path.exists(f"/etc/{part}"), ETC):
        subprocess.run(["cp", "-aH", f"/etc/{part}", root / "etc" / part], check=True)
    return root


def publish(stand_in, name, workdir):
    """An image in SWE-bench's manner: owned by root, with conda, an empty submodule and the fix's commit."""
    root = stand_in.publish(name, WorkingDir=workdir)
    write_tree(root, {"opt/miniconda3/bin/activate": ACTIVATE, "home/fix.patch": "FIXMARK"})
    (programs := root / "opt/miniconda3/envs/testbed/bin").mkdir(parents=True)
    (programs / "python").symlink_to("/usr/bin/python3")
    repo = write_tree(root / workdir.lstrip("/"), BASE)
    script = f"""git init -q; git config user.name a; git config user.email a@invalid
        git add .; mkdir absent; git update-index --add --cacheinfo 160000,{"1" * 40},absent
        git commit -qm base; git branch base; printf '{FIXED}' > calc.py; git commit -qam FIXMARK
        git tag fix; mkdir build; touch build/x.py"""
    subprocess.run(["sh", "-ec", script], cwd=repo, check=True)
    return ContainerImage(name=name, revision="base", remove=["/home/*.patch"])
