# shellcheck shell=bash
# The image cache functions that launcher/images calls. Most need sb_select_image to have run first.

source "${BASH_SOURCE%/*}/../images/cache.sh"

# Downloads nothing. `recalled` is the cached image that the name stood for last time.
sb_report_location() {
  sb_locate_image && answer cached 1
  answer digest "$sb_digest"
  answer denial "$sb_denial"
  [[ $sb_digest ]] || { sb_recall_name && answer recalled "$sb_digest"; }
}

sb_name_if_cached() { # DIGEST
  mkdir -p -- "$sb_images/.work"
  sb_digest=$1
  sb_is_cached && sb_remember_name && answer cached 1
}

sb_report_import() { # DIGEST REFRESH [ARCHIVE]; with no ARCHIVE, it pulls from the registry
  sb_digest=$1 sb_refresh=$2
  if [[ $3 ]]; then sb_convert_archive "$3"; else sb_fetch_image; fi && answer digest "$sb_digest"
  answer error "$sb_complaint"
  answer stale "$sb_is_stale"
  [[ ! $3 ]] || rm -f -- "$3"
}

# Runs the import in its own process group, so that sb_stop_import can stop all of it.
sb_import() { # LOG ARGUMENT...; see sb_report_import
  { mkdir -p -- "${1%/*}" && : >"$1"; } || { answer error "${1%/*} cannot be written" && return; }
  set -m
  (set +m && sb_report_import "${@:2}") 2>>"$1" &
  echo $! >"$1.pid"
  wait
  rm -f -- "$1" "$1.pid"
}

sb_report_progress() { # LOG; the tools also print tables of statistics, which are left out
  answer line "$(grep -aE '^(\[?INFO|Copying|waiting)' -- "$1" | tail -n 1)"
}

sb_stop_import() { # LOG
  kill -TERM -- "-$(<"$1.pid")"
}

sb_report_link() { # LINK
  answer target "$(readlink -- "$1")"
}

sb_list_images() { # FOLDER
  local key digest name
  cd -- "$1" || return
  answer files "$(stat -c '%s %Y %n' -- *.sqsh *.sif)"
  for key in names/*; do
    { read -r digest && read -r name; } <"$key" && answer "$key" "$digest $name"
  done
}

# Also removes what killed imports left a day ago or more.
sb_remove_images() { # FOLDER FILE...
  local said key digest
  cd -- "$1" || return
  said=$(rm -f -- "${@:2}" 2>&1) || answer error "$said"
  for key in names/*; do
    read -r digest <"$key" && [[ ! -e ${digest#*:}-${key#*-} ]] && rm -f -- "$key"
  done
  find .work -mindepth 1 -maxdepth 1 -mtime +0 ! -name '*.lock' -exec chmod -R u+rwX {} + -exec rm -rf {} +
}
