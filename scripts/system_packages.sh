#!/bin/sh
# Installs those of the named Debian or Ubuntu packages that are missing.
set -eu
if ! command -v apt-get >/dev/null; then
    echo "No apt-get here; make sure that you have the equivalents of: $*" >&2
    exit 0
fi
missing=
for package in "$@"; do
    dpkg-query -W -f '${Status}\n' "$package" 2>/dev/null | grep -q 'ok installed' || missing="$missing $package"
done
[ -n "$missing" ] || exit 0
[ "$(id -u)" = 0 ] && as_root= || as_root=sudo
echo "Installing system packages:$missing"
$as_root apt-get update -qq
$as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing >/dev/null
