#include "ops/reference/attention.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/reference/activations.h"
#include "ops/reference/linear.h"

namespace sloop::reference {
namespace {

std::span<const float> input_row(const AttentionInputs& op, int row) {
  const size_t width = op.geometry.input_width();
  return op.input.subspan(row * width, width);
}

bool is_selected(const KeySelection& selection, int row, int own_index, int token) {
  const IndexGeometry& geometry = selection.geometry;
  if (selection.blocks.data == nullptr || geometry.complete_blocks(own_index) <= geometry.budget) {
    return true;
  }
  const int block = (token - geometry.first_key) / geometry.block_tokens;
  const int32_t* list = selection.blocks.row<int32_t>(row);
  return block == geometry.complete_blocks(own_index) ||
         std::binary_search(list, list + geometry.budget, block);
}

void append(const AttentionInputs& op, const Segment& segment, KeysAndValues& stored) {
  const size_t head_size = op.geometry.head_size;
  const size_t width = op.geometry.kv_width();
  stored.keys.resize(segment.cached_tokens * width);
  stored.values.resize(segment.cached_tokens * width);
  for (int row = segment.first_row; row < segment.first_row + segment.row_count; ++row) {
    const auto keys = input_row(op, row).subspan(op.geometry.query_width(), width);
    const auto values = input_row(op, row).last(width);
    for (size_t first = 0; first < width; first += head_size) {
      const std::vector<double> key = normalize_and_rotate(
          keys.subspan(first, head_size), op.key_norm, op.rope, op.batch.rows[row]);
      stored.keys.insert(stored.keys.end(), key.begin(), key.end());
      const std::vector<double> value = normalize_and_rotate(values.subspan(first, head_size),
                                                             op.value_norm, {}, op.batch.rows[row]);
      stored.values.insert(stored.values.end(), value.begin(), value.end());
    }
  }
}

void softmax(std::span<double> scores) {
  const double highest = std::ranges::max(scores);
  for (double& score : scores) {
    score = std::exp(score - highest);
  }
  const double total = std::accumulate(scores.begin(), scores.end(), 0.0);
  for (double& score : scores) {
    score /= total;
  }
}

std::vector<double> attend(const AttentionInputs& op, const AttentionCache& cache, int row,
                           int head) {
  const AttentionGeometry& geometry = op.geometry;
  const Segment& segment = op.batch.segments[op.batch.rows[row].segment];
  const KeysAndValues& stored = cache.at(segment.sequence);
  const size_t size = geometry.head_size;

  const int own_index = segment.cached_tokens + row - segment.first_row;
  int first = geometry.hides_first_key && own_index > 0 ? 1 : 0;
  int end =
      segment.mask == Mask::causal ? own_index + 1 : segment.cached_tokens + segment.row_count;
  if (segment.mask == Mask::cached) {
    end = segment.cached_tokens;
  }
  if (geometry.window > 0) {
    first = std::max(first, own_index - geometry.window + 1);
    end = std::min(end, own_index + geometry.window);
  }
  const size_t kv_head = head / (geometry.query_heads / geometry.kv_heads);
  const auto offset = [&](size_t token) { return (token * geometry.kv_heads + kv_head) * size; };

  const auto input = input_row(op, row).subspan(head * size * (geometry.gated ? 2 : 1));
  const std::vector<double> query =
      normalize_and_rotate(input.first(size), op.query_norm, op.rope, op.batch.rows[row]);
  std::vector<double> weights;
  for (int token = first; token < end; ++token) {
    if (!is_selected(op.selection, row, own_index, token)) {
      weights.push_back(-INFINITY);
      continue;
    }
    weights.push_back(op.scale * std::inner_product(query.begin(), query.end(),
                                                    &stored.keys[offset(token)], 0.0));
  }
  softmax(weights);

  std::vector<double> output(size);
  for (int token = first; token < end; ++token) {
    const double* value = &stored.values[offset(token)];
    for (size_t index = 0; index < size; ++index) {
      output[index] += weights[token - first] * value[index];
    }
  }
  if (geometry.gated) {
    for (size_t index = 0; index < size; ++index) {
      output[index] *= sigmoid(input[size + index]);
    }
  }
  return output;
}

}  // namespace

std::vector<double> normalize_and_rotate(std::span<const float> input, const Norm& norm,
                                         const Rope& rope, const Row& row) {
  std::vector<double> head(input.begin(), input.end());
  normalize(norm, head);
  for (int pair = 0; pair < rope.pairs; ++pair) {
    const double angle = rotary_angle(rope, pair, row);
    const double cosine = rope.amplitude * std::cos(angle);
    const double sine = rope.amplitude * std::sin(angle);
    const double first = head[pair];
    const double second = head[pair + rope.pairs];
    head[pair] = first * cosine - second * sine;
    head[pair + rope.pairs] = second * cosine + first * sine;
  }
  return head;
}

std::vector<float> attention(const AttentionInputs& op, AttentionCache& cache,
                             std::span<const int> rows) {
  for (const Segment& segment : std::span(op.batch.segments, op.batch.shape.segments)) {
    if (segment.mask != Mask::cached && !op.geometry.queries_only) {
      append(op, segment, cache[segment.sequence]);
    }
  }
  std::vector<float> result;
  for (const int row : rows) {
    for (int head = 0; head < op.geometry.query_heads; ++head) {
      for (const double value : attend(op, cache, row, head)) {
        result.push_back(static_cast<float>(value));
      }
    }
  }
  return result;
}

}  // namespace sloop::reference
