# shellcheck shell=bash

# A task or an image may hold folders that their owner cannot write to. Files keep their mode, because another run may
# share them.
sb_delete_tree() { # PATH...
  rm -rf -- "$@" 2>/dev/null || {
    find "$@" -type d ! -perm -u+rwx -exec chmod u+rwx {} \;
    rm -rf -- "$@"
  }
}
