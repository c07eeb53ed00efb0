#!/bin/sh
# Runs the real nvidia-cuda-mps-control, and logs each command with its answer.
if [ $# -gt 0 ]; then
    echo "start $CUDA_MPS_PIPE_DIRECTORY" >>"$SPY_LOG"
    exec "$SPY_REAL" "$@"
fi
command=$(cat)
answer=$(echo "$command" | "$SPY_REAL")
status=$?
printf '%s -> %s\n' "$command" "$(echo "$answer" | xargs)" >>"$SPY_LOG"
echo "$answer"
exit $status
