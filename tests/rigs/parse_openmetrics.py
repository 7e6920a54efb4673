"""Parses stdin with the Python client's strict OpenMetrics parser, and prints the samples as JSON."""

import json
import sys

from prometheus_client.openmetrics.parser import text_string_to_metric_families

families = text_string_to_metric_families(sys.stdin.buffer.read().decode())
samples = [
    {"name": sample.name, "type": family.type, "labels": sample.labels}
    for family in families
    for sample in family.samples
]
json.dump(samples, sys.stdout)
