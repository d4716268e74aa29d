#include "ops/reference/streams.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/reference/activations.h"
#include "ops/reference/linear.h"

namespace sloop::reference {
namespace {

// Runs of `hidden` values, which take the norm's weights stream after stream.
template <typename Number>
std::vector<double> normalize_streams(const StreamsGeometry& geometry, const Norm& norm,
                                      std::span<const Number> values) {
  std::vector<double> result(values.begin(), values.end());
  for (size_t first = 0; first < result.size(); first += geometry.hidden) {
    normalize({norm.weight + first % geometry.width(), norm.epsilon},
              std::span(result).subspan(first, geometry.hidden));
  }
  return result;
}

std::vector<float> whole_product(const MatrixSource& matrix, const std::vector<float>& input) {
  std::vector<int> outputs(matrix.rows());
  std::iota(outputs.begin(), outputs.end(), 0);
  return linear({.input = input, .weight = &matrix}, outputs);
}

}  // namespace

StreamRows mix_streams(const MixStreams& op, const MatrixSource* down, const MatrixSource* up,
                       StreamRows rows) {
  const size_t count = op.geometry.count;
  const size_t hidden = op.geometry.hidden;
  const size_t rank = op.geometry.rank;
  const auto hidden_index = [&](size_t index) {
    return index / hidden / count * hidden + index % hidden;
  };
  for (size_t index = 0; index < rows.streams.size() && op.write != StreamWrite::none; ++index) {
    const double kept = op.write == StreamWrite::start ? 0 : rows.streams[index];
    const double gain = op.write == StreamWrite::gated ? rows.gains[index / hidden] : 1;
    rows.streams[index] = static_cast<float>(kept + gain * rows.hidden[hidden_index(index)]);
  }
  if (down == nullptr) {
    return rows;
  }

  const auto normalized = normalize_streams<float>(op.geometry, op.norm, rows.streams);
  const std::vector<float> lowered = whole_product(*down, {normalized.begin(), normalized.end()});
  const size_t outputs = down->rows();
  std::vector<float> activated;
  for (size_t index = 0; index < lowered.size(); ++index) {
    const double value = lowered[index] / static_cast<double>(count);
    if (index % outputs < rank) {
      activated.push_back(static_cast<float>(value * sigmoid(value)));
    } else {
      rows.gains[index / outputs * count + index % outputs - rank] =
          static_cast<float>(2 * sigmoid(value));
    }
  }
  const std::vector<float> gates = whole_product(*up, activated);
  std::vector<double> means(rows.hidden.size());
  for (size_t index = 0; index < gates.size(); ++index) {
    means[hidden_index(index)] +=
        normalized[index] * sigmoid(gates[index]) / static_cast<double>(count);
  }
  rows.hidden.assign(means.begin(), means.end());
  return rows;
}

std::vector<int32_t> hash_ngrams(const HashNgrams& op, int heads, std::span<const int32_t> tokens) {
  std::vector<int32_t> result;
  std::vector<int32_t> recent(kMaxNgramOrder, op.separator);  // The latest first.
  for (const int32_t token : tokens) {
    recent.insert(recent.begin(), token);
    for (const NgramHead& head : std::span(op.heads, heads)) {
      uint64_t mixed = 0;
      for (int back = 0; back < head.order; ++back) {
        mixed ^= op.multipliers[back] * recent[back];
      }
      const int64_t rest = (static_cast<int64_t>(mixed) % head.rows + head.rows) % head.rows;
      result.push_back(head.first_row + static_cast<int32_t>(rest));
    }
    if (token == op.separator) {
      recent.assign(kMaxNgramOrder, op.separator);
    }
  }
  return result;
}

std::vector<float> add_ngrams(const AddNgrams& op, std::span<const float> input,
                              std::span<const float> streams) {
  const size_t hidden = op.geometry.hidden;
  const size_t width = op.geometry.width();
  const auto queries = normalize_streams(op.geometry, op.query_norm, streams);
  std::vector<double> values;
  for (size_t row = 0; row < streams.size() / width; ++row) {
    const std::span<const float> own = input.subspan(row * (width + hidden), width + hidden);
    const auto keys = normalize_streams(op.geometry, op.key_norm, own.first(width));
    for (size_t first = 0; first < width; first += hidden) {
      const double* key = &keys[first];
      const double score =
          std::inner_product(key, key + hidden, &queries[row * width + first], 0.0) /
          std::sqrt(hidden);
      const double root = std::sqrt(std::max(std::abs(score), 1e-6));
      for (const float value : own.last(hidden)) {
        values.push_back(value * sigmoid(score == 0 ? 0 : std::copysign(root, score)));
      }
    }
  }

  const auto normalized = normalize_streams<double>(op.geometry, op.value_norm, values);
  std::vector<float> result;
  for (size_t index = 0; index < values.size(); ++index) {
    double sum = 0;
    for (size_t tap = op.taps, back = 0; tap > 0 && back <= index; back += op.dilation * width) {
      sum += op.convolution[--tap * width + index % width] * normalized[index - back];
    }
    result.push_back(static_cast<float>(streams[index] + values[index] + sum * sigmoid(sum)));
  }
  return result;
}

}  // namespace sloop::reference
