#pragma once

// What the op tests and the op benchmarks share: random data and batches.

#include <cstdint>
#include <span>
#include <vector>

#include "ops/backend.h"
#include "ops/memory.h"

namespace sloop::test {

// Nearly normal values that are exact in BF16, so that every back end sees the same input.
std::vector<float> random_values(size_t count, uint64_t seed, float deviation = 1, float mean = 0);

// |actual - expected| / |expected| in the Euclidean norm. Infinite if any value is not finite.
double relative_error(std::span<const float> actual, std::span<const float> expected);

// The largest relative_error() of any row, so that one wrong row cannot hide among many.
double worst_row_error(std::span<const float> actual, std::span<const float> expected, int columns);

// A tensor of activations that holds `values`, with NaN in its padding.
DeviceTensor make_activations(Backend& backend, int columns, std::span<const float> values);

// A tensor full of NaN, so that an element left unwritten shows.
DeviceTensor make_poisoned(Backend& backend, ScalarType type, int rows, int columns);

// Memory with every bit set: NaN in each float type.
Buffer make_poisoned_buffer(Backend& backend, size_t bytes);

// A batch on the host, for the references.
struct HostBatch {
  // Numbers the segments' rows in order, and gives each row its cache index as its positions.
  // Each of `sequences` owns enough pages for `context_tokens`, scattered over the pool.
  HostBatch(RowRole batch_role, std::vector<Segment> batch_segments, int sequences,
            int context_tokens);

  [[nodiscard]] Batch view() const;

  RowRole role;
  std::vector<Row> rows;
  std::vector<Segment> segments;
  std::vector<int32_t> output_rows;  // Each segment's last row.
  int pages_per_sequence;
  std::vector<int32_t> page_table;  // The same in all batches of equal sequences and context.
};

// A copy of a HostBatch in a back end's memory.
class DeviceBatch {
 public:
  DeviceBatch(Backend& backend, const HostBatch& host);

  [[nodiscard]] const Batch& view() const { return view_; }

 private:
  DeviceArray<Row> rows_;
  DeviceArray<Segment> segments_;
  DeviceArray<int32_t> output_rows_;
  DeviceArray<int32_t> page_table_;
  Batch view_;
};

}  // namespace sloop::test
