# shellcheck shell=bash
# Read by the bash of `launcher shell`; see shell.sh.

history -s -- "$SANDBOX_COMMAND"
[[ ! $SANDBOX_HAS_SECRETS ]] || unset HISTFILE # one may be filled into the command
[[ $BASH_ENV != "${BASH_SOURCE[0]}" ]] || unset BASH_ENV
unset SANDBOX_COMMAND SANDBOX_HAS_SECRETS
