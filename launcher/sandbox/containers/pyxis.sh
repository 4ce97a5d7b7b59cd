# shellcheck shell=bash disable=SC2034,SC2154  # sb_* variables are shared with container.sh
# Only for `container.sh keep`. pyxis unpacks the image itself (see hold/images.sh), but never removes a named container.

sb_preferred_root='' sb_program=enroot

sb_create_container() { :; }

sb_remove_container() {
  enroot list | grep -E "^pyxis_([0-9]+_)?kept-${sb_name##*-kept-}\$" | xargs -r enroot remove --force --
}
