#!/usr/bin/env bash
# Build vision_msgs into an environment that has requirements.txt. It needs cmake and g++.
set -euo pipefail
prefix=$(realpath "$1")
export PATH=$prefix/bin:$PATH AMENT_PREFIX_PATH=$prefix

# The wheels' CMake files name the Python of the machine that built them.
base=$(python -c 'import sys; print(sys.base_prefix)')
find "$prefix"/share/*/cmake -type f -exec sed -i -E \
    "s#/opt/python/[^/]+/include#$base/include#g; s#/opt/python/[^/]+/lib#$prefix/lib#g" {} +

log=$prefix/vision_msgs.log
{
    cmake -S "$(dirname "$0")/vision_msgs" -B "$prefix/build" -DBUILD_TESTING=OFF \
        -DCMAKE_PREFIX_PATH="$prefix" -DCMAKE_INSTALL_PREFIX="$prefix" -DPython3_EXECUTABLE="$prefix/bin/python" &&
        cmake --build "$prefix/build" --parallel 2 --target install
} >"$log" 2>&1 || { cat "$log"; exit 1; }
