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

// Each lane holds a finite F16, with its sign extended.
SLOOP_INLINE Floats widen_f16(Ints halves) {
  return reinterpret_cast<Floats>(reinterpret_cast<Words>(halves) << 13 & 0x8fffffffU) * 0x1p112F;
}

SLOOP_INLINE Ints load_int8(const int8_t* source) {
  return Ints{source[0], source[1], source[2], source[3]};
}

// Twice kLanes E4M3 values, each divided by 256: an F16 has one more bit of exponent.
SLOOP_INLINE std::array<Floats, 2> load_e4m3(const int8_t* source) {
  return {widen_f16(load_int8(source) * 128 & ~0x4000),
          widen_f16(load_int8(source + kLanes) * 128 & ~0x4000)};
}

// Replaces each byte, 0..15, by that entry of the table.
SLOOP_INLINE Words look_up_bytes(Words indices, const std::array<uint8_t, 16>& table) {
  using Bytes = uint8_t __attribute__((vector_size(4 * kLanes)));
  auto bytes = reinterpret_cast<Bytes>(indices);
  for (int index = 0; index < 4 * kLanes; ++index) {
    bytes[index] = table[bytes[index]];
  }
  return reinterpret_cast<Words>(bytes);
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

// For each lane, the dot product of its codes, four in each of `Steps` vectors, with inputs in
// -127..127. Codes are 0 to 128 / Steps, so that half of the products add up within 16 bits.
template <size_t Steps>
SLOOP_INLINE Ints dot_small(const Words* codes, const int8_t* input) {
  Shorts sums{};
  for (size_t step = 0; step < Steps; ++step) {
    sums += multiply_pairs(codes[step], input + 4 * step);
  }
  return add_pairs(sums);
}

// The same for codes that are kByteBias plus -128..127.
template <size_t Steps>
SLOOP_INLINE Ints dot_bytes(const Words* codes, const int8_t* input) {
  Ints sums{};
  for (size_t step = 0; step < Steps; ++step) {
    sums += add_pairs(multiply_pairs(codes[step], input + 4 * step));
  }
  return sums;
}

SLOOP_END_KERNELS
