# shellcheck shell=bash disable=SC2034,SC2154  # tests/sandbox/test_variables.py checks the sb_* variables
# Decides whether a failed start was a fault of the site (a node or the runtime), and so is worth a restart.

# Only messages that certainly mean a site fault. Anything else, such as a missing image, is reported to the user.
sb_site_signs=(
  'File already exists: .*pyxis_' 'container name .* is already in use'
  'No space left on device' 'Input/output error' 'Stale file handle' 'Transport endpoint is not connected'
  'Task launch for .* failed on node' 'Job credential (expired|revoked)'
  'Unable to (create step|confirm allocation) .*(Socket timed out|Unable to contact|Communication connection)'
  'nvidia-container-cli: .*(driver/library version mismatch|unknown error|driver rpc error)'
  'temporary folder .* cannot be (made|written)' 'no free port was found'
)

sb_find_site_host() { # LOG; sets sb_site_host. srun names the node whose rank failed first
  local pattern='failed on node ([^: ]+)|srun: error: ([^: ]+): tasks? [0-9]'
  sb_site_host=$HOSTNAME
  if sb_read_field "$sb_attempt_dir/failure" host; then
    sb_site_host=$sb_value
  elif [[ $(grep -saE -m 1 -- "$pattern" "$1") =~ $pattern ]]; then
    sb_site_host=${BASH_REMATCH[1]}${BASH_REMATCH[2]}
  fi
}

# After a failure. Sets sb_site_fault to the line that shows a fault of the site, or to nothing.
sb_find_site_fault() {
  local step folder=$sb_attempt_dir
  sb_site_fault='' sb_site_host=''
  sb_read_field "$sb_attempt_dir/failure" step
  step=${sb_value:-command}
  [[ $step == command ]] || folder+=/services/$step
  sb_read_field "$sb_attempt_dir/failure" cause
  case $sb_value in
    launch | service) sb_step_lacks_a_rank "$step" "$folder" || return 0 ;;
    setup) sb_read_field "$sb_attempt_dir/failure" rank || return 0 ;; # with no rank, the job folder is at fault and not a node
    *) return 0 ;;
  esac
  sb_read_field "$sb_attempt_dir/failure" reason
  sb_site_fault=$(printf '%s\n' "$sb_value" | grep -sahE -m 1 "${sb_site_signs[@]/#/--regexp=}" -- - "$folder/launch.log")
  sb_site_fault=${sb_site_fault%%$'\n'*}
  [[ ! $sb_site_fault ]] || sb_find_site_host "$folder/launch.log"
}
