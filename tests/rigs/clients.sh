#!/bin/sh
# Puts real clients under target/clients, for the tests to check our output with. Needs apt and pip.
set -eu
cd "$(dirname "$0")/../.."
mkdir -p target/clients
cd target/clients

# Unpacked and not installed, since the package would start a server.
if [ ! -x prometheus/usr/bin/prometheus ]; then
    apt-get download prometheus
    dpkg-deb --extract prometheus_*.deb prometheus
    rm prometheus_*.deb
fi

[ -x python/bin/pip ] || python3 -m venv python
# mesos.interface names dependencies that only Python 2 needs.
python/bin/pip install --quiet --disable-pip-version-check --no-deps \
    mesos.interface==1.7.2 protobuf==3.20.3 six prometheus-client==0.21.1 ruff==0.12.0
python/bin/pip install --quiet --disable-pip-version-check mypy==2.5.0

# Apart, since it needs a later protobuf.
[ -x arvados/bin/pip ] || python3 -m venv arvados
arvados/bin/pip install --quiet --disable-pip-version-check crunchstat-summary==3.2.1
