#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "weights/encodings/integer_group.h"
#include "weights/matrix_source.h"

namespace sloop {

// Reads rows of AWQ, GPTQ and compressed-tensors integers. Rows are counted as they are stored.
class ScaledIntegers {
 public:
  ScaledIntegers(const MatrixPart& part, int columns);

  // Whether each kGroupSize columns share a scale, as they must for read_groups().
  static bool has_whole_groups(const Scaling& scaling, int columns);

  void read_values(int row, std::span<float> values);
  // Returns the row's factor. Groups past the last column are left alone.
  float read_groups(int row, std::span<IntegerGroup> groups);

 private:
  // Fills the three vectors below.
  void read(int row);
  void read_codes(int row);
  [[nodiscard]] int zero(int row, int tile) const;
  [[nodiscard]] int tile_of(int column) const;

  const MatrixPart& part_;
  const Scaling& scaling_;
  int columns_;
  int per_word_;

  // Codes and zeros of eight bits are kept less 128, which fits them in signed bytes.
  std::vector<int8_t> codes_;
  std::vector<int8_t> zeros_;
  std::vector<float> scales_;

  // AWQ keeps eight rows in a column of words, which is slow to gather.
  std::vector<uint32_t> words_;
  int word_column_ = -1;
};

}  // namespace sloop
