#pragma once

#include <cstdint>
#include <vector>

#include "weights/matrix_source.h"

namespace sloop {

// A stock of random rows in a stored encoding, which matrices of any height repeat. Their weights
// have a mean near zero and a deviation near 1 / sqrt(columns).
class RandomRows {
 public:
  // Takes Q4_K, Q6_K, Q5_0, Q8_0, NVFP4 and FP8. The columns must be whole blocks of the type.
  RandomRows(Encoding encoding, int columns);
  RandomRows(const RandomRows&) = delete;
  RandomRows& operator=(const RandomRows&) = delete;

  // The seed chooses where in the stock it starts.
  [[nodiscard]] MatrixPart part(int rows, uint64_t seed) const;

 private:
  void make_blocks(const BlockType& type, int columns, float deviation);
  void make_nvfp4(int columns, float deviation);
  void make_fp8(int columns, float deviation);

  Encoding encoding_;
  Scaling scaling_;
  std::vector<uint8_t> codes_;
  std::vector<uint8_t> small_scales_;
  std::vector<float> tile_scales_;
};

}  // namespace sloop
