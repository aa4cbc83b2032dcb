"""Lints and renders deploy/helm, and holds the result against Kubernetes' schemas."""

import subprocess
import tempfile
import tomllib
import unittest
from pathlib import Path

import kubernetes_validate
import yaml

ROOT = Path(__file__).parents[2]
SHOP = "--set-file=pipelines.shop=scripts/shop/pipeline.toml"
EVERYTHING = "--values=tests/deploy/values.yaml"
ALONE = "--set=group.enabled=false,replicas=1,serviceAccount.name=mine"
# The oldest that Chart.yaml allows, and the newest that has schemas.
KUBERNETES = ["1.27", "1.37"]


def read(name):
    return yaml.safe_load((ROOT / name).read_text())


def helm(*arguments):
    command = [ROOT / "scripts/tool", "helm", *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)


def render(*options, release="binwake"):
    """The objects by kind."""
    outcome = helm("template", release, "deploy/helm", "--kube-version=1.27.0", *options)
    assert outcome.returncode == 0, outcome.stderr
    return {found["kind"]: found for found in yaml.safe_load_all(outcome.stdout)}


def pod_of(objects):
    """Its metadata, its spec and its container."""
    pod = objects["Deployment"]["spec"]["template"]
    return pod["metadata"], pod["spec"], pod["spec"]["containers"][0]


def mounted_at(objects, path):
    _, spec, container = pod_of(objects)
    (name,) = [mount["name"] for mount in container["volumeMounts"] if mount["mountPath"] == path]
    (volume,) = [volume for volume in spec["volumes"] if volume["name"] == name]
    return {key: value for key, value in volume.items() if key != "name"}


class Chart(unittest.TestCase):
    def test_it_passes_the_linter_and_the_schemas(self):
        for options in [[SHOP], [SHOP, ALONE], [EVERYTHING]]:
            outcome = helm("lint", "--strict", "--kube-version=1.27.0", "deploy/helm", *options)
            self.assertEqual(outcome.returncode, 0, outcome.stdout)
            objects = render(*options)
            # It is the Prometheus Operator's, so Kubernetes has no schema for it.
            objects.pop("PodMonitor", None)
            for found in objects.values():
                for version in KUBERNETES:
                    kubernetes_validate.validate(found, version, strict=True)
        pod_of(objects)[2]["arguments"] = []
        with self.assertRaises(kubernetes_validate.ValidationError):
            kubernetes_validate.validate(objects["Deployment"], version, strict=True)

    def test_by_default_two_workers_share_a_group_and_can_spill_on_a_read_only_root(self):
        objects = render(SHOP, release="shop")
        _, spec, container = pod_of(objects)
        version = tomllib.loads((ROOT / "Cargo.toml").read_text())["package"]["version"]
        self.assertEqual(container["image"], f"binwake:{version}")
        self.assertEqual(objects["Deployment"]["spec"]["replicas"], 2)
        self.assertEqual(container["args"][-2:], ["--group", "shop-binwake"])
        self.assertTrue(container["securityContext"]["readOnlyRootFilesystem"])
        self.assertEqual(mounted_at(objects, "/var/tmp"), {"emptyDir": {}})
        pipelines = {"configMap": {"name": objects["ConfigMap"]["metadata"]["name"]}}
        self.assertEqual(mounted_at(objects, container["args"][1]), pipelines)
        self.assertEqual(spec["serviceAccountName"], objects["ServiceAccount"]["metadata"]["name"])

    def test_without_a_group_two_copies_never_run_at_once(self):
        objects = render(SHOP, ALONE)
        self.assertEqual(set(objects), {"ConfigMap", "Deployment"})
        self.assertEqual(objects["Deployment"]["spec"]["strategy"], {"type": "Recreate"})
        self.assertNotIn("--group", pod_of(objects)[2]["args"])

    def test_every_value_arrives(self):
        values, objects = read("tests/deploy/values.yaml"), render(EVERYTHING)
        self.assertEqual(set(values), set(read("deploy/helm/values.yaml")))
        metadata, spec, container = pod_of(objects)
        for key in ["imagePullSecrets", "nodeSelector", "tolerations", "affinity"]:
            self.assertEqual(spec[key], values[key])
        for key in ["env", "envFrom"]:
            self.assertEqual(container[key], values[key])
        self.assertEqual(container["image"], "example.org/binwake:7")
        self.assertEqual(container["resources"]["limits"], {"memory": "2Gi"})
        flags = "--listen [::]:8080 --log-format json --group shared --threads 4"
        self.assertEqual(" ".join(container["args"][2:]), flags)
        self.assertEqual(container["ports"], [{"name": "http", "containerPort": 8080}])
        self.assertEqual(set(spec["securityContext"]), {"runAsNonRoot", "seccompProfile"})
        self.assertEqual(mounted_at(objects, "/var/tmp"), values["spill"])
        self.assertEqual(mounted_at(objects, "/run/secrets/binwake")["secret"]["secretName"], "123")
        self.assertEqual(mounted_at(objects, "/etc/krb5.conf"), {"configMap": {"name": "kerberos"}})
        self.assertEqual(list(objects["ConfigMap"]["data"]), ["first.toml", "second.toml"])
        self.assertEqual(metadata["annotations"]["prometheus.io/scrape"], "false")
        self.assertEqual(metadata["labels"]["team"], "data")
        account, monitor = objects["ServiceAccount"], objects["PodMonitor"]
        self.assertEqual(account["metadata"]["annotations"], values["serviceAccount"]["annotations"])
        self.assertEqual(monitor["metadata"]["labels"]["release"], "prometheus")
        self.assertEqual(metadata["labels"][monitor["spec"]["jobLabel"]], "binwake")
        for kind in ["Deployment", "PodDisruptionBudget", "PodMonitor"]:
            selector = objects[kind]["spec"]["selector"]["matchLabels"]
            self.assertLess(selector.items(), metadata["labels"].items(), kind)

    def test_a_pipeline_arrives_as_it_was_saved_and_a_change_replaces_the_workers(self):
        texts = ['a = "{{ env.A }}"\n\n', "\ufeffa = 'é'\r\n", "  a = '''\n---\n\tb \n'''", "a = 1\n"]
        annotations = []
        for text in texts:
            with tempfile.NamedTemporaryFile() as file:
                Path(file.name).write_bytes(text.encode())
                objects = render(f"--set-file=pipelines.a={file.name}")
            self.assertEqual(objects["ConfigMap"]["data"], {"a.toml": text})
            self.assertNotIn(pod_of(objects)[0]["annotations"], annotations)
            annotations.append(pod_of(objects)[0]["annotations"])

    def test_mistakes_are_refused(self):
        for options, message in [
            ([], "there is no pipeline"),
            ([SHOP, "--set=group.enabled=false"], "Set replicas to 1"),
            ([SHOP, r"--set=pipelines.shop\.toml=x"], "two pipelines"),
            ([r"--set=pipelines.\.hidden=x"], "hidden"),
            ([SHOP, "--set=replicaCount=3"], "replicaCount"),
        ]:
            outcome = helm("template", "binwake", "deploy/helm", "--kube-version=1.27.0", *options)
            self.assertNotEqual(outcome.returncode, 0, options)
            self.assertIn(message, outcome.stderr)
