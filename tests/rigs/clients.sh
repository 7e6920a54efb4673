#!/bin/bash
# Puts real clients and peers under target/clients, for the tests to check our output with. Needs apt and pip.
set -euo pipefail
cd "$(dirname "$0")/../.."
mkdir -p target/clients
cd target/clients

# Runs apt-get on one suite of this machine's own Debian mirror, and leaves the machine's lists alone.
apt_get_from() {
    local type=$1 suite=$2 mirror
    # shellcheck disable=SC2016 # apt's own fields
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
    mkdir -p apt/{lists/partial,none}
    echo "$type [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main" >apt/sources.list
    local apt_get=(apt-get -qq -o "Dir::Etc::SourceList=$PWD/apt/sources.list" -o "Dir::Etc::SourceParts=$PWD/apt/none"
        -o "Dir::State::Lists=$PWD/apt/lists" -o "Dir::Cache=$PWD/apt" -o "APT::Sandbox::User=$(id -un)")
    "${apt_get[@]}" update
    "${apt_get[@]}" "${@:3}"
    rm -r apt
}

# Unpacked and not installed, since each package would start a server.
unpack() {
    local package=$1 suite=$2
    [ ! -x "$package/usr/bin/$package" ] || return 0
    apt_get_from deb "$suite" download "$package"
    dpkg-deb --extract "$package"_*.deb "$package"
    rm "$package"_*.deb
}
unpack prometheus bookworm
unpack prometheus-node-exporter bookworm
unpack cadvisor bullseye
unpack docker-registry bookworm
# Debian builds Prometheus without its OTLP receiver.
unpack victoria-metrics trixie

[ -x python/bin/pip ] || python3 -m venv python
# mesos.interface names dependencies that only Python 2 needs.
python/bin/pip install --quiet --disable-pip-version-check --no-deps \
    mesos.interface==1.7.2 protobuf==3.20.3 six prometheus-client==0.21.1 ruff==0.12.0
python/bin/pip install --quiet --disable-pip-version-check mypy==2.5.0

# Apart, since they need later versions of protobuf.
[ -x arvados/bin/pip ] || python3 -m venv arvados
arvados/bin/pip install --quiet --disable-pip-version-check crunchstat-summary==3.2.1
[ -x grpc/bin/pip ] || python3 -m venv grpc
grpc/bin/pip install --quiet --disable-pip-version-check grpcio-tools==1.86.0 opentelemetry-proto==1.46.2

# Kubernetes' own definitions of CRI and of the kubelet's pod-resources service.
if [ ! -f grpc/kubernetes.pb ]; then
    apt_get_from deb-src bookworm source --download-only kubernetes
    mkdir -p protos
    tar -xf kubernetes_*.orig.tar.* -C protos --strip-components 1 --wildcards '*.proto'
    grpc/bin/python -m grpc_tools.protoc -I protos/staging/src/k8s.io -I protos/vendor --include_imports -o grpc/kubernetes.pb \
        cri-api/pkg/apis/runtime/v1/api.proto kubelet/pkg/apis/podresources/v1/api.proto
    rm -r kubernetes_* protos
fi

# Independent clients of an OCI registry.
[ -x oci/bin/cosign ] ||
    micromamba create --yes --quiet --prefix "$PWD/oci" --override-channels --channel conda-forge 'cosign=3' 'oras=1'
