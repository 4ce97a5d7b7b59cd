# shellcheck shell=bash
# Images that act like the ones people use. Each is a folder in .ci/images, built on the CPU image.

LOOKALIKES=(ngc mamba mpi)

lookalike_image() { echo "launcher-test/$1:latest"; }

build_lookalike() { # NAME
  docker_build "$(lookalike_image "$1")" "$CPU_IMAGE" "$CI_DIR/images/$1"
  export_image "$(lookalike_image "$1")" "$1"
}

lookalike_variables() {
  local name
  for name in "${LOOKALIKES[@]}"; do
    echo "LAUNCHER_TEST_${name^^}_IMAGE=$(lookalike_image "$name")"
    echo "LAUNCHER_TEST_${name^^}_SQSH=$IMAGE_FILES/$name.sqsh"
    if has_apptainer; then echo "LAUNCHER_TEST_${name^^}_SIF=$IMAGE_FILES/$name.sif"; fi
  done
}
