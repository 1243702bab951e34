#!/usr/bin/env bash
# Unpack Debian 13's Python, OpenCV and GStreamer into a folder, since pip's OpenCV has no GStreamer.
# It needs apt and Debian's keyring but not root, and changes nothing outside the folder. FOLDER/python runs it.
set -euo pipefail

mkdir -p "$1"/apt/{lists,archives}/partial
folder=$(realpath "$1") root=$(realpath "$1")/root
keyring=/usr/share/keyrings/debian-archive-keyring.gpg
echo "deb [signed-by=$keyring] ${DEBIAN_MIRROR:-http://deb.debian.org/debian} trixie main" >"$folder/apt/sources.list"
touch "$folder/apt/status"
apt=(
    apt-get --quiet=2 -o Dir::State="$folder/apt" -o Dir::State::status="$folder/apt/status" -o Dir::Cache="$folder/apt"
    -o Dir::Etc::SourceList="$folder/apt/sources.list" -o Dir::Etc::SourceParts=- -o APT::Sandbox::User="$(id -un)"
)
"${apt[@]}" update
"${apt[@]}" install --download-only --no-install-recommends \
    python3-{opencv,pytest,filelock} gstreamer1.0-plugins-{base,good}
printf '%s\0' "$folder"/apt/archives/*.deb | xargs -0 -P2 -I{} dpkg-deb --extract {} "$root"
rm -r "$folder/apt"

lib=$root/usr/lib/$(uname -m)-linux-gnu
cat >"$folder/python" <<END
#!/bin/sh
export PYTHONHOME="$root/usr" GST_PLUGIN_SYSTEM_PATH="$lib/gstreamer-1.0" GST_REGISTRY="$folder/registry" GST_REGISTRY_FORK=no
exec "$(echo "$lib"/ld-linux*)" --library-path "$lib:$lib/blas:$lib/lapack:$lib/pulseaudio:$root/usr/lib" "$root/usr/bin/python3" "\$@"
END
chmod +x "$folder/python"
