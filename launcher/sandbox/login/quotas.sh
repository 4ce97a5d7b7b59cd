# shellcheck shell=bash
# For `launcher check`: limits of the site that a run would hit only later.

sb_report_inodes() { # FOLDER
  local folder=$1
  until [[ -e $folder || ! $folder ]]; do folder=${folder%/*}; done
  answer df "$(df -Pi -- "${folder:-/}" 2>/dev/null)"
  # Both print: file system, blocks, quota, limit, grace, files, quota, limit, grace.
  answer quota "$(
    lfs quota -q -u "$UID" "${folder:-/}" 2>/dev/null ||
      quota --no-wrap --raw-grace --filesystem-list "$(stat --format=%m -- "${folder:-/}")" 2>/dev/null
  )"
}

# Reports ENROOT_DATA_PATH unexpanded, because expanding it as enroot does would run any commands in it.
sb_report_enroot_data() {
  local program name value path=
  program=$(command -v enroot) || return 0
  program=${program%/bin/enroot}
  while read -r name value; do
    [[ $name == ENROOT_DATA_PATH ]] && path=$value
  done < <(cat -- "${ENROOT_SYSCONF_PATH:-${program%/usr}/etc/enroot}/enroot.conf" 2>/dev/null)
  answer path "${ENROOT_DATA_PATH:-${path:-${XDG_DATA_HOME:-$HOME/.local/share}/enroot}}"
}
