#pragma once

// Random tensors in each encoding that a checkpoint may have.

#include <cstddef>
#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "weights/matrix_source.h"

namespace sloop::test {

struct StoredKind {
  std::string name;
  Encoding encoding;
  WeightFormat format;  // What must keep it.
  Scaling scaling;      // With no pointers, and a tile of 0 for the whole side.
  bool has_zeros = false;
  bool shuffles_groups = false;
};

const std::vector<StoredKind>& every_stored_kind();
// The first with this encoding.
const StoredKind& stored_kind(Encoding encoding);

// Its products with a unit normal input are about as large as that.
class RandomTensor {
 public:
  RandomTensor(const StoredKind& kind, int rows, int columns, unsigned seed);

  [[nodiscard]] const MatrixPart& part() const { return part_; }
  // Row-major, by the encoding's published formula. Empty for GGUF types.
  [[nodiscard]] const std::vector<float>& values() const { return values_; }

 private:
  void make_blocks(const BlockType& type);
  void make_nvfp4();
  void make_fp8();
  void make_integers(const StoredKind& kind);
  std::vector<float> make_scales(size_t count, float size);
  unsigned below(unsigned limit) { return random_() % limit; }

  std::mt19937 random_;
  int rows_;
  int columns_;
  float deviation_;
  MatrixPart part_;
  std::vector<float> values_;
  std::vector<uint8_t> codes_;
  std::vector<uint8_t> scales_;
  std::vector<uint8_t> zeros_;
  std::vector<int32_t> groups_;
};

}  // namespace sloop::test
