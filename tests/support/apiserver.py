"""A real kube-apiserver and etcd on loopback, with RBAC and Pod Security. No controller or scheduler runs.

Every client is given this server's kubeconfig by name, and nothing of the machine's own configuration.
"""

import json
import os
import secrets
import shutil
import ssl
import subprocess
import urllib.request

import pytest
import trustme

from execcritic.stack import processes
from support import wait_until


def require(*programs):
    if missing := [name for name in programs if not shutil.which(name)]:
        pytest.skip(f"this needs {' and '.join(missing)} on PATH")


def tool(*argv, home, kubeconfig=os.devnull, given=None, status=0):
    """Runs kubectl or helm, and returns what it printed. `status` None takes any."""
    require(argv[0])
    done = subprocess.run(
        [argv[0], f"--kubeconfig={kubeconfig}", *map(str, argv[1:])],
        env={"PATH": os.environ["PATH"], "HOME": str(home)},
        input=given,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert status in (None, done.returncode), done.stdout + done.stderr
    return done.stdout + done.stderr if status else done.stdout


class ApiServer:
    def __init__(self, folder):
        require("etcd", "kube-apiserver")
        self.folder, self.children, self.token = folder, [], secrets.token_hex()
        self.address, *self._etcd = processes.free_addresses(3)
        self.url, self.authority = f"https://{self.address}", trustme.CA()
        self.authority.cert_pem.write_to_path(folder / "ca.pem")
        self.context = ssl.create_default_context(cafile=folder / "ca.pem")
        self.kubeconfig = self.write_kubeconfig(folder / "admin.json", self.token)

    def start(self):
        own = self.authority.issue_cert("127.0.0.1", "kubernetes.default.svc")
        own.private_key_pem.write_to_path(self.folder / "key.pem")
        own.cert_chain_pems[0].write_to_path(self.folder / "cert.pem")
        (self.folder / "tokens.csv").write_text(f"{self.token},admin,1,system:masters\n")
        client, peer = (f"http://{address}" for address in self._etcd)
        etcd = f"""etcd --data-dir=etcd --listen-client-urls={client} --advertise-client-urls={client}
            --listen-peer-urls={peer} --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}"""
        server = f"""kube-apiserver --etcd-servers={client} --bind-address=127.0.0.1
            --advertise-address=127.0.0.1 --secure-port={self.address.partition(":")[2]}
            --tls-cert-file=cert.pem --tls-private-key-file=key.pem --token-auth-file=tokens.csv
            --authorization-mode=RBAC --service-account-issuer=https://kubernetes.default.svc
            --service-account-key-file=key.pem --service-account-signing-key-file=key.pem
            --service-cluster-ip-range=10.96.0.0/16 --endpoint-reconciler-type=none
            --kubelet-preferred-address-types=InternalIP --kubelet-certificate-authority=ca.pem"""
        for argv in (etcd.split(), server.split()):
            log = self.folder / f"{argv[0]}.log"
            self.children.append(
                processes.start(argv, {"PATH": os.environ["PATH"]}, log, die_with_parent=True)
            )
        wait_until(self._ready)

    def close(self):
        processes.stop(self.children, gently=False)

    def _ready(self):
        for child in self.children:
            assert child.process(), child.log_tail()
        try:
            return self.call("GET", "/readyz")
        except OSError:
            return False

    def write_kubeconfig(self, path, token):
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [
                {
                    "name": "a",
                    "cluster": {"server": self.url, "certificate-authority": f"{self.folder}/ca.pem"},
                }
            ],
            "users": [{"name": "a", "user": {"token": token}}],
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "current-context": "a",
        }
        path.write_text(json.dumps(config))
        return path

    def call(self, method, path, body=None):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": kind}
        data = None if body is None else json.dumps(body).encode()
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=self.context)
        )
        with opener.open(
            urllib.request.Request(self.url + path, data, headers, method=method), timeout=60
        ) as reply:
            return json.load(reply) if "json" in reply.headers["Content-Type"] else reply.read()

    def namespace(self, name, level):
        labels = {f"pod-security.kubernetes.io/{mode}": level for mode in ("enforce", "warn")}
        self.call("POST", "/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
        self.default_account(name)

    def default_account(self, namespace):
        """A controller would make it."""
        self.call(
            "POST", f"/api/v1/namespaces/{namespace}/serviceaccounts", {"metadata": {"name": "default"}}
        )

    def pods(self, namespace):
        return self.call("GET", f"/api/v1/namespaces/{namespace}/pods")["items"]

    def run(self, *argv, **more):
        return tool(*argv, home=self.folder, kubeconfig=self.kubeconfig, **more)
