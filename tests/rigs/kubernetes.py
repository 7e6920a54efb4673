"""Speaks Kubernetes' gRPC protocols from their own definitions, with messages as JSON.

kubernetes.py cri SOCKET METHOD REQUEST   makes one call to a runtime
kubernetes.py kubelet SOCKET FILE         answers pod-resources List with the file
kubernetes.py runtime SOCKET FILE         answers CRI's lists and statuses from the file

A runtime's file has `sandboxes` and `containers`. Each has the fields of its list entry
and of its status, its verbose `info`, and `hangs` if its status never comes.
"""

import json
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, json_format, message_factory

Handler = Callable[[bytes, grpc.ServicerContext], bytes]

DEFINITIONS = (Path(sys.prefix) / "kubernetes.pb").read_bytes()
MESSAGES = message_factory.GetMessages(
    descriptor_pb2.FileDescriptorSet.FromString(DEFINITIONS).file
)


def call_runtime(socket: str, method: str, text: str) -> None:
    request = json_format.Parse(text, MESSAGES[f"runtime.v1.{method}Request"]())
    channel = grpc.insecure_channel(
        f"unix://{socket}", [("grpc.default_authority", "localhost")]
    )
    call = channel.unary_unary(f"/runtime.v1.RuntimeService/{method}")
    reply = call(request.SerializeToString(), timeout=60)
    response = MESSAGES[f"runtime.v1.{method}Response"].FromString(reply)
    print(json_format.MessageToJson(response))


def serve(socket: str, service: str, handlers: dict[str, Handler]) -> None:
    methods = {
        name: grpc.unary_unary_rpc_method_handler(handler)
        for name, handler in handlers.items()
    }
    handler = grpc.method_handlers_generic_handler(service, methods)
    server = grpc.server(ThreadPoolExecutor(16), [handler])
    server.add_insecure_port(f"unix://{socket}")
    server.start()
    print("listening", flush=True)
    server.wait_for_termination()


def serve_as_kubelet(socket: str, file: str) -> None:
    def answer(_request: bytes, _context: grpc.ServicerContext) -> bytes:
        response = MESSAGES["v1.ListPodResourcesResponse"]()
        return json_format.Parse(Path(file).read_text(), response).SerializeToString()

    serve(socket, "v1.PodResourcesLister", {"List": answer})


def serve_as_runtime(socket: str, file: str) -> None:
    def listed(kind: str) -> list[Any]:
        return json.loads(Path(file).read_text())[kind]

    def status(kind: str, wanted: str) -> dict[str, Any]:
        found = next(item for item in listed(kind) if item["id"] == wanted)
        if found.get("hangs"):
            threading.Event().wait()
        return {"status": found, "info": {"info": json.dumps(found.get("info", {}))}}

    replies: dict[str, Callable[[Any], dict[str, Any]]] = {
        "Version": lambda _: {"runtimeName": "containerd"},
        "ListPodSandbox": lambda _: {"items": listed("sandboxes")},
        "ListContainers": lambda _: {"containers": listed("containers")},
        "PodSandboxStatus": lambda asked: status("sandboxes", asked.pod_sandbox_id),
        "ContainerStatus": lambda asked: status("containers", asked.container_id),
    }

    def answer(method: str, request: bytes, _context: grpc.ServicerContext) -> bytes:
        asked = MESSAGES[f"runtime.v1.{method}Request"].FromString(request)
        reply = replies[method](asked)
        if not getattr(asked, "verbose", False):
            reply.pop("info", None)
        response = MESSAGES[f"runtime.v1.{method}Response"]()
        json_format.ParseDict(reply, response, ignore_unknown_fields=True)
        return response.SerializeToString()

    handlers: dict[str, Handler] = {name: partial(answer, name) for name in replies}
    serve(socket, "runtime.v1.RuntimeService", handlers)


COMMANDS: dict[str, Callable[..., None]] = {
    "cri": call_runtime,
    "kubelet": serve_as_kubelet,
    "runtime": serve_as_runtime,
}
COMMANDS[sys.argv[1]](*sys.argv[2:])
