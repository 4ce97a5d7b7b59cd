# shellcheck shell=bash
# The strict site's cgroups: one subtree under each controller, and in it one folder for each node.

CGROUP_CONTROLLERS=(cpuacct cpuset memory devices freezer)
CGROUP_NAME=launcher-strict

has_cgroup_v1() {
  local controller
  for controller in "${CGROUP_CONTROLLERS[@]}"; do [[ -w /sys/fs/cgroup/$controller/tasks ]] || return 1; done
}

create_cgroup() { # PATH
  local controller setting
  for controller in "${CGROUP_CONTROLLERS[@]}"; do mkdir -p "/sys/fs/cgroup/$controller/$1"; done
  # A new cpuset is empty, and takes no process.
  for setting in cpuset.cpus cpuset.mems; do cat "/sys/fs/cgroup/cpuset/$setting" >"/sys/fs/cgroup/cpuset/$1/$setting"; done
}

own_cgroups() { find /sys/fs/cgroup/*/"$CGROUP_NAME" -depth -type d 2>/dev/null || true; }

# Whatever is still in them was started by the site's nodes.
remove_cgroups() {
  local folder
  for folder in $(own_cgroups); do
    if [[ -f $folder/freezer.state ]]; then echo THAWED >"$folder/freezer.state"; fi
    xargs --no-run-if-empty kill -KILL <"$folder/cgroup.procs" || true
    rmdir "$folder" || true
  done
  [[ -z $(own_cgroups) ]]
}
