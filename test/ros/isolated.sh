#!/bin/sh
# Runs a command with DDS kept on this host: in a network namespace of its own, if allowed.
export ROS_DOMAIN_ID=$(($$ % 100))
if unshare -n ip link set lo up 2>/dev/null; then
    exec unshare -n sh -c 'ip link set lo up multicast on && exec "$@"' sh "$@"
fi
ROS_AUTOMATIC_DISCOVERY_RANGE=LOCALHOST exec "$@"
