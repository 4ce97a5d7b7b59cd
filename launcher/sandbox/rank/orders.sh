# shellcheck shell=bash
# Where there is no srun, the attempt loop's orders arrive on standard input, one on each line.

# Turns them into signals for this script. If the input ends, the supervisor has died and nobody is
# left to stop the ranks, so that counts as an order to stop, and then to kill.
sb_relay_orders() {
  local order
  while read -r order; do
    case $order in
      warn) kill -URG $$ ;;
      stop) kill -TERM $$ ;;
      kill) kill -HUP $$ ;;
    esac
  done
  kill -TERM $$ || return
  while sleep 2 && kill -HUP $$; do :; done
} 2>/dev/null

sb_follow_orders() {
  sb_relay_orders <&0 &
  sb_relay=$!
  trap 'sb_discard "$sb_relay"' EXIT
}
