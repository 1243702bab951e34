#!/usr/bin/env bash
# Run a command with a loopback and a shared memory of its own, so that its DDS can reach no real robot.
set -euo pipefail
export ROS_CONFINED=1 ROS_AUTOMATIC_DISCOVERY_RANGE=LOCALHOST ROS_LOG_DIR=/dev/shm/log
exec unshare --map-root-user --mount --net -- \
    sh -c 'PATH=$PATH:/usr/sbin ip link set lo up && mount -t tmpfs tmpfs /dev/shm && exec "$@"' sh "$@"
