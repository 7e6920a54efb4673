"""Speaks Kubernetes' gRPC protocols from their own definitions, with messages as JSON.

kubernetes.py cri SOCKET METHOD REQUEST   makes one call to a runtime
kubernetes.py kubelet SOCKET FILE         answers pod-resources List with the file
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
from google.protobuf import descriptor_pb2, json_format, message_factory

DEFINITIONS = (Path(sys.prefix) / "kubernetes.pb").read_bytes()
MESSAGES = message_factory.GetMessages(
    descriptor_pb2.FileDescriptorSet.FromString(DEFINITIONS).file
)


def call_runtime(socket, method, text):
    request = json_format.Parse(text, MESSAGES[f"runtime.v1.{method}Request"]())
    channel = grpc.insecure_channel(
        f"unix://{socket}", [("grpc.default_authority", "localhost")]
    )
    call = channel.unary_unary(f"/runtime.v1.RuntimeService/{method}")
    reply = call(request.SerializeToString(), timeout=60)
    response = MESSAGES[f"runtime.v1.{method}Response"].FromString(reply)
    print(json_format.MessageToJson(response))


def serve_as_kubelet(socket, file):
    def answer(_request, _context):
        response = MESSAGES["v1.ListPodResourcesResponse"]()
        return json_format.Parse(Path(file).read_text(), response).SerializeToString()

    methods = {"List": grpc.unary_unary_rpc_method_handler(answer)}
    handler = grpc.method_handlers_generic_handler("v1.PodResourcesLister", methods)
    server = grpc.server(ThreadPoolExecutor(1), [handler])
    server.add_insecure_port(f"unix://{socket}")
    server.start()
    print("listening", flush=True)
    server.wait_for_termination()


{"cri": call_runtime, "kubelet": serve_as_kubelet}[sys.argv[1]](*sys.argv[2:])
