# shellcheck shell=bash
# The Docker engine and the image registry.

start_dockerd() {
  # dockerd trusts these files, and after a kill their pids may belong to anyone.
  is_running dockerd || rm -f "$CLUSTER/run/dockerd.pid" "$CLUSTER/run/docker/containerd/containerd.pid"
  start_daemon dockerd dockerd --config-file "$CLUSTER/etc/dockerd.json"
  wait_until dockerd docker version
}

start_registry() {
  start_daemon registry docker-registry serve "$CLUSTER/etc/registry.yml"
  wait_until registry port_is_open "${REGISTRY#*:}"
}

docker_up() {
  # No bridge and no firewall rules: the machine's network stays as it is.
  cat >"$CLUSTER/etc/dockerd.json" <<JSON
{
  "hosts": ["$DOCKER_HOST"],
  "data-root": "$CLUSTER/docker",
  "exec-root": "$CLUSTER/run/docker",
  "pidfile": "$CLUSTER/run/dockerd.pid",
  "containerd-namespace": "launcher-test",
  "bridge": "none",
  "iptables": false,
  "ip-forward": false,
  "ip-masq": false
}
JSON
  cat >"$CLUSTER/etc/registry.yml" <<YAML
version: 0.1
http: {addr: "$REGISTRY"}
storage:
  filesystem: {rootdirectory: "$CLUSTER/registry"}
  delete: {enabled: true}
YAML
  is_running registry || rm -rf "$CLUSTER/registry"
  start_registry
  if is_stopped dockerd; then
    start_dockerd
    remove_containers
  fi
}

remove_containers() {
  timeout 30 docker ps --all --quiet | xargs --no-run-if-empty timeout 60 docker rm --force --volumes >/dev/null
}

docker_down() {
  if is_running dockerd; then remove_containers || say "some containers could not be removed"; fi
  stop_daemon dockerd
  # dockerd can leave these mounted, and then the cluster's folder cannot be deleted.
  umount "$CLUSTER/run/docker/netns/default" "$CLUSTER/docker" 2>/dev/null || true
  stop_daemon registry
}
