# shellcheck shell=bash
# Apptainer, which Debian 12 does not package: the machine's own, or else conda-forge's.

has_apptainer() { [[ -x $CLUSTER/bin/apptainer ]]; }

install_apptainer() {
  local program prefix=$CLUSTER/apptainer
  has_apptainer && return
  rm -f "$CLUSTER/bin/apptainer"
  if ! program=$(command -v apptainer); then
    command -v micromamba >/dev/null || return 0
    rm -rf "$prefix"
    micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge apptainer
    program=$prefix/bin/apptainer
  fi
  # Made last, so that a killed install is done again.
  ln -s "$program" "$CLUSTER/bin/apptainer"
}
