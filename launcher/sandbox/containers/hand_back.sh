#!/usr/bin/env bash
# Runs as root after a task with a different `docker_user`, and makes the caller the owner of the files that it wrote.
#
#   hand_back.sh TASK_UID CALLER_UID:GID SINCE_FILE OUR_FOLDER... -- MOUNTED_FOLDER...
#
# In a folder that the user mounted, files from before SINCE_FILE keep their owner.

task_uid=$1 caller=$2 since=$3
shift 3
filter=() mode=u+rwX
# Another task may still be running as that user, who is in the caller's group.
((task_uid)) && mode=ug+rwX
for folder in "$@"; do
  if [[ $folder == -- ]]; then
    filter=(-cnewer "$since")
    continue
  fi
  # -xdev skips nested mounts, which are listed separately if they need this. Symlinks are never followed.
  find "$folder" -xdev -user "$task_uid" "${filter[@]}" ! -type l -exec chmod "$mode" {} +
  find "$folder" -xdev -user "$task_uid" "${filter[@]}" -exec chown -h "$caller" {} +
done
