#!/usr/bin/env bash
# Usage: lint.sh format | lint.sh check BUILD_FOLDER JOBS
# A check runs every linter, even after one has failed.
set -uo pipefail
cd "$(dirname "$0")/.." || exit

mapfile -t sources < <(find src tests bench -regextype egrep -regex '.*\.(cc|h|cu|cuh)' | sort)

if [[ $1 == format ]]; then
  clang-format-19 -i "${sources[@]}" &&
    .venv/bin/ruff check --quiet --select I --fix &&
    .venv/bin/ruff format
  exit
fi

readonly build=$2 jobs=$3
failed=()

check() {
  echo "== $1"
  "${@:2}" || failed+=("$1")
}

# The files that this configuration compiles, less the .cu files: clang 19 cannot parse CUDA 13.
tidy() {
  sed -nE 's/^ *"file": "(.*\.cc)",?$/\1/p' "$build/compile_commands.json" | sort -u |
    xargs -d '\n' -n 1 -P "$jobs" clang-tidy-19 -p "$build" --quiet --extra-arg=-w \
      --extra-arg=-fno-caret-diagnostics
}

check layers .venv/bin/python -m tools.check_layers src
check clang-format clang-format-19 --dry-run --Werror "${sources[@]}"
check ruff .venv/bin/ruff check
check ruff-format .venv/bin/ruff format --check
check mypy .venv/bin/mypy
check shellcheck shellcheck .ci/run tools/*.sh
check clang-tidy tidy

if ((${#failed[@]} > 0)); then
  echo "Failed: ${failed[*]}" >&2
  exit 1
fi
