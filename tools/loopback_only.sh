#!/bin/sh
# Runs a command in a network namespace that has only loopback, and ends whatever it leaves running. Linux only.
# Ray needs this: it listens on every interface, and probes outside addresses to find its own and its cloud.
set -eu
export RAY_USAGE_STATS_ENABLED=0
# What `ip link set lo up` does, without needing iproute2.
up='import fcntl, socket, struct; fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))'
exec unshare --map-root-user --net --pid --mount-proc --fork --kill-child \
    sh -c 'python3 -c "$0" && "$@"; exit $?' "$up" "$@"
