// The input is normalised once, and rounded to 8 bits if the matrix is quantised. Then each thread
// multiplies runs of panels by a band of input rows, and applies the epilogue.

#include <algorithm>
#include <array>

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/kernels/panel.h"
#include "weights/formats/q4.h"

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

// Groups of columns, from `first` to before `end`.
struct GroupRange {
  int first;
  int end;
};

// One tile's share of a block, unpacked: weight = scale * code + minimum.
struct Tile {
  std::array<Words, kGroupSize / 4> codes;
  Floats scales;
  Floats minimums;
};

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
    // q4::scale() and q4::minimum(), on both halves of each lane at once.
    constexpr uint32_t kBoth = 0x10001;
    const auto headers = load<Words>(block);
    const Words scale_bits = ((headers & 0xffc0 * kBoth) >> 4) + q4::kLeastScaleBits * kBoth;
    const Words offset_bits =
        scale_bits + q4::kTimesSixteenBits * kBoth + ((headers & 0x3f * kBoth) << 1);
    result.scales = widen_bf16(scale_bits, tile);
    result.minimums = multiply_add(broadcast(16), result.scales, -widen_bf16(offset_bits, tile));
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
    const auto headers = load<Words>(block);
    result.scales = widen_f16(tile == 0 ? headers & 0xffffU : headers >> 16);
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

  void accumulate(Band band, const std::byte* panel, GroupRange groups, BandSums& sums) const {
    const InputGroup* input = band_input(band) + groups.first * band.rows;
    const std::byte* block = panel + groups.first * Format::kBlockBytes;
    const std::byte* end = panel + groups.end * Format::kBlockBytes;
    if (band.rows == 1) {
      // With the count known, the sums stay in registers.
      Strip strip = sums[0];
      for (; block < end; block += Format::kBlockBytes, ++input) {
        multiply_block(block, input, 1, &strip);
      }
      sums[0] = strip;
      return;
    }
    for (; block < end; block += Format::kBlockBytes, input += band.rows) {
      multiply_block(block, input, band.rows, sums.data());
    }
  }

 private:
  [[nodiscard]] InputGroup* band_input(Band band) const {
    return input_ + ptrdiff_t{band.first_row} * groups_;
  }

  // The tiles stay in registers while the rows pass by.
  SLOOP_INLINE static void multiply_block(const std::byte* block, const InputGroup* input, int rows,
                                          Strip* sums) {
    prefetch(block + kPrefetchDistance, Format::kBlockBytes);
#pragma GCC unroll 2
    for (int first = 0; first < 2; first += kRegisterTiles) {
      std::array<Tile, kRegisterTiles> tiles;
      for (int index = 0; index < kRegisterTiles; ++index) {
        tiles[index] = Format::unpack(block, first + index);
      }
      for (int row = 0; row < rows; ++row) {
        std::array<Floats, kRegisterTiles> results;
        for (int index = 0; index < kRegisterTiles; ++index) {
          results[index] = add_product(tiles[index], input[row], sums[row][first + index]);
        }
        for (int index = 0; index < kRegisterTiles; ++index) {
          sums[row][first + index] = results[index];
        }
      }
    }
  }

  SLOOP_INLINE static Floats add_product(const Tile& tile, const InputGroup& input, Floats sums) {
    if constexpr (Format::kHasMinimums) {
      sums = multiply_add(tile.minimums, broadcast(input.sum), sums);
    }
    return multiply_add(to_floats(Format::dot(tile, input.codes.data())), tile.scales * input.scale,
                        sums);
  }

  int groups_;
  InputGroup* input_;
};

// Multiplies by a BF16 matrix. The scratch memory holds the input as rows of floats.
class FloatProduct {
 public:
  FloatProduct(const PackedMatrix& matrix, std::byte* scratch)
      : input_{reinterpret_cast<float*>(scratch), round_up(matrix.columns(), kGroupSize)} {}

  void set_row(Band band, int row, const NormalizedRow& values) const {
    for (int column = 0; column < input_.stride; column += kLanes) {
      store(values.at(column), input_.row(band.first_row + row) + column);
    }
  }

  void accumulate(Band band, const std::byte* panel, GroupRange groups, BandSums& sums) const {
    const int column = groups.first * kGroupSize;
    const auto* steps = reinterpret_cast<const uint16_t*>(panel) + column * kPanelWidth;
    for (int row = 0; row < band.rows; row += kRegisterRows) {
      multiply_panel<Bf16Panel>(input_.from(band.first_row + row, column), band.rows - row, steps,
                                (groups.end - groups.first) * kGroupSize,
                                {reinterpret_cast<float*>(&sums[row]), kPanelWidth});
    }
  }

 private:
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

// A thin band waits on memory, so it reads several panels in turns. Each stream has its own stretch
// of the panels from `first` to `end`, and so never jumps.
template <typename Product>
void multiply_panels(const Linear& op, const Product& product, Band band, int first, int end) {
  const PackedMatrix& matrix = PackedMatrix::from(op.weight);
  const bool is_thin = band.rows <= kRegisterRows;
  const int stretch = divide_up(end - first, is_thin ? kStreams : 1);
  const int turn_groups = is_thin
                              ? divide_up(kTurnBytes, block_vectors(matrix.format()) * kVectorBytes)
                              : matrix.groups();

  std::array<BandSums, kStreams> sums;
  for (int start = first; start < first + stretch; ++start) {
    const int streams = divide_up(end - start, stretch);
    for (int stream = 0; stream < streams; ++stream) {
      std::fill_n(sums[stream].begin(), band.rows, Strip{});
    }
    for (int group = 0; group < matrix.groups(); group += turn_groups) {
      const GroupRange turn = {group, std::min(group + turn_groups, matrix.groups())};
      for (int stream = 0; stream < streams; ++stream) {
        product.accumulate(band, matrix.panel(start + stream * stretch), turn, sums[stream]);
      }
    }
    for (int stream = 0; stream < streams; ++stream) {
      apply_epilogue(op, band, start + stream * stretch, sums[stream]);
    }
  }
}

template <typename Product>
void run(ThreadPool& pool, const Linear& op, std::byte* scratch) {
  const PackedMatrix& matrix = PackedMatrix::from(op.weight);
  const Product product(matrix, scratch);
  const int rows = op.input.rows;
  const int panels = matrix.panels();

  pool.for_each(rows, [&](int row) {
    product.set_row(Band(row / kBandRows, rows), row % kBandRows,
                    NormalizedRow(op.norm, op.input.row<float>(row), matrix.columns()));
  });
  // The tasks are ordered [band, panel].
  pool.for_ranges(divide_up(rows, kBandRows) * panels, [&](int first, int end, int) {
    for (int band = first / panels; band * panels < end; ++band) {
      multiply_panels(op, product, Band(band, rows), std::max(first - band * panels, 0),
                      std::min(end - band * panels, panels));
    }
  });
}

}  // namespace

void linear(ThreadPool& pool, const Linear& op, std::byte* scratch) {
  switch (op.weight->format()) {
    case WeightFormat::q4:
      return run<IntegerProduct<Q4>>(pool, op, scratch);
    case WeightFormat::q8:
      return run<IntegerProduct<Q8>>(pool, op, scratch);
    default:
      return run<FloatProduct>(pool, op, scratch);
  }
}

SLOOP_END_KERNELS
