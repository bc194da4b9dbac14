#!/bin/sh
# Run a command in a network namespace that has only loopback, or as it is where none can be made.
for flags in --net "--net --map-root-user"; do
    if unshare $flags ip link set lo up 2>/dev/null; then
        exec unshare $flags sh -c 'ip link set lo up && exec "$@"' sh "$@"
    fi
done
echo "No network namespace can be made here. The services still listen on loopback only." >&2
exec "$@"
