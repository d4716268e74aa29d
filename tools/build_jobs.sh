#!/usr/bin/env bash
# Prints how many compilers to run at once: one for each core, as far as memory allows.
set -euo pipefail

readonly bytes_per_job=$((2 << 30))

bytes=$(($(awk '/^MemAvailable:/ { print $2 }' /proc/meminfo) * 1024))
container_limit=$(cat /sys/fs/cgroup/memory.max 2>/dev/null || true)
if [[ $container_limit =~ ^[0-9]+$ ]] && ((container_limit < bytes)); then
  bytes=$container_limit
fi

cores=$(nproc)
jobs=$((bytes / bytes_per_job))
echo $((jobs < 1 ? 1 : jobs < cores ? jobs : cores))
