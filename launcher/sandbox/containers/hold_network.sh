#!/usr/bin/env bash
# Keeps a new network namespace alive for as long as FOLDER exists. Prints its pid once it is usable.
#
#   hold_network.sh FOLDER

# SIOCSIFFLAGS with IFF_UP, for a node that has no `ip`.
sb_raise_loopback='import fcntl, socket, struct
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))'

PATH=$PATH:/usr/sbin:/sbin ip link set lo up 2>/dev/null || python3 -I -c "$sb_raise_loopback" || exit
echo $$
exec >/dev/null 2>&1
while [[ -d $1 ]]; do sleep 1; done
