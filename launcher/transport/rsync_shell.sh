# shellcheck shell=bash
# rsync's remote shell. A login that prints a banner would corrupt rsync's protocol, so the far
# side first prints a mark, and everything up to it is dropped. $0 is rsync's name for the host.

mark=sandbox-launcher-rsync-begins
declare -a ssh="($LAUNCHER_SSH)"
"${ssh[@]}" "echo $mark; exec $*" | {
  while IFS= read -r line && [[ $line != *"$mark" ]]; do :; done
  exec cat
}
exit "${PIPESTATUS[0]}"
