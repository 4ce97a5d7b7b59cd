# shellcheck shell=bash disable=SC2154  # tests/sandbox/test_variables.py checks the sb_* variables
# The task's copy of the project. Its shards and attempts share it. Once every shard has succeeded,
# the files that the task did not change are deleted, so that old runs do not use up an inode quota.
#
#   $sb_job_code.files   the files as they were unpacked. It exists only while the copy is complete

sb_list_code() { # a record for each file, which changes when the file does
  find . -mindepth 1 \( -type d -printf '%p\t\0' -o -printf '%p\t%s,%T@\0' \) 2>/dev/null
}

sb_extract_code() { # TAR_OPTION...; a task with `reuse` gets only the files that count for it
  if [[ ! $sb_code_list ]]; then
    tar -xof - "$@"
  elif [[ -s $sb_code_list || ! -e $sb_code_list ]]; then # given an empty list, tar would unpack everything
    tar -xof - "$@" --same-order --no-recursion --null -T "$sb_code_list"
  fi <"$sb_code_archive"
}

sb_unpack_code() (
  # Without flock, shards that start together each unpack a draft, and the first one wins.
  flock 9 2>/dev/null
  [[ -e $sb_job_code.files ]] && exit
  draft=$sb_job_code.draft-$sb_shard.$$
  trap 'rm -rf -- "$draft"' EXIT
  mkdir -p -- "$draft/${sb_job_code##*/}" && cd -- "$draft"/* && sb_extract_code || exit
  sb_list_code >../files
  # Move it into the parent folder, so that mv fails if the copy exists. In that case, add only the missing files.
  mv -- "$PWD" "${sb_job_code%/*}/" 2>/dev/null || [[ -d $sb_job_code && ! -s ../files ]] ||
    sb_extract_code --skip-old-files -C "$sb_job_code" || exit
  mv -- "$draft/files" "$sb_job_code.files"
) 9>>"$sb_job_code.lock"

# If find fails, as it does at an unreadable folder, the copy itself is listed as changed, so it is not deleted whole.
sb_sort_code() { # UNIQ_OPTION FILE...; prints the paths that uniq selects, children before their folder
  { sb_list_code || printf '.\t\0'; } | LC_ALL=C sort -zr - "${@:2}" | LC_ALL=C uniq -z "$1" |
    LC_ALL=C sed -z 's/\t[^\t]*$//'
}

# Counts the files that the task created or changed in its copy, so that `launcher status` can point to them, and
# deletes the others.
# shellcheck disable=SC2094  # the lock is removed, not read
sb_tidy_code() (
  count=0 entries=0
  cd -- "$sb_job_code" && [[ -s $sb_job_code.files ]] || exit
  # An empty path ends a complete list. Without that, a failed sort would look like an unchanged copy.
  while IFS= read -r -d '' path || exit; [[ $path ]]; do
    [[ $path/ == */__pycache__/* ]] && continue
    entries=$((entries + 1))
    [[ -d $path ]] || count=$((count + 1))
  done < <(set -o pipefail && sb_sort_code -u "$sb_job_code.files" "$sb_job_code.files" && printf '\0')
  ((count == 0)) || sb_write_record "$sb_records/code-$sb_submission" "folder=$sb_job_code" "files=$count" || exit
  # Keep the copy if a symlink among the outputs points into it.
  [[ $(find "$sb_job_scratch/$sb_task/" -lname "*/${sb_job_code##*/}*" -print -quit) ]] && exit
  flock 9
  # Delete a large copy (its list has over 50 kB) with several processes, because the job's GPUs are idle meanwhile.
  if ((entries == 0)) && read -r -N 50000 _ <"$sb_job_code.files" && rm -- "$sb_job_code.files"; then
    find . -type f -print0 | LC_ALL=C xargs -0 -P 4 -n 1000 rm -f --
  fi
  ((entries)) || exec rm -rf -- "$sb_job_code"{.files,,.lock}
  mv -- "$sb_job_code.files" "$sb_job_code.old" || exit
  find . -name __pycache__ -prune -exec rm -rf -- {} +
  sb_sort_code -d "$sb_job_code.old" | xargs -0 rm -df --
  rm -df -- "$sb_job_code.old" "$sb_job_code.lock" "$sb_job_code"
) 2>/dev/null 9>>"$sb_job_code.lock"
