# shellcheck shell=bash
# Debian 13's Slurm, unpacked into a folder and linked against the C library beside it.
# Unlike in a chroot, its jobs then see this machine's programs: the same Python, venvs and enroot as the tests.

STRICT_PACKAGES=(
  slurmctld slurmd slurmdbd slurm-client slurm-wlm-basic-plugins slurm-wlm-mysql-plugin libc6
  libslurm-dev # the headers that pyxis is built against
)
STRICT_ROOT=$STRICT/root

trixie_apt() { # FOLDER ARGUMENTS...: apt with a state of its own, so that the machine's stays as it is
  apt-get -qq -o "Dir::Etc::SourceList=$1/sources.list" -o Dir::Etc::SourceParts=/nonexistent -o "Dir::State=$1" \
    -o "Dir::Cache=$1" -o Acquire::Languages=none -o APT::Sandbox::User=root "${@:2}"
}

strict_libraries() { echo "$STRICT_ROOT"/usr/lib/*-linux-gnu; }

unpack_strict_slurm() {
  local apt=$STRICT/apt mirror package program libraries loader
  [[ -e $STRICT_ROOT/.whole ]] && return
  mirror=$(debian_mirror) || die "apt's sources name no Debian mirror"
  rm -rf "$apt" "$STRICT_ROOT"
  mkdir -p "$apt"/{lists,archives}/partial
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" >"$apt/sources.list"
  trixie_apt "$apt" update
  (cd "$apt" && trixie_apt "$apt" download "${STRICT_PACKAGES[@]}")
  for package in "$apt"/*.deb; do dpkg-deb --extract "$package" "$STRICT_ROOT"; done

  libraries=$(strict_libraries)
  loader=("$libraries"/ld-linux-*.so.*)
  for program in "$STRICT_ROOT"/usr/{bin,sbin}/*; do
    patchelf --print-interpreter "$program" >/dev/null 2>&1 || continue # a script
    if [[ ! -L $program ]]; then
      patchelf --set-interpreter "${loader[0]}" "$program"
      patchelf --force-rpath --set-rpath "$libraries/slurm-wlm:$libraries" "$program"
    fi
    ln -sf "$program" "$STRICT/bin/$(basename "$program" -wlm)"
  done
  # A plug-in's own search path would lead to this machine's Slurm and C library.
  find "$libraries/slurm-wlm" -type f -name '*.so' -exec patchelf --remove-rpath {} +
  rm -rf "$apt"
  touch "$STRICT_ROOT/.whole"
}
