"""Has promtool evaluate the queries of deploy/grafana.json on the series of dashboard.yml."""

import json
import re
import subprocess
import tempfile
import unittest
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
DASHBOARD = json.loads((ROOT / "deploy/grafana.json").read_text())
CASES = yaml.safe_load((ROOT / "tests/deploy/dashboard.yml").read_text())
PANELS = {panel["title"]: panel for panel in DASHBOARD["panels"] if panel["type"] != "row"}


def labels_of_metrics():
    """From the manual's table, which a unit test holds equal to the code."""
    manual = (ROOT / "docs/reference/monitoring.md").read_text()
    rows = re.findall(r"^\| `(binwake_\w+)` \| \w+ \|(.*?)\|", manual, re.MULTILINE)
    return {name: {"job", "instance", *re.findall(r"\w+", labels)} for name, labels in rows}


def by_legend(target):
    """The target's query, with the legend that Grafana would show as its only label."""
    query = f'label_replace({target["expr"]}, "legend", "", "", "")'
    for number, part in enumerate(re.split(r"\{\{(\w+)\}\}", target.get("legendFormat", ""))):
        if number % 2:
            query = f'label_join({query}, "legend", "", "legend", "{part}")'
        else:
            query = f'label_replace({query}, "legend", "${{1}}{part}", "legend", "(.*)")'
    return f"sum by (legend) ({query})"


def expectation(title, pipeline, shown):
    query = " or ".join(map(by_legend, PANELS[title]["targets"]))
    for variable, value in [("$job", "ours"), ("$pipeline", pipeline), ("$__rate_interval", "2m")]:
        query = query.replace(variable, value)
    samples = [
        {"labels": f'{{legend="{legend}"}}' if legend else "{}", "value": value}
        for legend, value in (shown if isinstance(shown, dict) else {"": shown}).items()
    ]
    return {"expr": query, "eval_time": "10m", "exp_samples": samples}


class Dashboard(unittest.TestCase):
    def test_the_series_and_the_variables_have_the_metrics_real_labels(self):
        metrics = labels_of_metrics()
        for series in CASES["series"]:
            labels = {"job", *re.findall(r"(\w+)=", series)}
            self.assertEqual(labels, metrics[series.split("{")[0]], series)
        for variable in DASHBOARD["templating"]["list"][1:]:
            name, label = re.fullmatch(r"label_values\((\w+).*, (\w+)\)", variable["query"]).groups()
            self.assertIn(label, metrics[name])
            # Only then does Grafana escape the bars in a pipeline's name.
            self.assertTrue(variable["multi"])

    def test_each_panel_shows_the_right_figures_for_the_chosen_job_and_pipelines(self):
        self.assertEqual(list(CASES["all"]), list(PANELS))
        series = [
            {"series": name.replace("{", f'{{job="{job}", '), "values": values}
            for name, ours in CASES["series"].items()
            for job, values in [("ours", ours), ("other", "1+9999x10")]
        ]
        expected = [expectation(title, ".+", CASES["all"][title]) for title in PANELS]
        expected += [expectation(title, "q", CASES["q"].get(title, {})) for title in PANELS]
        test = {"interval": "1m", "input_series": series, "promql_expr_test": expected}
        with tempfile.NamedTemporaryFile("w") as file:
            json.dump({"tests": [test]}, file)
            file.flush()
            command = [ROOT / "scripts/tool", "promtool", "test", "rules", file.name]
            outcome = subprocess.run(command, capture_output=True, text=True, check=False)
        self.assertEqual(outcome.returncode, 0, outcome.stdout + outcome.stderr)
