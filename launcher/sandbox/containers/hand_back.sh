#!/usr/bin/env bash
# Run as root after a task that ran as someone else: gives what it wrote to the caller.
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
  # Deeper mounts are on the list themselves, if they are to be touched. Links are never followed.
  find "$folder" -xdev -user "$task_uid" "${filter[@]}" ! -type l -exec chmod "$mode" {} +
  find "$folder" -xdev -user "$task_uid" "${filter[@]}" -exec chown -h "$caller" {} +
done
