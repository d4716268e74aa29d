#pragma once

// What an instruction set must provide, here in the compiler's generic vectors. It becomes SSE2 on
// x86-64 and NEON on Arm.

#include <array>
#include <cstdint>
#include <cstring>

#include "backends/cpu/simd/target.h"

#define SLOOP_ENTER_TARGET
#define SLOOP_LEAVE_TARGET

SLOOP_BEGIN_KERNELS

inline constexpr int kLanes = 4;
// Rows whose sums, two vectors each, fit in the registers beside their operands.
inline constexpr int kRegisterRows = 4;
// Unpacked tiles of a quantised matrix that fit in the registers: 1 or 2.
inline constexpr int kRegisterTiles = 1;
// What dot_bytes() wants added to each 8-bit code.
inline constexpr int kByteBias = 0;

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));
using Words = uint32_t __attribute__((vector_size(4 * kLanes)));

// a * b + c, fused where the instruction set can.
SLOOP_INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
  return a * b + c;
}

// Whether any lane of a comparison's result is true.
SLOOP_INLINE bool any(Ints mask) {
  return (mask[0] | mask[1] | mask[2] | mask[3]) != 0;
}

// Each lane holds a positive, finite F16.
SLOOP_INLINE Floats widen_f16(Words halves) {
  return reinterpret_cast<Floats>(halves << 13) * 0x1p112F;
}

SLOOP_INLINE Ints load_int8(const int8_t* source) {
  return Ints{source[0], source[1], source[2], source[3]};
}

// Each lane holds -127..127.
SLOOP_INLINE void store_int8(Ints values, int8_t* destination) {
  for (int lane = 0; lane < kLanes; ++lane) {
    destination[lane] = static_cast<int8_t>(values[lane]);
  }
}

using Shorts = int16_t __attribute__((vector_size(4 * kLanes)));

// Multiplies each lane's four signed bytes by the four at `input`, and adds neighbouring products.
SLOOP_INLINE Shorts multiply_pairs(Words codes, const int8_t* input) {
  uint32_t four = 0;
  std::memcpy(&four, input, sizeof(four));
  const auto left = reinterpret_cast<Shorts>(codes);
  const auto right = reinterpret_cast<Shorts>(Words{} + four);
  return ((left << 8) >> 8) * ((right << 8) >> 8) + (left >> 8) * (right >> 8);
}

SLOOP_INLINE Ints add_pairs(Shorts pairs) {
  const auto both = reinterpret_cast<Ints>(pairs);
  return ((both << 16) >> 16) + (both >> 16);
}

// For each lane, the dot product of its 32 codes, four in each vector, with 32 inputs in -127..127.
// Codes are 0..15, so that 16 products fit in 16 bits.
SLOOP_INLINE Ints dot_nibbles(const std::array<Words, 8>& codes, const int8_t* input) {
  Shorts sums{};
  for (size_t step = 0; step < codes.size(); ++step) {
    sums += multiply_pairs(codes[step], input + 4 * step);
  }
  return add_pairs(sums);
}

// The same for codes that are kByteBias plus -127..127.
SLOOP_INLINE Ints dot_bytes(const std::array<Words, 8>& codes, const int8_t* input) {
  Ints sums{};
  for (size_t step = 0; step < codes.size(); ++step) {
    sums += add_pairs(multiply_pairs(codes[step], input + 4 * step));
  }
  return sums;
}

SLOOP_END_KERNELS
