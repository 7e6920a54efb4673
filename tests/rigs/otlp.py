"""OTLP by OpenTelemetry's own definitions.

otlp.py decode FILE               a request as JSON: its resource, and its metrics by name
otlp.py reject FILE COUNT CAUSE   writes a partial success
"""

import gzip
import json
import sys
from pathlib import Path

from google.protobuf.json_format import MessageToJson
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2 as service


def flatten_attributes(message):
    if "attributes" in message:
        pairs = message["attributes"]
        message["attributes"] = {p["key"]: p["value"]["stringValue"] for p in pairs}
    return message


def decode(file):
    body = gzip.decompress(Path(file).read_bytes())
    text = MessageToJson(service.ExportMetricsServiceRequest.FromString(body))
    [resource] = json.loads(text, object_hook=flatten_attributes)["resourceMetrics"]
    [scope] = resource["scopeMetrics"]
    metrics = {metric["name"]: metric for metric in scope["metrics"]}
    print(json.dumps({"resource": resource["resource"]["attributes"], **metrics}))


def reject(file, count, cause):
    partial = {"rejected_data_points": int(count), "error_message": cause}
    answer = service.ExportMetricsServiceResponse(partial_success=partial)
    Path(file).write_bytes(answer.SerializeToString())


if __name__ == "__main__":
    {"decode": decode, "reject": reject}[sys.argv[1]](*sys.argv[2:])
