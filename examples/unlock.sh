#!/bin/sh
# A stand-in for the program that drives a door. `actonce worker exec` runs it once per command, with
# the params as JSON on standard input. Each run adds a line to unlocks.log in the current folder.
#
# Exit 0: it acted. 64: it refused. 65: it failed. 75: nothing reached the device. Any other: unknown.
set -eu

if [ "$ACTONCE_TYPE" != door.unlock ]; then
    echo "This door can only do door.unlock." >&2
    exit 64
fi

printf '%s unlocked by %s\n' "$ACTONCE_DEVICE_ID" "$ACTONCE_COMMAND_ID" >>unlocks.log
echo '{"unlocked": true}'
