#include "backends/cpu/fp8_rounding.h"

#include <algorithm>
#include <cmath>
#include <mutex>
#include <vector>

#include "weights/formats/whole_rows.h"
#include "weights/packing.h"

namespace sloop::cpu {
namespace {

// The bits of magnitudes are in their order, with NaN last.
float larger_magnitude(float first, float second) {
  return bit_cast<float>(
      std::max(bit_cast<uint32_t>(std::abs(first)), bit_cast<uint32_t>(std::abs(second))));
}

MatrixSource as_fp8(MatrixSource source) {
  source.format = WeightFormat::fp8;
  return source;
}

}  // namespace

void round_to_fp8(std::span<float> row, const InputRounding& rounding) {
  float scale = rounding.scale;
  if (scale == 0) {
    float largest = 0;
    for (const float value : row) {
      largest = larger_magnitude(largest, value);
    }
    scale = larger_magnitude(largest, kLeastRowRange) / kLargestE4m3;
    if (rounding.largest_seen != nullptr) {
      static std::mutex mutex;
      const std::scoped_lock lock(mutex);
      *rounding.largest_seen = larger_magnitude(*rounding.largest_seen, largest);
    }
  }
  const float inverse = 1 / scale;
  for (float& value : row) {
    const float scaled = value * inverse;
    value = std::isnan(scaled) ? scaled : scale * e4m3_to_float(float_to_e4m3(scaled));
  }
}

size_t rounded_twin_bytes(const MatrixSource& source, int panel_width) {
  return rounds_q4_to_fp8(source.format, source.input_rounding)
             ? MatrixLayout(as_fp8(source), panel_width).bytes()
             : 0;
}

std::unique_ptr<PackedMatrix> load_with_twin(
    ThreadPool& pool, const MatrixSource& source,
    const std::function<std::unique_ptr<PackedMatrix>(const MatrixSource&)>& load) {
  const RowPacker packer(source);
  std::vector<std::byte> rows(packer.row_bytes() * source.rows());
  pool.for_ranges(source.rows(), [&](int first, int end, int) {
    packer.pack(first, end - first, &rows[packer.row_bytes() * first]);
  });
  MatrixSource packed = source;
  packed.parts = {{.rows = source.rows(),
                   .data = rows.data(),
                   .encoding = Encoding::packed,
                   .packed_format = WeightFormat::q4}};
  std::unique_ptr<PackedMatrix> matrix = load(packed);
  matrix->rounded_twin = load(as_fp8(packed));
  return matrix;
}

}  // namespace sloop::cpu
