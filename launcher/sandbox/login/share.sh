# shellcheck shell=bash disable=SC2034,SC2154  # tests/sandbox/test_variables.py checks the sb_* variables
# Giving a new run the outputs of an earlier one, so that neither can change the other's.

source "${BASH_SOURCE%/*}/../lib/delete.sh"
source "${BASH_SOURCE%/*}/../lib/results.sh"

sb_copy() { # SOURCE TARGET [REFLINK]
  cp -dR --preserve=mode,timestamps,links "--reflink=${3:-auto}" -T -- "$1" "$2"
}

# Hard-links large files and makes them read-only. A writable file that already has several links is copied instead: it
# may belong to a data set, whose permissions we must not change.
sb_link_large_files() ( # SOURCE TARGET
  set -o pipefail
  ours=("${sb_large[@]}" \( -links 1 -o ! -perm /222 \))
  cd -- "$1" && mkdir -- "$2" && find . -type d -print0 | (cd -- "$2" && xargs -0 mkdir -p --) &&
    find . ! -type d ! \( "${ours[@]}" \) -exec cp -dR --preserve=mode,timestamps --parents -t "$2" -- {} + &&
    find . "${ours[@]}" -perm /222 -exec chmod a-w -- {} + &&
    find . "${ours[@]}" -exec cp -l --parents -t "$2" -- {} + &&
    find . -depth -type d ! -perm -755 -printf '%m\0%p\0' | (cd -- "$2" && xargs -0rn2 chmod)
)

# Sets sb_is_linked if the two now have files in common.
sb_share() { # SOURCE TARGET HAS_LARGE_FILES
  sb_is_linked=
  if [[ $3 ]]; then
    sb_copy "$1" "$2" always && return
    sb_delete_tree "$2" && sb_link_large_files "$1" "$2" && sb_is_linked=1 && return
    sb_delete_tree "$2" || return
  fi
  sb_copy "$1" "$2"
} 2>/dev/null

# Rewrites absolute symlinks that would still point into the earlier run. The names are paths under scratch/.
sb_repoint_links() { # FOLDER OLD_JOB_FOLDER OLD_NAME NEW_NAME
  local link aim scratch
  while IFS= read -r -d '' link && IFS= read -r -d '' aim; do
    case $aim in
      "$2"/code/*)
        [[ ! -e $aim ]] || { rm -- "$link" && sb_copy "$aim" "$link"; } || return
        continue
        ;;
      "$2"/scratch/*) scratch=$sb_new/scratch aim=${aim#"$2"/scratch/} ;;
      /scratchspace/*) scratch=/scratchspace aim=${aim#/scratchspace/} ;;
      *) continue ;;
    esac
    [[ $aim/ != "$3"/* ]] || aim=$4${aim#"$3"}
    ln -sfn -- "$scratch/$aim" "$link" || return
  done < <(find "$1" -type l -lname '/*' -printf '%p\0%l\0')
}

# Root can write to a read-only file, so a task that runs as root on the host needs copies.
sb_copy_linked_files() { # FOLDER
  local file
  while IFS= read -r -d '' file; do
    cp -p -- "$file" "$sb_new/.copy" && mv -f -- "$sb_new/.copy" "$file" || return
  done < <(find "$1" "${sb_large[@]}" -links +1 -print0)
}
