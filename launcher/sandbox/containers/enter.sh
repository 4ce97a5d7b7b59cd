#!/usr/bin/env bash
# The first script inside a container that agent/containers/ started. It restores the variables and working folder.
#
#   enter.sh VARIABLES_FILE WORKDIR COMMAND...

while IFS= read -r -d '' sb_record; do export "${sb_record?}"; done <"$1" || exit
rm -f -- "$1"
echo $$ >"$1.pid" # for the agent, which passes signals on
unset APPTAINER_BIND SINGULARITY_BIND # an apptainer that the task starts would mount these too
cd -- "$2" || exit
# enroot closes every descriptor above 2, so the agent passed MPI's PMI socket as standard output. Move it back.
if [[ $PMI_FD =~ ^[0-9]+$ && -S /dev/fd/1 && ! -S /dev/fd/$PMI_FD ]]; then
  eval "exec $PMI_FD>&1 >&2"
fi
if [[ $sb_wants_entrypoint ]]; then
  unset sb_wants_entrypoint
  # shellcheck disable=SC2016  # the pid is written again, since an entrypoint may start its command as a child
  exec bash "${BASH_SOURCE[0]%/*}/entrypoint.sh" run bash -c 'echo $$ >"$0" && exec "$@"' "$1.pid" "${@:3}"
fi
exec "${@:3}"
