# shellcheck shell=bash
# The test images, made without a public registry, for Docker and as .sqsh and .sif files.

BASE_SYSTEM=$CLUSTER/base-system.tar
CA_BUNDLE=/etc/ssl/certs/ca-certificates.crt

debian_mirror() {
  # shellcheck disable=SC2016  # apt's own placeholder
  apt-get indextargets --no-release-info --format '$(REPO_URI)' 'Created-By: Packages' |
    grep -v security | grep -E '/debian/?$' | sed -n 1p
}

bootstrap_base_system() {
  local root=$CLUSTER/base-system mirror
  [[ -f $BASE_SYSTEM ]] && return
  mirror=$(debian_mirror) || die "apt's sources name no Debian mirror"
  rm -rf --one-file-system "$root"
  # In a mount namespace, so that a killed debootstrap leaves nothing mounted.
  unshare --mount debootstrap --variant=minbase --include=ca-certificates bookworm "$root" "$mirror"

  # pyxis unpacks the image for every job, so size is test time.
  printf 'path-exclude /usr/share/%s/*\n' doc info locale man >"$root/etc/dpkg/dpkg.cfg.d/small"
  echo force-unsafe-io >>"$root/etc/dpkg/dpkg.cfg.d/small"
  printf 'Acquire::Languages "none";\nDir::Cache::pkgcache "";\nDir::Cache::srcpkgcache "";\n' \
    >"$root/etc/apt/apt.conf.d/small"
  rm -rf "${root:?}"/{dev,usr/share/{doc,info,locale,man,zoneinfo/right},usr/lib/*/gconv,var/lib/apt/lists}/* \
    "$root"/var/cache/apt/{*.bin,archives/*.deb}

  tar --directory "$root" --create --file "$BASE_SYSTEM.partial" .
  mv "$BASE_SYSTEM.partial" "$BASE_SYSTEM"
  rm -rf --one-file-system "$root"
}

docker_build() { # TAG BASE CONTEXT
  # BuildKit would look for the base in a registry, and needs a client plug-in.
  DOCKER_BUILDKIT=0 docker build --force-rm --network host --tag "$1" --build-arg BASE="$2" "$3"
}

import_base_image() {
  local tar=$CLUSTER/base-image.tar extra=$CLUSTER/base-image
  # This machine's package servers may be signed by an authority that only it trusts.
  install -D -m 644 "$CA_BUNDLE" "$extra$CA_BUNDLE"
  printf '[global]\ncert = %s\n' "$CA_BUNDLE" >"$extra/etc/pip.conf"
  cp "$BASE_SYSTEM" "$tar"
  tar --delete --file "$tar" ".$CA_BUNDLE"
  tar --append --file "$tar" --directory "$extra" ".$CA_BUNDLE" ./etc/pip.conf
  docker import --change 'CMD ["bash"]' --change "ENV PATH=$SYSTEM_PATH" "$tar" "$BASE_IMAGE"
  rm -r "$tar" "$extra"
}

export_sqsh() { # IMAGE FILE
  local container
  rm -f "$2"
  if has_enroot; then
    # enroot's own conversion keeps the image's ENV and ENTRYPOINT.
    "${WITH_ENROOT_CONF[@]}" enroot import --output "$2" "dockerd://$1"
  else
    container=$(docker create "$1")
    docker export "$container" | sqfstar -quiet -no-progress -comp lz4 "$2"
    docker rm "$container"
  fi
  chmod 644 "$2"
}

export_sif() { # IMAGE FILE
  local archive=$CLUSTER/${2##*/}.tar
  docker save --output "$archive" "$1"
  "$CLUSTER/bin/apptainer" build --force --disable-cache --mksquashfs-args '-comp lz4' "$2" "docker-archive:$archive"
  rm "$archive"
}

export_image() { # IMAGE NAME
  export_sqsh "$1" "$IMAGE_FILES/$2.sqsh"
  if has_apptainer; then export_sif "$1" "$IMAGE_FILES/$2.sif"; fi
}

build_docker_images() {
  import_base_image
  docker_build "$CPU_IMAGE" "$BASE_IMAGE" "$CI_DIR/../containers/cpu"
  docker_build "$VENV_IMAGE" "$CPU_IMAGE" "$CI_DIR/venv-image"
}

# Changes with what goes into the images, and when one of them is lost.
images_fingerprint() {
  {
    (cd "$CI_DIR" && find cluster.d/{images,lookalikes}.sh images venv-image ../containers/cpu "$CA_BUNDLE" -type f -exec sha256sum {} +)
    docker images --quiet --no-trunc 'launcher-test/*'
    as_podman_user podman images --quiet --no-trunc 'launcher-test/*' 2>/dev/null || true
    find "$IMAGE_FILES" -type f -printf '%f %s\n'
    if has_enroot; then echo enroot; fi
    if has_apptainer; then echo apptainer; fi
  } | LC_ALL=C sort | sha256sum
}

images_up() {
  local name stamp=$CLUSTER/images.fingerprint
  has_apptainer || say "found neither apptainer nor micromamba; leaving Apptainer out"
  install -d -m 755 "$IMAGE_FILES"
  [[ -f $stamp && $(<"$stamp") == "$(images_fingerprint)" ]] && return
  say "building the test images"
  rm -f "$stamp"
  in_background docker-images build_docker_images
  join_step docker-images
  in_background cpu-image-files export_image "$CPU_IMAGE" cpu
  in_background venv-image-files export_image "$VENV_IMAGE" venv
  for name in "${LOOKALIKES[@]}"; do in_background "$name-image" build_lookalike "$name"; done
  join_step mamba-image
  copy_to_podman "$CPU_IMAGE" "$VENV_IMAGE" "$(lookalike_image mamba)" >/dev/null
  join_step ngc-image
  join_step mpi-image
  join_step cpu-image-files
  join_step venv-image-files
  images_fingerprint >"$stamp"
}
