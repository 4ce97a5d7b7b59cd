# shellcheck shell=bash disable=SC2034,SC2154  # tests/sandbox/test_variables.py checks the sb_* variables
# Stored results: what jobs and the lookup on the login node both need. docs/records.md has the layout.
#
# A result's key is FINGERPRINT-NEEDS-INPUTS. The index is only a hint. A result is reused only if the attempt's
# `reusable` and `result` records match, and its outputs are unchanged.

sb_large=(-type f -size +1024k) # such a file is shared by a hard link, and a smaller one is copied

sb_digest_outputs() { # FOLDER; sets sb_digest
  sb_digest=$(
    set -o pipefail
    find "$1/" -mindepth 1 \( -type f -printf '%P\t%s %T@\0' -o -printf '%P\t%y %l\0' \) | LC_ALL=C sort -z | sha256sum
  ) && sb_digest=${sb_digest:0:32}
}

# Lists what sb_digest_outputs hashes, unsorted. Comparing this listing needs one process instead of four.
sb_list_outputs() { # FOLDER; sets sb_listing
  sb_listing=.$(find "$1/" -mindepth 1 \( -type f -printf '//%P//%s %T@' -o -printf '//%P//%y %l' \))
}

# Hashes the first 200 small files. Reading a whole data set would keep the job's GPUs idle for too long.
sb_sample_outputs() { # FOLDER; sets sb_sample
  sb_sample=$(cd -- "$1" && find . -type f ! \( "${sb_large[@]}" \) -print0 | LC_ALL=C sort -z | head -zn 200 |
    xargs -0 cat -- /dev/null | sha256sum) && sb_sample=${sb_sample:0:32}
}

# Sets sb_input_digests, one for each path, with `missing` for one that cannot be read.
# A path that starts with `?` need not exist.
sb_digest_inputs() { # PATH...
  local path digest
  sb_input_digests=
  for path; do
    digest=$(
      set -o pipefail
      [[ $path == \?* && ! -e ${path#\?} ]] && echo absent && exit
      [[ ${path#\?} == /* ]] || exit # find would take some other words for options
      find -L "${path#\?}" \( -type d -printf '%P\0' -o -printf '%P\t%s %T@\0' \) 2>/dev/null |
        LC_ALL=C sort -z | sha256sum
    ) || digest=missing
    sb_input_digests+=${sb_input_digests:+ }${digest:0:32}
  done
}

sb_make_key() { # FINGERPRINT NEEDS_DIGEST; from sb_input_digests; sets sb_key
  local inputs=$sb_input_digests
  [[ $inputs != *' '* ]] || inputs=$(sha256sum <<<"$inputs")
  sb_key=$1-$2-${inputs:0:32}
}

# Succeeds if a task's outputs were modified after it ended. Both mtime and ctime must be newer: a hard link from
# another run changes only the ctime, and files from an archive may have an mtime in the future.
sb_outputs_were_touched() { # JOB_FOLDER TASK [SHARD]
  local each last=
  for each in "$1/records/tasks/$2"/{inherited,${3:-*}/*/result}; do
    [[ $each -nt $last ]] && last=$each
  done
  [[ $last && $(find "$1/scratch/$2/${3:+$3/}" -newer "$last" -cnewer "$last" -print -quit 2>/dev/null) ]]
}

# The entries are empty files, named RUN+TASK+SHARD+ATTEMPT. `newest` spares the lookup a listing.
sb_add_to_index() { # INDEX KEY ENTRY HISTORY_NAME
  { [[ -d $1/$2 && -d $1/last ]] || mkdir -p -- "$1/$2" "$1/last"; } &&
    : >"$1/$2/$3" && echo "$3" >"$1/$2/newest" && echo "$3" >"$1/last/$4"
}
