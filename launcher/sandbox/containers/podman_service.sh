#!/usr/bin/env bash
# Runs Podman's API service until standard input ends. Prints one line: its address, or why it failed.

sb_root=/tmp # not TMPDIR, which may be too long for a socket's path
[[ -d $XDG_RUNTIME_DIR && -w $XDG_RUNTIME_DIR ]] && sb_root=$XDG_RUNTIME_DIR
sb_folder=$(mktemp -d "$sb_root/launcher-podman.XXXXXX" 2>&1) || { echo "$sb_folder" && exit 1; }
trap 'kill "$sb_service"; rm -rf -- "$sb_folder"' EXIT

podman system service --time=0 "unix://$sb_folder/socket" </dev/null >"$sb_folder/log" 2>&1 &
sb_service=$!
# The socket file appears before the service listens. The flag 00010000 in /proc/net/unix means "listening".
until grep -F " $sb_folder/socket" /proc/net/unix | grep -q ' 00010000 '; do
  kill -0 "$sb_service" || { tail -n 1 -- "$sb_folder/log" && exit 1; }
  sleep 0.01
done
echo "unix://$sb_folder/socket"
read -r _
