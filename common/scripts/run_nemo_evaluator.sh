#!/usr/bin/env bash
# Runs the user's commands around evaluate_with_nemo.py, in one shell, so that what they export counts.
#
#   run_nemo_evaluator.sh --pre-cmd=BASH --post-cmd=BASH ARGUMENT...

sb_before=${1#*=} sb_after=${2#*=} sb_arguments=("${@:3}")
sb_scripts=$(cd -- "${BASH_SOURCE[0]%/*}" && pwd)
set --

rm -f -- "$SANDBOX_OUTPUT/metrics.json" # an earlier attempt's

# shellcheck disable=SC2317  # the trap calls it
sb_end_early() {
  echo "pre_cmd failed or called exit (code $1), so the evaluation did not start" >&2
  exit $(($1 ? $1 : 1))
}

trap 'sb_end_early $?' EXIT
# shellcheck source=/dev/null
source <(printf '%s\n' "$sb_before") # not followed by `||`, which would disable a `set -e` in it
sb_status=$?
((sb_status == 0)) || exit "$sb_status"
trap - EXIT
set +eu # pre_cmd may have set them

# Older images have only the second name.
if ! sb_evaluator=$(type -P nemo-evaluator || type -P eval-factory); then
  echo "nemo-evaluator is not on PATH. Set slurm_config.container to the benchmark's image," \
    "or name the harness's package in reqs" >&2
  exit 127
fi
# The evaluator's own Python has PyYAML, which another one in the image may lack.
sb_python=$(type -P "${sb_evaluator%/*}/python3" || type -P python)

trap 'sb_stopped=1' TERM # wait while the evaluator shuts down
"$sb_python" "$sb_scripts/evaluate_with_nemo.py" "--program=$sb_evaluator" "${sb_arguments[@]}"
sb_status=$?
trap - TERM

(eval "$sb_after") || echo "post_cmd failed with exit code $?, which does not change the task's result" >&2
[[ $sb_stopped ]] && exit 143
exit "$sb_status"
