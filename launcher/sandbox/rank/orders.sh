# shellcheck shell=bash
# Where there is no srun, the attempt loop's orders arrive on standard input, one on each line.

# Turns the orders into signals for this script. If the input ends, the supervisor has died and cannot stop the ranks
# any more, so this sends a stop and then kills.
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
