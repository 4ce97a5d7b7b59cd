# shellcheck shell=bash disable=SC2034,SC2154  # tests/sandbox/test_variables.py checks the sb_* variables
# A step's Python packages: one rank installs them for its node, and every rank activates them.

# Whether the host's Python has an editable install of the live project. The task then gets an overlay even with no reqs,
# because that leads imports to the task's copy also if the command replaces PYTHONPATH.
sb_project_is_installed() {
  local python file text
  [[ $sb_project ]] || return 1
  hash python 2>/dev/null || hash python3 2>/dev/null || return 1
  python=${BASH_CMDS[python]:-${BASH_CMDS[python3]}}
  hash -r
  for file in {"${python%/*/*}","$HOME/.local"}/lib/python3*/*-packages/{*.pth,__editable__*.py}; do
    [[ -r $file ]] || continue
    read -r -d '' text <"$file"
    [[ $text$'\n' == *"$sb_project"[/\'\"$'\n']* ]] && return
  done
  return 1
}

sb_install_packages() (
  export SANDBOX_PROJECT=$sb_project SANDBOX_INHERITED_PATH=$PYTHONPATH # see precedence.py
  sb_export_task_environment
  if ! sb_python=$(command -v python || command -v python3); then
    echo "launcher: reqs need python or python3 on PATH, and this sandbox has neither" >&2
    exit 127
  fi
  sb_exec_module "$sb_python" install "$sb_node_dir" "$sb_step_dir" "$sb_reqs_cache" "$sb_image" "${sb_packages[@]}"
)

# Keeps the working directory off sys.path, because a module of the project could shadow one of Python's own.
sb_exec_module() { # PYTHON MODULE ARGUMENT...
  exec "$1" -c "import sys
sys.path[:] = [sys.argv.pop(1)] + [folder for folder in sys.path if folder]
from sandbox.packages.$2 import main
sys.path.pop(0)
main()" "${sb_lib%/*}" "${@:3}"
}

sb_keep_bytecode() { # after the command; see bytecode.py
  ((sb_local_rank == 0)) && [[ -e $sb_node_dir/keep-bytecode.json ]] || return 0
  (sb_close_pipes && sb_exec_module "$sb_node_dir/overlay/bin/python" bytecode "$sb_node_dir")
}

# Call it after the task's own variables are set, since those may replace PATH.
sb_activate_packages() {
  local sb_shims=$sb_node_dir/shims-$sb_rank
  if [[ -d $sb_node_dir/overlay ]]; then
    export PATH=$sb_node_dir/overlay/bin:$PATH VIRTUAL_ENV=$sb_node_dir/overlay
    # A login shell's profile resets PATH, and $BASH_ENV is read after it.
    # shellcheck disable=SC2016  # expanded by that shell
    printf -v sb_value '! shopt -q login_shell || export PATH=%q/bin:$PATH' "$VIRTUAL_ENV"
    [[ ${sb_packages[0]} == --launcher-nothing ]] || sb_run_as_bash_starts "$sb_value"
  elif [[ -x $sb_shims/python ]]; then # the worker made the shim, and this is its understudy (see rank/companions.sh)
    export PATH=$PATH:$sb_shims
  elif ! hash python 2>/dev/null && hash python3 2>/dev/null; then
    PATH=$sb_tools_path mkdir -- "$sb_shims" 2>/dev/null # no -p: it could recreate a deleted node folder
    # shellcheck disable=SC2016  # expanded by the shim
    printf '#!/bin/sh\nexec python3 "$@"\n' >"$sb_shims/python" &&
      PATH=$sb_tools_path chmod +x "$sb_shims/python" &&
      export PATH=$PATH:$sb_shims
  fi
}
