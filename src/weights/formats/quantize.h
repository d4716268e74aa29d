#pragma once

// Rounding to any format that has a quantiser. Host and device give the same bytes.

#include "weights/formats/k6_quantize.h"
#include "weights/formats/packed.h"
#include "weights/formats/q4_quantize.h"

namespace sloop {

SLOOP_HOST_DEVICE constexpr bool has_quantizer(WeightFormat format) {
  return format == WeightFormat::q4 || format == WeightFormat::q8 || format == WeightFormat::k6 ||
         is_plain(format);
}

// From kBlockColumns values, and the importance of each.
template <WeightFormat Format>
SLOOP_HOST_DEVICE inline void quantize_block(const float* values, const float* importance,
                                             PackedBlock<Format>& block) {
  static_assert(has_quantizer(Format));
  typename PackedBlock<Format>::Code codes[kBlockColumns];
  if constexpr (Format == WeightFormat::bf16) {
    for (int column = 0; column < kBlockColumns; ++column) {
      codes[column] = float_to_bf16(values[column]);
    }
  } else if constexpr (Format == WeightFormat::f16) {
    for (int column = 0; column < kBlockColumns; ++column) {
      codes[column] = float_to_f16(values[column]);
    }
  } else if constexpr (Format == WeightFormat::f32) {
    memcpy(codes, values, sizeof(codes));
  } else if constexpr (Format == WeightFormat::k6) {
    k6::quantize(values, importance, codes, block.words);
  } else {
    uint32_t header = 0;
    for (int first = 0; first < kBlockColumns; first += kGroupSize) {
      const uint32_t half =
          Format == WeightFormat::q4
              ? q4::quantize(values + first, importance + first, codes + first)
              : q8::quantize(values + first, reinterpret_cast<int8_t*>(codes + first));
      header = header >> 16 | half << 16;
    }
    block.words[0] = header;
  }
  block.set_codes(0, codes);
  block.set_codes(1, codes + kGroupSize);
}

}  // namespace sloop
