#!/bin/sh
# The action that `actonce worker check` asks for:
#   actonce worker check -- actonce worker exec -- examples/check-action.sh
set -eu

echo "$ACTONCE_COMMAND_ID" >>"$ACTONCE_CHECK_ACTIONS"
if [ "$ACTONCE_TYPE" = check.slow ]; then
    sleep 1
fi
