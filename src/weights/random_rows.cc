#include "weights/random_rows.h"

#include <cmath>
#include <cstring>

#include "base/error.h"
#include "weights/formats/packed.h"

namespace sloop {
namespace {

constexpr size_t kStockRows = 1024;
constexpr int kFp8Tile = 128;

// Each byte has random bits where the mask has ones, and is otherwise `fixed`.
std::vector<uint8_t> random_bytes(size_t count, uint8_t mask = 0xff, uint8_t fixed = 0) {
  constexpr uint64_t kEveryByte = 0x0101010101010101;
  std::vector<uint8_t> bytes(round_up(count, sizeof(uint64_t)));
  for (size_t first = 0; first < count; first += sizeof(uint64_t)) {
    const uint64_t bits = (hash_counter(count, first) & mask * kEveryByte) | fixed * kEveryByte;
    std::memcpy(&bytes[first], &bits, sizeof(bits));
  }
  return bytes;
}

// An F16 of a block, as a multiple of the deviation that it gives the block's random bytes.
struct Unit {
  int offset;
  float size;
};

std::vector<Unit> units_of(const BlockType& type) {
  switch (type.encoding) {
    case Encoding::q4_k:
      return {{0, 1 / 258.0F}, {2, 7.5F / 258}};
    case Encoding::q6_k:
      return {{208, 1 / 1367.0F}};
    case Encoding::q5_0:
      return {{0, 1 / 9.2F}};
    case Encoding::q8_0:
      return {{0, 1 / 74.0F}};
    default:
      fail("there are no random weights of type {}", type.name);
  }
}

}  // namespace

RandomRows::RandomRows(Encoding encoding, int columns) : encoding_(encoding) {
  const float deviation = 1 / std::sqrt(static_cast<float>(columns));
  if (const auto type = find_block_type(encoding)) {
    make_blocks(*type, columns, deviation);
  } else if (encoding == Encoding::nvfp4) {
    make_nvfp4(columns, deviation);
  } else {
    make_fp8(columns, deviation);
  }
}

void RandomRows::make_blocks(const BlockType& type, int columns, float deviation) {
  const size_t blocks = kStockRows * (columns / type.columns);
  codes_ = random_bytes(blocks * type.bytes);
  for (const Unit& unit : units_of(type)) {
    const uint16_t bits = float_to_f16(unit.size * deviation);
    for (size_t block = 0; block < blocks; ++block) {
      std::memcpy(&codes_[block * type.bytes + unit.offset], &bits, sizeof(bits));
    }
  }
}

void RandomRows::make_nvfp4(int columns, float deviation) {
  constexpr float kCodeTimesScale = 2.93F * 1.16F;  // Their roots of mean squares.
  codes_ = random_bytes(kStockRows * divide_up(columns, 2));
  small_scales_ = random_bytes(kStockRows * divide_up(columns, kRunColumns), 0x0f, 0x30);
  scaling_ = {.scales = small_scales_.data(), .global = deviation / kCodeTimesScale};
}

void RandomRows::make_fp8(int columns, float deviation) {
  constexpr float kCodeSize = 0.6F;  // With the top bit of the exponent clear, so never NaN.
  codes_ = random_bytes(kStockRows * columns, 0xbf);
  tile_scales_.assign(kStockRows / kFp8Tile * divide_up(columns, kFp8Tile), deviation / kCodeSize);
  scaling_ = {.scales = tile_scales_.data(), .tile_rows = kFp8Tile, .tile_columns = kFp8Tile};
}

MatrixPart RandomRows::part(int rows, uint64_t seed) const {
  MatrixPart part = {
      .rows = rows, .data = codes_.data(), .encoding = encoding_, .scaling = scaling_};
  part.row_order.resize(rows);
  for (int row = 0; row < rows; ++row) {
    part.row_order[row] = static_cast<int>((seed * kFp8SharedRows + row) % kStockRows);
  }
  return part;
}

}  // namespace sloop
