# shellcheck shell=bash
# Read by the bash of `launcher shell`; see shell.sh.

[[ ${SANDBOX_COMMAND+set} ]] || return 0 # in a bash that it has started
history -s -- "$SANDBOX_COMMAND"
[[ ! $SANDBOX_HAS_SECRETS ]] || unset HISTFILE # one may be filled into the command
unset SANDBOX_COMMAND SANDBOX_HAS_SECRETS
