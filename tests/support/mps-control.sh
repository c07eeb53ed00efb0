#!/bin/sh
# Stands in for nvidia-cuda-mps-control, and logs what it is told. See mps.rs.
state=$(dirname "$0")
pipes=${CUDA_MPS_PIPE_DIRECTORY:?the stand-in has no default directory}
pid_file=$pipes/nvidia-cuda-mps-control.pid

note() { printf '%s\t%s\n' "$pipes" "$*" >>"$state/log"; }
# In the foreground, the real daemon and its server log to their standard output.
server_log() { echo "[2026-01-01 00:00:00.000 Server $(cat "$pipes/server")] $*" >>"/proc/$(cat "$pid_file")/fd/1"; }
holding() { grep -slzxF "$1" /proc/[0-9]*/environ | cut -d/ -f3; }

clients() {
    for pid in $(holding "CUDA_MPS_PIPE_DIRECTORY=$pipes"); do
        if grep -sqz '^CUDA_MPS_ACTIVE_THREAD_PERCENTAGE=' "/proc/$pid/environ"; then echo "$pid"; fi
    done
}

case ${1-} in
-f)
    note "start ${CUDA_VISIBLE_DEVICES-all} percent=${CUDA_MPS_ACTIVE_THREAD_PERCENTAGE-unset}"
    if [ -e "$state/die-at-start" ]; then echo "the stand-in was told to die" >&2; exit 1; fi
    if [ ${#pipes} -gt 80 ]; then echo "the socket's path is too long" >&2; exit 1; fi
    # The server outlives a daemon that is killed.
    setsid sleep 600 &
    echo $! >"$pipes/server"
    echo $$ >"$pid_file"
    : >"$pipes/control"
    wait
    rm -f "$pid_file" "$pipes/control"
    exit 0
    ;;
--attach) server_log "Status of client {PID: $PPID, Context ID: 1} is ACTIVE"; exit ;;
--fault)
    server_log "Client {PID: $PPID, Context: 1} encountered a fatal GPU error."
    server_log "Server is handling a fatal GPU error."
    exit
    ;;
esac

while read -r command server client; do
    case $command in
    terminate_client) note "$command $server $client $(kill -0 "$client" 2>/dev/null && echo alive || echo gone)" ;;
    *) note "$command${server:+ $server}" ;;
    esac
    if ! kill -0 "$(cat "$pid_file" 2>/dev/null)" 2>/dev/null; then
        echo "Cannot find MPS control daemon process" >&2
        exit 1
    fi
    case $command in
    get_server_list) cat "$pipes/server" ;;
    get_client_list) clients ;;
    terminate_client) if [ -e "$state/refuse-terminate" ]; then echo 999; else echo 0; fi ;;
    quit) [ -e "$state/ignore-quit" ] || kill "$(cat "$pipes/server")" ;;
    *) echo "Invalid command" ;;
    esac
done
