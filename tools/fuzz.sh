#!/usr/bin/env bash
# Usage: fuzz.sh BUILD_FOLDER NAME SECONDS
# Runs one fuzzer. Its corpus, and any input that fails, stay in BUILD_FOLDER/corpus.
set -euo pipefail
cd "$(dirname "$0")/.."

readonly build=$1 name=$2 seconds=$3
readonly corpus=$build/corpus/$name source=tests/fuzz/$name

mkdir -p "$corpus"
if [[ -f ${source}_seeds.py ]]; then
  .venv/bin/python -m "tests.fuzz.${name}_seeds" "$corpus"
fi
options=("-max_total_time=$seconds" -timeout=60 -print_final_stats=1 "-artifact_prefix=$corpus-")
if [[ -f $source.dict ]]; then
  options+=("-dict=$source.dict")
fi
exec "$build/tests/fuzz/${name}_fuzzer" "${options[@]}" "$corpus"
