# shellcheck shell=bash
# Images that act like the ones people use. Each is a folder in .ci/images, built on the CPU image.

LOOKALIKES=(ngc mamba mpi)

lookalike_image() { echo "launcher-test/$1:latest"; }

build_lookalike() { # NAME
  docker_build "$(lookalike_image "$1")" "$CPU_IMAGE" "$CI_DIR/images/$1"
  export_sqsh "$(lookalike_image "$1")" "$IMAGE_FILES/$1.sqsh"
  # The tests need no other .sif file, and each takes a while.
  if [[ $1 == mamba ]] && has_apptainer; then export_sif "$(lookalike_image "$1")" "$IMAGE_FILES/$1.sif"; fi
}

lookalike_variables() {
  local name
  for name in "${LOOKALIKES[@]}"; do
    echo "LAUNCHER_TEST_${name^^}_IMAGE=$(lookalike_image "$name")"
    echo "LAUNCHER_TEST_${name^^}_SQSH=$IMAGE_FILES/$name.sqsh"
  done
  if has_apptainer; then echo "LAUNCHER_TEST_MAMBA_SIF=$IMAGE_FILES/mamba.sif"; fi
}
