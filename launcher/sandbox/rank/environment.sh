# shellcheck shell=bash disable=SC2034,SC2154  # sb_* variables are shared between these files
# Sets a task's environment variables. Docker, enroot and Apptainer each override variables differently (from the
# image's ENV, a login profile or the launching shell), so we set them here, inside the sandbox.

source "$sb_lib/rank/cpus.sh"
source "$sb_lib/lib/gpus.sh"
source "$sb_lib/lib/ports.sh"

# NAME=VALUE records, each ended by NUL, and then an empty one. Fails if the input ends before that.
sb_read_private_values() {
  local sb_record
  while IFS= read -r -d '' sb_record; do
    [[ $sb_record ]] || return 0
    printf -v "${sb_record%%=*}" %s "${sb_record#*=}"
  done
  return 1
}

# Unsets the launching shell's variables that only the runtime needed, but that leaked into the container. sb_outer_NAME
# holds the outside value. If the value here differs, the image set it, and it stays.
sb_drop_outer_variables() {
  local sb_copy sb_name
  for sb_copy in "${!sb_outer_@}"; do
    sb_name=${sb_copy#sb_outer_}
    [[ ${!sb_name} == "${!sb_copy}" ]] && unset "$sb_name"
    unset "$sb_copy"
  done
  export PATH=${PATH:-/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin}
}

sb_export_ranks() {
  export SANDBOX_RANK=$sb_rank SANDBOX_LOCAL_RANK=$sb_local_rank SANDBOX_NODE=$sb_node
  export SANDBOX_NODES=$sb_nodes SANDBOX_WORLD_SIZE=$sb_world_size SLURM_NNODES=$sb_nodes
  if ((sb_world_size > 1)); then
    export RANK=$sb_rank LOCAL_RANK=$sb_local_rank WORLD_SIZE=$sb_world_size
    export LOCAL_WORLD_SIZE=$sb_ranks_per_node
  else # pyxis sets some of these for a PyTorch image, and Hugging Face's Trainer then looks for the rest
    unset RANK LOCAL_RANK WORLD_SIZE LOCAL_WORLD_SIZE
    sb_export_own_ports MASTER_PORT JAX_COORDINATOR_PORT
  fi
  [[ ! $sb_service ]] || sb_export_own_ports NIM_BACKEND_PORT
  [[ $SLURM_STEP_ID ]] || sb_imitate_srun
}

# Lightning and JAX would take their ports from the job's id, which tasks may share, and NIM's engine has a fixed one.
# The record is for the rank's understudy.
sb_export_own_ports() { # VARIABLE...
  local sb_name
  for sb_name; do
    if ! sb_read_field "$sb_node_dir/ports-$sb_local_rank" "$sb_name"; then
      sb_reserve_port quickly 2>/dev/null || return 0
      sb_value=$sb_port
      echo "$sb_name=$sb_port" >>"$sb_node_dir/ports-$sb_local_rank"
    fi
    export "$sb_name=$sb_value"
  done
}

# Lightning and JAX learn from these that their ranks have been started for them. No real job has the id 0.
sb_imitate_srun() {
  export SLURM_JOB_ID=0 SLURM_STEP_NODELIST=$sb_address SLURM_NTASKS=$sb_world_size SLURM_NTASKS_PER_NODE=$sb_ranks_per_node
  # Under this name, Lightning may start a process for each device. Under any other, it saves its state at the signal.
  ((sb_world_size > 1)) || ((sb_signal_lead)) || export SLURM_JOB_NAME=interactive
}

sb_export_shard() {
  export SANDBOX_SHARD=$sb_shard SANDBOX_SHARDS=$sb_shards
  export SANDBOX_OUTPUT=$sb_scratch/$sb_task${sb_is_array:+/$sb_shard}
  if [[ $sb_has_items ]]; then # nobody knows yet how many shards there will be
    unset SANDBOX_SHARDS "${!SLURM_ARRAY_@}"
    IFS= read -r -d '' sb_value <"$sb_attempt_dir/item"
    export SANDBOX_ITEM=$sb_items/$sb_shard/$sb_value
    return
  fi
  [[ ! $sb_is_server ]] || unset SANDBOX_SHARD SANDBOX_SHARDS # or it would serve shard 0's model to every shard
  [[ $sb_is_array && ! $sb_is_server ]] || return 0
  # Override Slurm's values, which describe only part of the array after a split or a resume. With another index, the
  # array's id would name no job, or another shard's.
  [[ $SLURM_ARRAY_TASK_ID == "$sb_shard" ]] || unset SLURM_ARRAY_JOB_ID
  export SLURM_ARRAY_TASK_ID=$sb_shard SLURM_ARRAY_TASK_COUNT=$sb_shards
  export SLURM_ARRAY_TASK_MIN=$sb_first_shard SLURM_ARRAY_TASK_MAX=$sb_last_shard
}

# Docker applies an image's ENV HOME, and so does pyxis. enroot and Apptainer are given the caller's.
sb_take_images_home() {
  local sb_line sb_file sb_setting='^(export )?HOME=("[$][{]HOME:-)?"?(/[^"]*)'
  for sb_file in /etc/environment /.singularity.d/env/10-docker2singularity.sh; do
    [[ ! -r $sb_file ]] || while IFS= read -r sb_line; do
      [[ ! $sb_line =~ $sb_setting ]] || HOME=${BASH_REMATCH[3]}
    done <"$sb_file"
  done
}

sb_ensure_home() {
  [[ $sb_in_container ]] || return 0
  if [[ $sb_mounted_home ]]; then export HOME=$sb_mounted_home; else sb_take_images_home; fi
  # Python would import the host's ~/.local ahead of the image's packages, and `pip install --user` would write there.
  for sb_value in "${sb_homes[@]}"; do
    [[ $HOME -ef $sb_value ]] && export PYTHONUSERBASE=${PYTHONUSERBASE:-$sb_node_dir/user-base}
  done
  [[ -d $HOME ]] || mkdir -p -- "$HOME" 2>/dev/null
  [[ -w $HOME && $HOME != / ]] && return
  export HOME=$sb_node_dir/home
  mkdir -p -- "$HOME"
}

sb_export_sandbox_environment() {
  # This shell has already sourced BASH_ENV. A child bash that sourced it again would overwrite the task's variables.
  unset BASH_ENV
  export -n sb_lib "${!sb_@}"
  export SANDBOX_PROCESS_MARK=$sb_mark
  export SANDBOX_RUN_ID=$sb_run_id SANDBOX_TASK=$sb_task SANDBOX_ATTEMPT=$sb_attempt
  export SANDBOX_JOB_NAME=$sb_job_name SANDBOX_PROVENANCE=$sb_provenance
  if [[ $sb_has_needs ]]; then export SANDBOX_NEEDS=$sb_attempt_dir/needs.json; else unset SANDBOX_NEEDS; fi
  export SANDBOX_CODE=$sb_code SANDBOX_SCRATCH=$sb_scratch SANDBOX_CACHE=$sb_cache
  export SLURM_SUBMIT_DIR=$sb_code # job scripts `cd` there, and Slurm's value would lead to the live project
  # A task with `reuse` may have a view of it; see agent/reuse/withheld.py.
  [[ $sb_in_container || ! -d $sb_attempt_dir/.scratch ]] || SANDBOX_SCRATCH=$sb_attempt_dir/.scratch
  export PIP_CACHE_DIR=${PIP_CACHE_DIR:-$sb_cache/pip} HF_HOME=${HF_HOME:-$sb_cache/huggingface}
  # One for each node: nodes that compile into one folder on NFS get stale file handles.
  local sb_compiled=$sb_kernels${SLURMD_NODENAME:+.$SLURMD_NODENAME}
  export TRITON_CACHE_DIR=${TRITON_CACHE_DIR:-$sb_compiled/triton} VLLM_CACHE_ROOT=${VLLM_CACHE_ROOT:-$sb_compiled/vllm}
  export TORCHINDUCTOR_CACHE_DIR=${TORCHINDUCTOR_CACHE_DIR:-$sb_compiled/torch}
  export PYTHONUNBUFFERED=${PYTHONUNBUFFERED-1}
  sb_export_ranks
  sb_export_shard
  sb_export_pipeline_variables
  sb_require_gpus
  sb_select_gpus
  sb_select_cpus
  sb_ensure_home
}

# Has each bash of the command run CODE as it starts, unless the task sets a BASH_ENV of its own.
sb_run_as_bash_starts() { # CODE
  local sb_file=$sb_node_dir/bash-env-$sb_local_rank.$BASHPID
  [[ ${BASH_ENV:-$sb_file} == "$sb_file" ]] && printf '%s\n' "$1" >>"$sb_file" && export BASH_ENV=$sb_file
}

# For `runtime:NAME`. The node's value arrives in sb_node_value_NAME. The sandbox's own value is used instead if the
# variable differs between ranks, or if the node does not have it.
sb_capture_node_value() { # NAME
  local sb_copy=sb_node_value_$1
  case $1 in
    SLURM* | PMI* | CUDA_* | ROCR_* | SANDBOX_* | HOSTNAME | *RANK | *WORLD_SIZE | MASTER_*) ;;
    *) [[ ${!sb_copy+set} ]] && return ;;
  esac
  [[ ${!1+set} ]] && printf -v "$sb_copy" %s "${!1}"
  return 0
}

sb_export_task_environment() {
  local sb_pair sb_copy
  for sb_pair in "${sb_from_node[@]}"; do sb_capture_node_value "${sb_pair#*=}"; done
  sb_export_task_values
  for sb_pair in "${sb_from_node[@]}"; do
    sb_copy=sb_node_value_${sb_pair#*=}
    [[ ${!sb_copy+set} ]] && export "${sb_pair%=*}=${!sb_copy}" && continue
    unset "${sb_pair%=*}"
    echo "launcher: warning: ${sb_pair%=*} is left unset, because this node has no variable ${sb_pair#*=}" >&2
  done
  ((${#sb_service_prefixes[@]} == 0)) || sb_bypass_proxy_for_services
}

# hook/sitecustomize.py leads imports from the live project to the task's copy, and notes what it imports and reads.
# It also prints stacks where py-spy cannot work: under Yama (Ubuntu's default), or on another architecture.
sb_export_python_hook() {
  local sb_scope=0
  { read -r sb_scope </proc/sys/kernel/yama/ptrace_scope; } 2>/dev/null
  if [[ $sb_scope != 0 || $sb_spy_machine != "$HOSTTYPE" || $SANDBOX_STACKS == faulthandler ]]; then
    [[ $SANDBOX_STACKS == py-spy ]] || export SANDBOX_STACK_FOLDER=$sb_node_dir
  fi
  [[ ! -d $sb_project ]] || { export SANDBOX_LIVE_PROJECT=$sb_project && sb_lead_path_to_copy; }
  [[ $sb_in_container || ! -e $sb_attempt_dir/counted ]] || export SANDBOX_COUNTED=$sb_attempt_dir/counted
  [[ $sb_in_container ]] || ((sb_rank)) || export SANDBOX_IMPORTS=$sb_attempt_dir/imports
  [[ ! -e $sb_attempt_dir/withheld-reads ]] || export SANDBOX_WITHHELD=$sb_attempt_dir/withheld-reads
  [[ $SANDBOX_STACK_FOLDER$SANDBOX_LIVE_PROJECT$SANDBOX_COUNTED$SANDBOX_IMPORTS$SANDBOX_WITHHELD ]] || return 0
  export PYTHONPATH=$sb_lib/rank/hook${PYTHONPATH:+:$PYTHONPATH}
}

sb_lead_path_to_copy() { # a virtual environment is not part of the project
  local sb_rest=$PATH: sb_folder sb_list=
  [[ $PATH == *"$sb_project"* && $sb_code != *:* ]] || return 0
  while [[ $sb_rest ]]; do
    sb_folder=${sb_rest%%:*} sb_rest=${sb_rest#*:}
    sb_value=$sb_code${sb_folder#"$sb_project"}
    [[ $sb_folder/ == "$sb_project"/* && -d $sb_value && ! -e $sb_folder/../pyvenv.cfg ]] && sb_list+=:$sb_value
    sb_list+=:$sb_folder
  done
  PATH=${sb_list#:}
}
