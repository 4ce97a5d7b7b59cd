#!/usr/bin/env bash
# For `sandbox.entrypoint`, in an image that was converted to a file. Apptainer keeps the entrypoint
# in its runscript, and enroot in /etc/rc.
#
#   entrypoint.sh run COMMAND...      runs COMMAND through the entrypoint
#   entrypoint.sh check COMMAND...    under pyxis, which has run /etc/rc already, if there is one

if [[ $1 == run ]] && grep -qs '^OCI_ENTRYPOINT=' /.singularity.d/runscript; then
  SINGULARITY_NO_EVAL=1 exec /.singularity.d/runscript "${@:2}"
elif [[ ! -s /etc/rc ]]; then
  echo 'launcher: sandbox.entrypoint is set, but this image file records no entrypoint; remove that key, or convert the image again' >&2
  exit 1
elif [[ $1 == run ]]; then
  exec bash /etc/rc "${@:2}"
fi
exec "${@:2}"
