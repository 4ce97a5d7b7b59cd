#!/usr/bin/env bash
# Runs a command that starts a container, with only the variables that the runtime needs.

# shellcheck source-path=SCRIPTDIR
source "${BASH_SOURCE[0]%/*}/variables.sh"
sb_keep_only_runtime_variables
exec "$@"
