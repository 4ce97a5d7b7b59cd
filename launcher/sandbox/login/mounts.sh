# shellcheck shell=bash
# What `check` has to know about a folder that a task mounts.

# Lists its links, one on each line: the name, the destination and the destination's type, split by \037.
sb_inspect_mount() { # FOLDER DEPTH MOST_LINKS SECONDS
  local limit=()
  [[ -w $1 || ! -e $1 ]] || answer "unwritable $1" 1
  hash timeout 2>/dev/null && limit=(timeout "$4")
  answer "links $1" "$({
    "${limit[@]}" find "$1/" -maxdepth "$2" -type l -printf '%P\037%l\037%Y\n'
    # A home folder is searched one level deep, but its caches are often links to a larger disk.
    (($2 > 1)) || "${limit[@]}" find "$1/.cache" -mindepth 1 -maxdepth 2 -type l -printf '.cache/%P\037%l\037%Y\n'
  } 2>/dev/null | head -n "$3")"
}
