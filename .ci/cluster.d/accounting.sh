# shellcheck shell=bash
# Slurm's accounting: slurmdbd and its database.

DATABASE=$CLUSTER/slurm/database
DATABASE_SOCKET=$CLUSTER/run/mariadb.sock

# When MariaDB starts, it deletes every temporary table in its tmpdir. In /tmp, those would be the other site's.
start_mariadbd() {
  start_daemon mariadbd mariadbd --no-defaults --user=root --datadir="$DATABASE" --tmpdir="$CLUSTER/run" \
    --socket="$DATABASE_SOCKET" --bind-address=127.0.0.1 --port="$MARIADB_PORT" --innodb-flush-log-at-trx-commit=0
  wait_until mariadbd run_sql 'select 1'
}

run_sql() { mariadb --no-defaults --socket="$DATABASE_SOCKET" --execute "$1"; }

start_slurmdbd() {
  start_daemon slurmdbd "${ON_LOCALHOST[@]}" slurmdbd -D
  wait_until slurmdbd port_is_open "$SLURMDBD_PORT"
}

accounting_up() {
  [[ -d $DATABASE ]] ||
    mariadb-install-db --no-defaults --user=root --datadir="$DATABASE" --tmpdir="$CLUSTER/run" --skip-test-db
  start_mariadbd
  run_sql "create user if not exists slurm@localhost identified by 'slurm'; grant all on slurm.* to slurm@localhost"
  install -m 600 /dev/stdin "$CLUSTER/etc/slurmdbd.conf" <<CONF
$(plugin_settings)
DbdHost=localhost
DbdAddr=127.0.0.1
DbdPort=$SLURMDBD_PORT
CommunicationParameters=NoInAddrAny
AuthInfo=socket=$MUNGE_SOCKET
SlurmUser=root
PidFile=$CLUSTER/run/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StoragePort=$MARIADB_PORT
StorageLoc=slurm
StorageUser=slurm
StoragePass=slurm
CONF
  start_slurmdbd
}

accounting_settings() {
  cat <<CONF
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePort=$SLURMDBD_PORT
AccountingStoragePass=$MUNGE_SOCKET
CONF
}
