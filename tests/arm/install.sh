#!/usr/bin/env bash
# Make, in a folder, what a JetPack 6 board has: Python 3.10 on aarch64, with requirements-jetson.txt and OpenCV 4.8.
# FOLDER/python then runs that Python under QEMU. It needs micromamba, on x86-64 Linux.
set -euo pipefail
folder=$(realpath -m "$1") uv=$2
type micromamba >/dev/null || { echo "This needs micromamba: https://mamba.readthedocs.io" >&2; exit 1; }
create="micromamba create --quiet --yes --override-channels --channel conda-forge"

rm -rf "$folder"
$create --prefix "$folder/qemu" qemu-execve-aarch64 sysroot_linux-aarch64=2.34
$create --prefix "$folder/board" --platform linux-aarch64 python=3.10

install=("$uv" pip install --quiet --python-version 3.10 --python-platform aarch64-manylinux_2_34
    --target "$folder/board/lib/python3.10/site-packages")
"${install[@]}" --only-binary :all: --requirements requirements-jetson.txt 'opencv-python-headless==4.8.*'
"${install[@]}" --no-deps --editable .

cat >"$folder/python" <<SCRIPT
#!/bin/sh
unset OPENBLAS_CORETYPE  # it would name a processor of the host's
# Orin's Cortex-A78AE has the instructions of the A76.
exec "$folder/qemu/bin/qemu-execve-aarch64" -cpu cortex-a76 -L "$folder/qemu/aarch64-conda-linux-gnu/sysroot" \\
    "$folder/board/bin/python3.10" "\$@"
SCRIPT
chmod +x "$folder/python"
