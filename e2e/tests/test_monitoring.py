"""The metrics of real processes, and all that names them: alerts, the dashboard, the KEDA example and the manual."""

import base64
import json
import re
import ssl
from http.client import HTTPConnection, HTTPSConnection
from pathlib import Path

import yaml

from harness.commands import ROOT, WAIT_SECONDS, await_value, run
from harness.kubernetes import CHART, OPERATOR_CHART, OPERATOR_PODS

SWITCHED_ON = {"serviceMonitor": {"enabled": True}, "alerts": {"enabled": True}, "labels": {"release": "prometheus"}}
VALUES = {"monitoring": SWITCHED_ON, "networkPolicy": {"enabled": True, "from": [{"namespaceSelector": {}}]}}


def rendered(chart, release, values):
    text = run("helm", "template", release, str(chart), "--namespace=default", "--values=-", stdin=json.dumps(values))
    return {document["kind"]: document for document in yaml.safe_load_all(text) if document}


def cluster_chart():
    return rendered(
        CHART, "plant", VALUES | {"cluster": None, "monitoring": SWITCHED_ON | {"dashboard": {"enabled": True}}}
    )


def scrape(namespace, of, port, secret=None):
    with namespace.forwarded_port(port, of) as address:
        connection, headers = HTTPConnection(address, timeout=WAIT_SECONDS), {}
        if secret:
            trust = ssl.create_default_context(cadata=secret["ca.crt"])
            connection = HTTPSConnection(address, timeout=WAIT_SECONDS, context=trust)
            login = base64.b64encode(f"{secret['username']}:{secret['password']}".encode()).decode()
            headers = {"Authorization": f"Basic {login}"}
        connection.request("GET", "/metrics", headers=headers)
        page = connection.getresponse().read().decode()
    run("promtool", "check", "metrics", stdin=page)
    return page


def check_rules(groups, folder):
    Path(folder, "rules.json").write_text(json.dumps({"groups": groups}))
    run("promtool", "check", "rules", f"{folder}/rules.json")


def test_every_page_passes_promtool_and_every_query_names_metrics_that_exist(plant, operator, tmp_path):
    chart, operator_chart = cluster_chart(), rendered(OPERATOR_CHART, "runnel-operator", VALUES)
    plant.apply("User", chart["User"]["metadata"]["name"], **chart["User"]["spec"])
    plant.apply("Stream", "rows", table="rows")
    plant.apply("Pipeline", "p", definition="copy := rows -> (store stream)")
    plant.apply("Topic", "t", mode="live", table="rows")
    plant.apply("ConsumerGroup", "workers", topics=["t"])
    # It has no rows to post, so it calls nobody.
    plant.apply("Topic", "quiet", mode="live", table="none")
    plant.apply("Sink", "out", topic="quiet", credentials="plant-root", http={"url": "http://127.0.0.1:1"})
    plant.await_ready("runnel", "--all")
    app = plant.start_app("plant-root", metrics_port="9090", acknowledge="local")
    app("write", "rows", stdin="n\n1\n2\n")
    await_value(lambda: app("buffer", "status")[0]["ForwardedRows"], 2)

    monitor = chart["ServiceMonitor"]["spec"]
    selector = ",".join(map("=".join, monitor["selector"]["matchLabels"].items()))
    [service] = plant.kubectl("get", "services", f"--selector={selector}", "--output=name").split()
    secret = plant.secret(monitor["endpoints"][0]["basicAuth"]["password"]["name"])
    pages = scrape(plant, service, 7421, secret) + scrape(plant, "pod/app", 9090)
    pages += "".join(scrape(operator, pod, 8080) for pod in operator.kubectl("get", "pods", "--output=name").split())
    assert 'runnel_subscription_lag_rows{topic="t",group="workers"} 2\n' in pages
    assert "runnel_buffer_forwarded_rows_total 2\n" in pages
    assert sorted(re.findall(r"^runnel_operator_leader (.*)", pages, re.MULTILINE)) == ["0", "1"]

    dashboard = json.loads(chart["ConfigMap"]["data"]["runnel.json"])
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel.get("targets", [])]
    scaler = yaml.safe_load((ROOT / "docs/examples/keda/workers.yaml").read_text())
    queries.append(scaler["spec"]["triggers"][0]["metadata"]["query"])
    rules = [
        {"record": f"query{n}", "expr": query.replace("$__rate_interval", "5m")} for n, query in enumerate(queries)
    ]
    groups = [{"name": "queries", "rules": rules}]
    groups += chart["PrometheusRule"]["spec"]["groups"] + operator_chart["PrometheusRule"]["spec"]["groups"]
    check_rules(groups, tmp_path)
    named = set(re.findall(r"runnel_\w+", json.dumps([groups, dashboard]))) - {"runnel_cluster"}
    # Only a Kafka Source has this one, and `test_sources.py` checks it.
    elsewhere = {"runnel_connector_lag_rows"}
    assert named - set(re.findall(r"^runnel_\w+", pages, re.MULTILINE)) == elsewhere
    documented = re.findall(r"^\| `(runnel_\w+)`", (ROOT / "docs/monitoring.md").read_text(), re.MULTILINE)
    assert set(documented) - elsewhere == set(re.findall(r"^# TYPE (\w+)", pages, re.MULTILINE))

    logs = (
        operator.logs(OPERATOR_PODS) + plant.kubectl("logs", "plant-0") + plant.kubectl("logs", "app", "-c", "runnel")
    )
    # A node prints its address, which is no log.
    events = [json.loads(line) for line in logs.splitlines() if not line.startswith("http")]
    assert {"leading", "serving"} <= {event["message"] for event in events}
    for policy in [chart["NetworkPolicy"], operator_chart["NetworkPolicy"]]:
        run("kubectl", "create", "--dry-run=server", "--filename=-", stdin=json.dumps(policy))


def test_lag_raises_an_alert_only_for_a_group_that_has_consumers(tmp_path):
    check_rules(cluster_chart()["PrometheusRule"]["spec"]["groups"], tmp_path)
    labels = {"namespace": "default", "runnel_cluster": "plant", "topic": "t"}

    def series(name, group, value):
        pairs = ",".join(f'{key}="{value}"' for key, value in (labels | {"group": group}).items())
        return {"series": f"runnel_subscription_{name}{{{pairs}}}", "values": f"{value}+0x20"}

    inputs = [series("lag_seconds", group, 900) for group in ["slow", "absent"]]
    inputs += [series("consumers", "slow", 1), series("consumers", "absent", 0)]
    alert = {
        "exp_labels": labels | {"group": "slow", "severity": "warning"},
        "exp_annotations": {"summary": "Group slow is 15m 0s behind on topic t."},
    }
    check = {"eval_time": "15m", "alertname": "RunnelConsumersLagging", "exp_alerts": [alert]}
    test = {"interval": "1m", "input_series": inputs, "alert_rule_test": [check]}
    (tmp_path / "test.json").write_text(json.dumps({"rule_files": ["rules.json"], "tests": [test]}))
    run("promtool", "test", "rules", str(tmp_path / "test.json"))


def test_any_dropped_row_raises_an_alert_and_corrected_rows_only_when_they_are_common(tmp_path):
    check_rules(cluster_chart()["PrometheusRule"]["spec"]["groups"], tmp_path)
    labels = {"namespace": "default", "runnel_cluster": "plant"}

    def series(kind, output, values):
        pairs = ",".join(f'{key}="{value}"' for key, value in (labels | {"output": output}).items())
        return {"series": f"runnel_pipeline_{kind}_rows_total{{{pairs}}}", "values": values}

    def check(name, output, severity, summary):
        alert = {
            "exp_labels": labels | {"output": output, "severity": severity},
            "exp_annotations": {"summary": summary},
        }
        return {"eval_time": "55m", "alertname": name, "exp_alerts": [alert]}

    inputs = [series("read", output, "0+100x60") for output in ["prompt", "tardy"]]
    inputs += [series("corrected", "prompt", "0+1x60"), series("corrected", "tardy", "0+50x60")]
    inputs += [series("dropped", "prompt", "0x50 1x10"), series("dropped", "tardy", "7x60")]
    dropping = "Output prompt is dropping late or failed rows. Its database's _rejected has them."
    correcting = "50% of the rows of tardy correct a result that has gone out. A longer lateness would wait for them."
    checks = [
        check("RunnelPipelineDroppingRows", "prompt", "warning", dropping),
        check("RunnelPipelineCorrectingRows", "tardy", "info", correcting),
    ]
    test = {"interval": "1m", "input_series": inputs, "alert_rule_test": checks}
    (tmp_path / "test.json").write_text(json.dumps({"rule_files": ["rules.json"], "tests": [test]}))
    run("promtool", "test", "rules", str(tmp_path / "test.json"))
