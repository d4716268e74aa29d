#!/usr/bin/env bash
# Usage: [MODEL=name] [PROMPT=text] first_answer.sh PROGRAM
# Answers a question with MODEL, or else with the best small model that downloads.
set -euo pipefail
trap 'exit 130' INT

readonly program=$1
readonly candidates=(
  Qwen/Qwen3.5-0.8B
  Qwen/Qwen3-0.6B
  Qwen/Qwen2.5-0.5B-Instruct
  HuggingFaceTB/SmolLM2-135M-Instruct
)
readonly prompt=${PROMPT:-What is the capital of France?}

model=${MODEL:-}
if [[ -z $model ]]; then
  for candidate in "${candidates[@]}"; do
    if "$program" pull "$candidate" >/dev/null; then
      model=$candidate
      break
    fi
  done
fi
if [[ -z $model ]]; then
  echo "None of these models could be downloaded: ${candidates[*]}" >&2
  echo "Name a checkpoint that you have: make run MODEL=FOLDER" >&2
  exit 1
fi

printf 'Model: %s\nQuestion: %s\n' "$model" "$prompt" >&2
exec "$program" run "$model" --prompt="$prompt" --no-think --max-tokens 1024
