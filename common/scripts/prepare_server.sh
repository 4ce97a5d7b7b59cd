# shellcheck shell=bash
# Sourced before a server command that was written for NeMo Evaluator Launcher, to give it the shell and the
# variables that it expects. $1 starts the names of an auxiliary deployment's variables, and may be empty.

set +e +o pipefail
server_prefix=${1:+$1_}

address_of() { # HOST
  local address
  read -r address _ < <(getent ahostsv4 "$1")
  echo "${address:-$1}"
}

MASTER_IP=$(address_of "${MASTER_ADDR:-$HOSTNAME}")
export MASTER_IP "${server_prefix}MASTER_IP=$MASTER_IP" PROC_ID=$SANDBOX_RANK NODES_PER_INSTANCE=$SANDBOX_NODES

# Sets ALL_NODE_IPS to the nodes of all instances, in order. Each node leaves its address in a file.
gather_node_addresses() { # COUNT
  local folder=$SANDBOX_OUTPUT/.nodes/$SANDBOX_RUN_ID-$SANDBOX_ATTEMPT-$SANDBOX_SERVICE node address addresses=()
  if ((SANDBOX_LOCAL_RANK == 0)); then
    mkdir -p "$folder" &&
      address_of "$HOSTNAME" >"$folder/$((SANDBOX_REPLICA * SANDBOX_NODES + SANDBOX_NODE))" || exit
  fi
  for ((node = 0; node < $1; node++)); do
    # Opening the folder makes NFS forget that the file was missing.
    until { true <"$folder" && read -r address <"$folder/$node"; } 2>/dev/null; do sleep 0.2; done
    addresses+=("$address")
  done
  local IFS=,
  export ALL_NODE_IPS="${addresses[*]}" "${server_prefix}ALL_NODE_IPS=${addresses[*]}"
}

# Without this check, the evaluator would score whichever model already listens there.
require_free_port() { # PORT
  ((SANDBOX_RANK == 0)) && (: <>"/dev/tcp/127.0.0.1/$1") 2>/dev/null || return 0
  echo "port $1 is already in use on $HOSTNAME, and this server's command does not use \${deployment.port}" >&2
  exit 1
}

answers() { # PORT PATH
  local status
  {
    printf 'GET %s HTTP/1.0\r\nHost: 127.0.0.1:%s\r\n\r\n' "$2" "$1" >&0
    read -r -t 30 _ status _
  } <>"/dev/tcp/127.0.0.1/$1"
  [[ ${status%$'\r'} == 200 ]]
}
