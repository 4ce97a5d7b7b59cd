# shellcheck shell=bash
# The image cache, on whichever machine fills it.
#
#   $sb_images/HEX-ARCHITECTURE.sqsh|.sif   an image. It appears by rename, so it is whole or absent
#   $sb_images/names/KEY                    the digest that a name last stood for, and the name
#   $sb_images/.work/                       locks, and imports that are under way or were killed
#
# A function that fails leaves the reason in sb_complaint.

source "${BASH_SOURCE%/*}/../lib/delete.sh"
source "${BASH_SOURCE%/*}/registry.sh"

# Chooses the image that the other functions work on. See image_arguments in launcher/plan/images.py.
sb_select_image() { # FOLDER TOOL SUFFIX ARCHITECTURE KEY NAME REGISTRY REPOSITORY TAG DIGEST PINNED_DIGEST
  sb_images=$1 sb_tool=$2 sb_suffix=$3 sb_architecture=$4 sb_key=$5
  sb_name=$6 sb_registry=$7 sb_repository=$8 sb_tag=$9 sb_digest=${11:-${10}} sb_is_pinned=${11:+1}
  sb_refresh='' sb_is_stale='' sb_denial=''
}

# shellcheck disable=SC2034  # the caller reports it
sb_complain() {
  sb_complaint=$1
  return 1
}

sb_is_cached() { # sets sb_file
  sb_file=$sb_images/${sb_digest#*:}-$sb_architecture$sb_suffix
  [[ $sb_digest && -f $sb_file ]] || return 1
  touch -c -- "$sb_file" 2>/dev/null # `image rm --older-than` goes by the last use
  return 0
}

sb_recall_name() { # sets sb_digest, if that image is still there
  { read -r sb_digest <"$sb_images/names/$sb_key"; } 2>/dev/null && sb_is_cached && return
  sb_digest=
  return 1
}

sb_remember_name() {
  local draft=$sb_images/names/.$sb_key.$HOSTNAME.$BASHPID
  [[ $sb_is_pinned ]] && return # an old run's digest may not be what the tag points to today
  mkdir -p -- "$sb_images/names" && printf '%s\n' "$sb_digest" "$sb_name" >"$draft" &&
    mv -f -- "$draft" "$sb_images/names/$sb_key"
  return 0
}

# Succeeds if the cache has the image that the name stands for now. Downloads nothing.
sb_locate_image() {
  [[ $sb_digest ]] || sb_resolve_tag
  sb_is_cached && sb_remember_name
}

# Where a file system has no locks, two imports may run at once. The rename keeps that harmless.
sb_take_lock() { # NAME; sets sb_draft
  local work=$sb_images/.work
  mkdir -p -- "$work" && exec {sb_lock}>>"$work/$1.lock" || sb_complain "$work cannot be written" || return
  flock --nonblock "$sb_lock" 2>/dev/null || {
    echo 'waiting for another import of it' >&2
    flock "$sb_lock" 2>/dev/null
  } && sb_delete_tree "$work/$1.$HOSTNAME".*
  sb_draft=$work/$1.$HOSTNAME.$BASHPID
  trap 'sb_delete_tree "$sb_draft"' EXIT
  mkdir -- "$sb_draft" || sb_complain "$work cannot be written"
}

sb_run_tool() { # COMMAND...
  local said
  hash "$1" 2>/dev/null || sb_complain "there is no $1 on $HOSTNAME" || return
  "$@" 2>&1 </dev/null | tee -- "$sb_draft/log" >&2
  ((PIPESTATUS[0] == 0)) && return
  said=$(grep -aiE 'error|fatal|curl:|denied|no space' "$sb_draft/log" || cat -- "$sb_draft/log")
  sb_complain "$1 failed on $HOSTNAME: ${said##*$'\n'}"
}

sb_apptainer_build() { # SOURCE
  local options=() program=apptainer
  if ! hash apptainer 2>/dev/null && hash singularity 2>/dev/null; then program=singularity; fi
  [[ $APPTAINER_CACHEDIR$SINGULARITY_CACHEDIR ]] || options+=(--disable-cache) # or the layers would fill the home folder
  [[ $1 == docker://* ]] && sb_registry_is_plain && options+=(--no-https)
  case $sb_architecture in
    "$(uname -m)") ;; # older versions have no --arch
    x86_64) options+=(--arch amd64) ;;
    aarch64) options+=(--arch arm64) ;;
    *) options+=(--arch "$sb_architecture") ;;
  esac
  sb_run_tool $program build "${options[@]}" "$sb_draft/image$sb_suffix" "$1"
}

sb_import_from_registry() {
  local version=:$sb_tag
  if [[ $sb_tool == enroot ]]; then
    sb_run_tool enroot import --arch "$sb_architecture" --output "$sb_draft/image$sb_suffix" \
      "$(sb_enroot_uri "${sb_digest:-$sb_tag}")"
  else
    [[ $sb_digest ]] && version=@$sb_digest
    sb_apptainer_build "docker://$sb_registry/$sb_repository$version"
  fi
}

sb_publish_image() {
  [[ $sb_digest ]] || { sb_digest=$(sha256sum <"$sb_draft/image$sb_suffix") && sb_digest=sha256:${sb_digest%% *}; }
  sb_is_cached || mv -- "$sb_draft/image$sb_suffix" "$sb_file" || sb_complain "$sb_file cannot be written" || return
  sb_remember_name
}

# Sets sb_digest and sb_file. If the registry gives no digest, it falls back to the tag's last cached image, unless
# sb_refresh is set.
sb_fetch_image() {
  sb_locate_image && return
  if [[ ! $sb_digest && ! $sb_refresh ]] && sb_recall_name; then
    # shellcheck disable=SC2034  # the caller reports it
    sb_is_stale=1
    echo "could not ask $sb_registry for the current digest of $sb_name; using the cached $sb_digest" >&2
    return
  fi
  [[ ! $sb_denial ]] || sb_complain "$sb_denial" || return
  if [[ $sb_digest ]]; then sb_take_lock "${sb_file##*/}"; else sb_take_lock "$sb_key"; fi || return
  sb_is_cached && sb_remember_name && return
  [[ ! $sb_digest && ! $sb_refresh ]] && sb_recall_name && return
  sb_import_from_registry && sb_publish_image
}

# ARCHIVE is the output of `docker save` for Apptainer, and of `docker export` for enroot.
sb_convert_archive() { # ARCHIVE
  sb_is_cached || sb_take_lock "${sb_file##*/}" || return
  sb_is_cached && sb_remember_name && return
  if [[ $sb_tool == apptainer ]]; then
    # Apptainer would take a colon in the path for the start of a tag.
    mv -- "$1" "$sb_draft/layers.tar" && cd -- "$sb_draft" && sb_apptainer_build docker-archive:layers.tar
  else
    mkdir -- "$sb_draft/root" && cd -- "$sb_draft/root" &&
      sb_run_tool tar --extract --preserve-permissions --no-same-owner --anchored '--exclude=dev/?*' --file="$1" &&
      chmod -R u+rwX . &&
      sb_run_tool mksquashfs . "$sb_draft/image$sb_suffix" -all-root -no-progress -no-xattrs -comp lzo -noD
  fi && sb_publish_image
}
