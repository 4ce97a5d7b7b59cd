# shellcheck shell=bash disable=SC2034,SC2154  # sb_* variables are shared between these files
# Reserves a free TCP port below the kernel's ephemeral range, so that no other job picks the same one.
#
# Bash cannot listen, and the task has to bind the port itself. So the reservation is a UDP socket *connected to* that
# port number. It sends nothing, every user and container on the node's network sees it in /proc/net/udp, and it
# disappears with the last process that holds it.

sb_port_is_ours() { # PORT [quickly]
  local hex sockets
  if [[ -r /proc/net/udp ]]; then
    printf -v hex %04X "$1"
    read -r -d '' sockets </proc/net/udp
    [[ $sockets == *" 0100007F:$hex 01 "* && $sockets != *" 0100007F:$hex 01 "*" 0100007F:$hex 01 "* ]] || return
    [[ $2 ]] || { ! grep -qsE "^ *[0-9]+: [0-9A-F]+:$hex " /proc/net/tcp /proc/net/tcp6; return; }
  fi
  ! { true <>"/dev/tcp/127.0.0.1/$1"; } 2>/dev/null
}

# With `quickly` it starts no process, and misses a server that does not listen on the loopback address.
sb_reserve_port() { # [quickly]; sets sb_port
  local ceiling=32768 floor=20000 range=/proc/sys/net/ipv4/ip_local_port_range
  [[ -r $range ]] && read -r -N 99 ceiling <$range # the kernel gives it only to a single read
  ceiling=${ceiling%%[!0-9]*}
  ((ceiling < floor + 1000)) && floor=1025
  ((ceiling < floor + 1000)) && ceiling=32768 # no room below the range: any free port has to do
  for _ in {1..200}; do
    sb_port=$((floor + RANDOM % (ceiling - floor)))
    sb_find_free_fd
    eval "exec $sb_fd<>/dev/udp/127.0.0.1/$sb_port" || return
    sb_port_is_ours "$sb_port" "$1" && return
    eval "exec $sb_fd>&-"
  done
  return 1
}
