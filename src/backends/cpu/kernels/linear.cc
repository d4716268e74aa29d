// The input is normalised once, and rounded to 8 bits if the matrix is quantised. Then each task
// multiplies one panel by one band of input rows, and applies the epilogue.

#include <algorithm>
#include <array>

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/kernels/panel.h"

SLOOP_BEGIN_KERNELS
namespace {

// A band is tall enough to hide the unpacking of weights, and its input still fits in the L2 cache.
constexpr int kBandRows = 64;

struct Band {
  Band(int index, int all_rows)
      : first_row(index * kBandRows), rows(std::min(kBandRows, all_rows - first_row)) {}

  int first_row;
  int rows;
};

using BandSums = std::array<Strip, kBandRows>;

// One tile's share of a block, unpacked: weight = scale * code + minimum.
struct Tile {
  std::array<Words, kGroupSize / 4> codes;
  Floats scales;
  Floats minimums;
};

SLOOP_INLINE Words tile_headers(const std::byte* block, int tile) {
  const auto both = load<Words>(block);
  return tile == 0 ? both & 0xffffU : both >> 16;
}

struct Q4 {
  static constexpr ptrdiff_t kBlockBytes =
      ptrdiff_t{block_vectors(WeightFormat::q4)} * kVectorBytes;
  static constexpr bool kHasMinimums = true;

  SLOOP_INLINE static Tile unpack(const std::byte* block, int tile) {
    Tile result;
    for (ptrdiff_t vector = 0; vector < 4; ++vector) {
      const auto both = load<Words>(block + (1 + 4 * tile + vector) * kVectorBytes);
      result.codes[2 * vector] = both & 0x0f0f0f0fU;
      result.codes[2 * vector + 1] = (both >> 4) & 0x0f0f0f0fU;
    }
    // q4::scale() and q4::minimum(), on vectors.
    const Words headers = tile_headers(block, tile);
    const Words scale_bits = ((headers & 0xffc0U) << 12) + (q4::kLeastScaleBits << 16);
    const Words offset_bits =
        scale_bits + (q4::kTimesSixteenBits << 16) + ((headers & 0x3fU) << 17);
    result.scales = reinterpret_cast<Floats>(scale_bits);
    result.minimums =
        multiply_add(broadcast(16), result.scales, -reinterpret_cast<Floats>(offset_bits));
    return result;
  }

  SLOOP_INLINE static Ints dot(const Tile& tile, const int8_t* input) {
    return dot_nibbles(tile.codes, input);
  }
};

struct Q8 {
  static constexpr ptrdiff_t kBlockBytes =
      ptrdiff_t{block_vectors(WeightFormat::q8)} * kVectorBytes;
  static constexpr bool kHasMinimums = kByteBias != 0;

  SLOOP_INLINE static Tile unpack(const std::byte* block, int tile) {
    Tile result;
    for (ptrdiff_t vector = 0; vector < 8; ++vector) {
      result.codes[vector] = load<Words>(block + (1 + 8 * tile + vector) * kVectorBytes);
    }
    result.scales = widen_f16(tile_headers(block, tile));
    result.minimums = result.scales * float{-kByteBias};
    return result;
  }

  SLOOP_INLINE static Ints dot(const Tile& tile, const int8_t* input) {
    return dot_bytes(tile.codes, input);
  }
};

// A group of inputs: input = scale * code.
struct InputGroup {
  std::array<int8_t, kGroupSize> codes;
  float scale;
  float sum;  // Of the rounded inputs, for the weights' minimum.
};

SLOOP_INLINE void round_group(const NormalizedRow& row, int first_column, InputGroup& group) {
  std::array<Floats, kGroupSize / kLanes> values;
  Floats largest{};
  for (int index = 0; index < std::ssize(values); ++index) {
    values[index] = row.at(first_column + index * kLanes);
    largest = max(largest, abs(values[index]));
  }
  const float scale = int8_scale(largest);
  const float inverse = 1 / scale;
  Floats sums{};
  for (ptrdiff_t index = 0; index < std::ssize(values); ++index) {
    const Ints codes = round_to_ints(values[index] * inverse);
    store_int8(codes, &group.codes[index * kLanes]);
    sums += to_floats(codes);
  }
  group.scale = scale;
  group.sum = scale * sum_of_lanes(sums);
}

// Multiplies by a q4 or q8 matrix. The scratch memory holds InputGroups as [band, group, row].
template <typename Format>
class IntegerProduct {
 public:
  IntegerProduct(const PackedMatrix& matrix, std::byte* scratch)
      : groups_(matrix.groups()), input_(reinterpret_cast<InputGroup*>(scratch)) {}

  void set_row(Band band, int row, const NormalizedRow& values) const {
    InputGroup* input = band_input(band) + row;
    for (int group = 0; group < groups_; ++group, input += band.rows) {
      round_group(values, group * kGroupSize, *input);
    }
  }

  void multiply(Band band, const std::byte* panel, BandSums& sums) const {
    if (band.rows == 1) {
      // With the count known, the sums stay in registers.
      Strip strip{};
      accumulate(panel, band_input(band), 1, &strip);
      sums[0] = strip;
    } else {
      std::fill_n(sums.begin(), band.rows, Strip{});
      accumulate(panel, band_input(band), band.rows, sums.data());
    }
  }

 private:
  [[nodiscard]] InputGroup* band_input(Band band) const {
    return input_ + ptrdiff_t{band.first_row} * groups_;
  }

  // A tile stays in registers while the rows pass by.
  SLOOP_INLINE void accumulate(const std::byte* block, const InputGroup* input, int rows,
                               Strip* sums) const {
    for (int group = 0; group < groups_; ++group, block += Format::kBlockBytes, input += rows) {
      prefetch(block + kPrefetchDistance, Format::kBlockBytes);
#pragma GCC unroll 2
      for (int half = 0; half < 2; ++half) {
        const Tile tile = Format::unpack(block, half);
        for (int row = 0; row < rows; ++row) {
          const Floats dots = to_floats(Format::dot(tile, input[row].codes.data()));
          Floats sum = sums[row][half];
          if constexpr (Format::kHasMinimums) {
            sum = multiply_add(tile.minimums, broadcast(input[row].sum), sum);
          }
          sums[row][half] = multiply_add(dots, tile.scales * input[row].scale, sum);
        }
      }
    }
  }

  int groups_;
  InputGroup* input_;
};

// Multiplies by a BF16 matrix. The scratch memory holds the input as rows of floats.
class FloatProduct {
 public:
  FloatProduct(const PackedMatrix& matrix, std::byte* scratch)
      : columns_(matrix.columns()),
        input_{reinterpret_cast<float*>(scratch), round_up(columns_, kGroupSize)} {}

  void set_row(Band band, int row, const NormalizedRow& values) const {
    for (int column = 0; column < columns_; column += kLanes) {
      store(values.at(column), input_.row(band.first_row + row) + column);
    }
  }

  void multiply(Band band, const std::byte* panel, BandSums& sums) const {
    std::fill_n(sums.begin(), band.rows, Strip{});
    for (int row = 0; row < band.rows; row += kRegisterRows) {
      multiply_panel<Bf16Panel>(input_.from(band.first_row + row, 0), band.rows - row,
                                reinterpret_cast<const uint16_t*>(panel), columns_,
                                {reinterpret_cast<float*>(&sums[row]), kPanelWidth});
    }
  }

 private:
  int columns_;
  FloatRows input_;
};

void apply_epilogue(const Linear& op, Band band, int panel, const BandSums& sums) {
  const int outputs = op.weight->outputs();
  if (op.epilogue == Epilogue::silu_gate) {
    const int column = panel * kLanes;
    for (int row = 0; row < band.rows; ++row) {
      store(silu(sums[row][0]) * sums[row][1], op.output.row<float>(band.first_row + row) + column,
            outputs - column);
    }
    return;
  }
  for (int half = 0; half < 2; ++half) {
    const int column = panel * kPanelWidth + half * kLanes;
    const int count = outputs - column;
    const Floats bias = op.bias == nullptr ? Floats{} : load(op.bias + column, count);
    for (int row = 0; row < band.rows; ++row) {
      float* output = op.output.row<float>(band.first_row + row) + column;
      const Floats result = sums[row][half] + bias;
      store(op.epilogue == Epilogue::add ? load(output, count) + result : result, output, count);
    }
  }
}

template <typename Product>
void run(ThreadPool& pool, const Linear& op, std::byte* scratch) {
  const PackedMatrix& matrix = PackedMatrix::from(op.weight);
  const Product product(matrix, scratch);
  const int rows = op.input.rows;

  pool.for_each(rows, [&](int row) {
    product.set_row(Band(row / kBandRows, rows), row % kBandRows,
                    NormalizedRow(op.norm, op.input.row<float>(row), matrix.columns()));
  });
  pool.for_each(divide_up(rows, kBandRows) * matrix.panels(), [&](int task) {
    const Band band(task / matrix.panels(), rows);
    const int panel = task % matrix.panels();
    BandSums sums;
    product.multiply(band, matrix.panel(panel), sums);
    apply_epilogue(op, band, panel, sums);
  });
}

}  // namespace

void linear(ThreadPool& pool, const Linear& op, std::byte* scratch) {
  switch (op.weight->format()) {
    case WeightFormat::q4:
      return run<IntegerProduct<Q4>>(pool, op, scratch);
    case WeightFormat::q8:
      return run<IntegerProduct<Q8>>(pool, op, scratch);
    case WeightFormat::bf16:
      return run<FloatProduct>(pool, op, scratch);
  }
}

SLOOP_END_KERNELS
