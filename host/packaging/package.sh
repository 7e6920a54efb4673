#!/bin/bash
# package.sh BINARY DIRECTORY: makes a tarball, and a .deb where there is dpkg-deb. It needs no root.
set -euo pipefail
umask 022
binary=$(realpath "$1")
mkdir -p "$2"
out=$(realpath "$2")
cd "$(dirname "$0")"
repository=$(realpath ../..)
version=$("$binary" --version | cut -d' ' -f2)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# The licences of the crates in the binary require that their notices ship with it.
third_party_notices() {
    local name release licence
    cargo tree --quiet --locked --package gaugelet --edges normal,no-proc-macro --prefix none --format '{p} {l}' |
        grep -v '^gaugelet\|(\*)$' | sort -u | while read -r name release licence; do
        printf '\n==== %s %s: %s\n' "$name" "$release" "$licence"
        find "${CARGO_HOME:-$HOME/.cargo}"/registry/src/*/"$name-${release#v}" -maxdepth 1 -type f \
            \( -iname 'licen[cs]e*' -o -iname 'notice*' -o -iname 'copying*' \) -exec cat {} +
    done
}

name=gaugelet-$version-$(uname -m)-linux
tree=$work/$name
share=$tree/share
mkdir -p "$tree"/{bin,etc/gaugelet/plugins,lib/systemd/system} \
    "$share"/{bash-completion/completions,zsh/site-functions,fish/vendor_completions.d,doc/gaugelet}
install --strip "$binary" "$tree/bin/gaugelet"
cp config.toml "$tree/etc/gaugelet/"
cp gaugelet.service "$tree/lib/systemd/system/"
"$binary" completions bash >"$share/bash-completion/completions/gaugelet"
"$binary" completions zsh >"$share/zsh/site-functions/_gaugelet"
"$binary" completions fish >"$share/fish/vendor_completions.d/gaugelet.fish"
"$binary" man-pages "$share/man/man1"
gzip -9n "$share"/man/man1/*
cp -r "$repository"/{*.md,LICENSE,docs} "$share/doc/gaugelet/"
third_party_notices | gzip -9n >"$share/doc/gaugelet/third-party-notices.gz"
chmod -R u=rwX,go=rX "$tree"
tar -C "$work" --owner=0 --group=0 --numeric-owner --sort=name -czf "$out/$name.tar.gz" "$name"
echo "$out/$name.tar.gz"

if ! command -v dpkg-deb >/dev/null; then
    echo "no .deb is made, since this machine has no dpkg-deb" >&2
    exit
fi
deb=$work/deb
mkdir -p "$deb"/{DEBIAN,usr}
mv "$tree"/{bin,share} "$deb/usr/"
mv "$tree"/{etc,lib} "$deb/"
mv "$deb"/usr/share/zsh/{site-functions,vendor-completions}
ln -sf ../../common-licenses/Apache-2.0 "$deb/usr/share/doc/gaugelet/LICENSE"
echo 'Gaugelet is under the Apache License 2.0: see /usr/share/common-licenses/Apache-2.0.
The notices of the libraries in it are in third-party-notices.gz.' >"$deb/usr/share/doc/gaugelet/copyright"
install debian/* "$deb/DEBIAN/"
echo /etc/gaugelet/config.toml >"$deb/DEBIAN/conffiles"
(cd "$deb" && find lib usr -type f -exec md5sum {} + >DEBIAN/md5sums)
architecture=$(dpkg --print-architecture)
cat >"$deb/DEBIAN/control" <<CONTROL
Package: gaugelet
Version: $version
Architecture: $architecture
Maintainer: ${DEBFULLNAME:-Gaugelet} <${DEBEMAIL:-root@localhost}>
Installed-Size: $(du -sk "$deb" | cut -f1)
Depends: libc6 (>= $(objdump -T "$binary" | grep -o 'GLIBC_[0-9.]*' | cut -d_ -f2 | sort -V | tail -1)), libgcc-s1
Recommends: ca-certificates
Section: admin
Priority: optional
Description: container and GPU metrics from sandboxed WebAssembly plugins
 Gaugelet reads cgroups, container runtimes, NVML and the network, and serves or
 pushes the metrics that its plugins make of them.
CONTROL
dpkg-deb --root-owner-group -Zgzip --build "$deb" "$out/gaugelet_${version}_$architecture.deb" >/dev/null
echo "$out/gaugelet_${version}_$architecture.deb"
