#!/bin/bash
# image.sh BINARY [TAG]: builds the container image, by default as gaugelet:VERSION.
set -euo pipefail
umask 022
tag=${2:-gaugelet:$("$1" --version | cut -d' ' -f2)}
context=$(mktemp -d)
trap 'rm -rf "$context"' EXIT

# The group may write too, so that the image runs as any user.
install -d -m 775 "$context"/writable/{cache,lib}/gaugelet
install -D --strip "$1" "$context/root/usr/bin/gaugelet"
libraries=$(ldd "$1" | grep -o '/[^ ]*')
libc=$(dirname "$(grep /libc.so <<<"$libraries")")
# NVML needs libdl, libpthread and librt. An older glibc needs the libnss files to look up names.
# shellcheck disable=SC2086 # a word for each library
for file in $libraries "$libc"/{libdl.so.2,libpthread.so.0,librt.so.1,libnss_{dns,files}.so.2} \
    /etc/ssl/certs/ca-certificates.crt /usr/share/doc/{libc6,libgcc-s1}/copyright; do
    [ ! -e "$file" ] || (cd / && cp --dereference --parents "${file#/}" "$context/root")
done
cp "$(dirname "$0")/Dockerfile" "$context"
docker build --quiet --force-rm --tag "$tag" "$context" >/dev/null
echo "$tag"
