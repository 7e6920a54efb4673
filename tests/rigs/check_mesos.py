"""Parses /monitor/statistics on stdin with Mesos's own schema, and prints how many elements fit."""

import json
import sys

from google.protobuf import json_format
from mesos.interface import mesos_pb2

elements = json.load(sys.stdin)
for element in elements:
    statistics = json_format.ParseDict(
        element["statistics"], mesos_pb2.ResourceStatistics()
    )
    if not statistics.IsInitialized():
        sys.exit(f"a required field is missing from {element}")
print(len(elements))
