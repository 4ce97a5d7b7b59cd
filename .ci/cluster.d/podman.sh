# shellcheck shell=bash
# Rootless Podman for the test user. It has no daemon: the launcher starts Podman's service by itself.

PODMAN_DATA=$CLUSTER/podman
PRETEND_GPU=/var/run/cdi/launcher-test.json # Podman 4 looks for devices in no folder of ours

as_podman_user() { (cd / && exec_as_test_user "$@"); }

podman_up() {
  local settings
  settings=$(home_of "$TEST_USER")/.config/containers
  install -d -m 755 -o "$TEST_USER" -g "$TEST_USER" "${settings%/*}" "$settings" "$PODMAN_DATA"
  write_home_file "$TEST_USER" .config/containers/storage.conf <<CONF
[storage]
driver = "overlay"
graphroot = "$PODMAN_DATA/storage"
CONF
  # The machine may have no systemd.
  write_home_file "$TEST_USER" .config/containers/containers.conf <<CONF
[containers]
log_driver = "k8s-file"
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
CONF
  write_home_file "$TEST_USER" .config/containers/registries.conf <<CONF
[[registry]]
location = "$REGISTRY"
insecure = true
CONF
  install -D -m 644 /dev/stdin "$PRETEND_GPU" <<JSON
{"cdiVersion": "0.5.0", "kind": "nvidia.com/gpu",
 "devices": [{"name": "GPU-pretend", "containerEdits": {"env": ["FROM_CDI=pretend"]}}]}
JSON
}

copy_to_podman() { # IMAGE...
  docker save "$@" | as_podman_user podman load --quiet
}

podman_down() {
  rm -f "$PRETEND_GPU"
  [[ -d $PODMAN_DATA/storage ]] || return 0
  as_podman_user timeout 60 podman rm --all --force --time 0 >/dev/null || say "some Podman containers could not be removed"
  # This ends the process that holds the user namespace, and with it Podman's mounts.
  as_podman_user podman system migrate || true
}
