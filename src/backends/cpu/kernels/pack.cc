// Rows into panels, and back out of them for embeddings. layout.h describes a block.

#include <array>
#include <cstring>
#include <vector>

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/kernels/panel.h"
#include "weights/formats/q4_quantize.h"
#include "weights/formats/q8.h"

SLOOP_BEGIN_KERNELS
namespace {

// One row's share of a block.
template <WeightFormat Format>
class BlockRow {
 public:
  BlockRow(const PackedMatrix& matrix, int panel, int group, int panel_row)
      : lane_(matrix.panel(panel) + ptrdiff_t{group} * block_vectors(Format) * kVectorBytes +
              panel_row % kLanes * sizeof(uint32_t)),
        tile_(panel_row / kLanes) {}

  // Its header in vector 0, or its BF16 value in any vector.
  [[nodiscard]] uint16_t& half(ptrdiff_t vector) const {
    return reinterpret_cast<uint16_t*>(lane_ + vector * kVectorBytes)[tile_];
  }

  // Four bytes of codes.
  [[nodiscard]] std::byte* codes(ptrdiff_t vector) const {
    return lane_ + (1 + tile_ * kTileVectors + vector) * kVectorBytes;
  }

  static constexpr ptrdiff_t kTileVectors = block_vectors(Format) / 2;

 private:
  std::byte* lane_;
  int tile_;
};

void write_group(const float* values, BlockRow<WeightFormat::q4> row) {
  std::array<uint8_t, kGroupSize> codes;
  row.half(0) = q4::quantize(values, nullptr, codes.data());
  for (int vector = 0; vector < row.kTileVectors; ++vector) {
    uint64_t eight = 0;
    std::memcpy(&eight, &codes[vector * sizeof(eight)], sizeof(eight));
    const auto nibbles = static_cast<uint32_t>(eight | eight >> 28);
    std::memcpy(row.codes(vector), &nibbles, sizeof(nibbles));
  }
}

float read_weight(BlockRow<WeightFormat::q4> row, int column) {
  const auto both = static_cast<uint8_t>(row.codes(column / 8)[column % 4]);
  return q4::decode(row.half(0), column % 8 < 4 ? both & 0xf : both >> 4);
}

void write_group(const float* values, BlockRow<WeightFormat::q8> row) {
  std::array<int8_t, kGroupSize> codes;
  row.half(0) = q8::quantize(values, codes.data());
  for (int vector = 0; vector < row.kTileVectors; ++vector) {
    uint32_t four = 0;
    std::memcpy(&four, &codes[vector * sizeof(four)], sizeof(four));
    four ^= kByteBias * 0x01010101U;
    std::memcpy(row.codes(vector), &four, sizeof(four));
  }
}

float read_weight(BlockRow<WeightFormat::q8> row, int column) {
  const auto biased = static_cast<uint8_t>(row.codes(column / 4)[column % 4]);
  return q8::decode(row.half(0), static_cast<int8_t>(biased ^ kByteBias));
}

void write_group(const float* values, BlockRow<WeightFormat::bf16> row) {
  std::array<uint16_t, kGroupSize> rounded;
  for (int column = 0; column < kGroupSize; ++column) {
    rounded[column] = float_to_bf16(values[column]);
  }
  for (int column = 0; column < kGroupSize; ++column) {
    row.half(column) = rounded[column];
  }
}

float read_weight(BlockRow<WeightFormat::bf16> row, int column) {
  return bf16_to_float(row.half(column));
}

// Flattening compiles the shared quantisers with this instruction set.
template <WeightFormat Format>
[[gnu::flatten]] void pack_panel(const MatrixSource& source, const PackedMatrix& matrix, int panel,
                                 std::span<float> values) {
  for (int panel_row = 0; panel_row < kPanelWidth; ++panel_row) {
    const int output =
        matrix.gated() ? panel * kLanes + panel_row % kLanes : panel * kPanelWidth + panel_row;
    if (output >= matrix.outputs()) {
      continue;
    }
    const bool is_up_row = matrix.gated() && panel_row >= kLanes;
    source.read_row(is_up_row ? matrix.outputs() + output : output, values);
    for (int group = 0; group < matrix.groups(); ++group) {
      write_group(values.data() + ptrdiff_t{group} * kGroupSize,
                  BlockRow<Format>(matrix, panel, group, panel_row));
    }
  }
}

template <WeightFormat Format>
void pack_as(ThreadPool& pool, const MatrixSource& source, const PackedMatrix& matrix) {
  const size_t width = round_up(source.columns, kGroupSize);
  std::vector<float> thread_rows(width * pool.size());
  pool.for_ranges(matrix.panels(), [&](int first, int end, int thread) {
    for (int panel = first; panel < end; ++panel) {
      pack_panel<Format>(source, matrix, panel, {&thread_rows[width * thread], width});
    }
  });
}

template <WeightFormat Format>
[[gnu::flatten]] void read_row(const PackedMatrix& table, int row, float* values) {
  for (int column = 0; column < table.columns(); ++column) {
    const BlockRow<Format> block(table, row / kPanelWidth, column / kGroupSize, row % kPanelWidth);
    values[column] = read_weight(block, column % kGroupSize);
  }
}

}  // namespace

void pack(ThreadPool& pool, const MatrixSource& source, const PackedMatrix& matrix) {
  switch (source.format) {
    case WeightFormat::q4:
      return pack_as<WeightFormat::q4>(pool, source, matrix);
    case WeightFormat::q8:
      return pack_as<WeightFormat::q8>(pool, source, matrix);
    default:
      return pack_as<WeightFormat::bf16>(pool, source, matrix);
  }
}

void embed(ThreadPool& pool, const Embed& op) {
  const PackedMatrix& table = PackedMatrix::from(op.table);
  pool.for_each(op.batch.shape.rows, [&](int row) {
    const int token = op.batch.rows[row].token;
    auto* values = op.output.row<float>(row);
    switch (table.format()) {
      case WeightFormat::q4:
        return read_row<WeightFormat::q4>(table, token, values);
      case WeightFormat::q8:
        return read_row<WeightFormat::q8>(table, token, values);
      default:
        return read_row<WeightFormat::bf16>(table, token, values);
    }
  });
}

SLOOP_END_KERNELS
