#include "tests/backends/harness.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>

namespace sloop::test {

std::vector<float> random_values(size_t count, uint64_t seed, float deviation, float mean) {
  const uint64_t stream = hash_counter(0, seed);
  std::vector<float> values(count);
  for (size_t index = 0; index < count; ++index) {
    const float value = mean + random_weight(stream, deviation, static_cast<int64_t>(index));
    values[index] = bf16_to_float(float_to_bf16(value));
  }
  return values;
}

double relative_error(std::span<const float> actual, std::span<const float> expected) {
  if (actual.size() != expected.size() || actual.empty()) {
    fail("cannot compare {} values with {}", actual.size(), expected.size());
  }
  double error = 0;
  double size = std::numeric_limits<double>::min();
  for (size_t index = 0; index < actual.size(); ++index) {
    error += std::pow(static_cast<double>(actual[index]) - expected[index], 2);
    size += std::pow(static_cast<double>(expected[index]), 2);
  }
  return std::isfinite(error) ? std::sqrt(error / size) : std::numeric_limits<double>::infinity();
}

double worst_row_error(std::span<const float> actual, std::span<const float> expected,
                       int columns) {
  double worst = relative_error(actual, expected);
  for (size_t first = 0; first < actual.size(); first += columns) {
    worst = std::max(
        worst, relative_error(actual.subspan(first, columns), expected.subspan(first, columns)));
  }
  return worst;
}

DeviceTensor make_activations(Backend& backend, int columns, std::span<const float> values) {
  const int rows = static_cast<int>(values.size() / columns);
  DeviceTensor tensor(backend, backend.activation_type(), rows, columns);
  Tensor padded = tensor.view();
  padded.columns = static_cast<int>(padded.stride);
  std::vector<float> staged(rows * padded.stride, std::numeric_limits<float>::quiet_NaN());
  for (int64_t row = 0; row < rows; ++row) {
    std::ranges::copy(values.subspan(row * columns, columns), &staged[row * padded.stride]);
  }
  upload_tensor(backend, padded, staged);
  return tensor;
}

DeviceTensor make_poisoned(Backend& backend, ScalarType type, int rows, int columns) {
  DeviceTensor tensor(backend, type, rows, columns);
  backend.upload(tensor.view().data,
                 std::vector(DeviceTensor::bytes(type, rows, columns), std::byte{0xff}));
  return tensor;
}

Buffer make_poisoned_buffer(Backend& backend, size_t bytes) {
  Buffer buffer = backend.allocate(bytes);
  backend.upload(buffer.get(), std::vector(bytes, std::byte{0xff}));
  return buffer;
}

HostBatch::HostBatch(RowRole batch_role, std::vector<Segment> batch_segments, int sequences,
                     int context_tokens)
    : role(batch_role),
      segments(std::move(batch_segments)),
      pages_per_sequence(divide_up(context_tokens, kPageTokens)),
      page_table(static_cast<size_t>(sequences) * pages_per_sequence) {
  for (int32_t index = 0; Segment & segment : segments) {
    segment.first_row = static_cast<int32_t>(rows.size());
    for (int32_t row = 0; row < segment.row_count; ++row) {
      const int32_t position = segment.cached_tokens + row;
      rows.push_back({.segment = index, .positions = {position, position, position}});
    }
    output_rows.push_back(segment.first_row + segment.row_count - 1);
    ++index;
  }
  std::iota(page_table.begin(), page_table.end(), 0);
  std::ranges::shuffle(page_table, std::mt19937(page_table.size()));
}

Batch HostBatch::view() const {
  return {
      .shape = {.role = role,
                .rows = static_cast<int>(rows.size()),
                .segments = static_cast<int>(segments.size()),
                .longest_segment = std::ranges::max(segments, {}, &Segment::row_count).row_count,
                .outputs = static_cast<int>(output_rows.size())},
      .rows = rows.data(),
      .segments = segments.data(),
      .output_rows = output_rows.data(),
      .page_table = page_table.data(),
      .pages_per_sequence = pages_per_sequence};
}

DeviceBatch::DeviceBatch(Backend& backend, const HostBatch& host)
    : rows_(backend, host.rows),
      segments_(backend, host.segments),
      output_rows_(backend, host.output_rows),
      page_table_(backend, host.page_table),
      view_(host.view()) {
  view_.rows = rows_.data();
  view_.segments = segments_.data();
  view_.output_rows = output_rows_.data();
  view_.page_table = page_table_.data();
}

}  // namespace sloop::test
