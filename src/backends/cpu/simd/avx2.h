#pragma once

// AVX2 with FMA and F16C. portable.h says what each name means.

#include <immintrin.h>

#include <array>
#include <cstdint>

#include "backends/cpu/simd/target.h"

#define SLOOP_ENTER_TARGET SLOOP_PUSH_TARGET("avx2,fma,f16c")
#define SLOOP_LEAVE_TARGET SLOOP_POP_TARGET

SLOOP_BEGIN_KERNELS

inline constexpr int kLanes = 8;
inline constexpr int kRegisterRows = 6;
inline constexpr int kRegisterTiles = 1;
inline constexpr int kByteBias = 0;

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));
using Words = uint32_t __attribute__((vector_size(4 * kLanes)));

SLOOP_INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
  return _mm256_fmadd_ps(a, b, c);
}

SLOOP_INLINE bool any(Ints mask) {
  return _mm256_movemask_ps(reinterpret_cast<__m256>(mask)) != 0;
}

// Each lane must fit in 16 signed bits.
SLOOP_INLINE __m128i narrow(__m256i lanes) {
  return _mm_packs_epi32(_mm256_castsi256_si128(lanes), _mm256_extracti128_si256(lanes, 1));
}

SLOOP_INLINE Floats widen_f16(Words halves) {
  return _mm256_cvtph_ps(narrow(reinterpret_cast<__m256i>(halves)));
}

SLOOP_INLINE Ints load_int8(const int8_t* source) {
  return reinterpret_cast<Ints>(_mm256_cvtepi8_epi32(_mm_loadu_si64(source)));
}

SLOOP_INLINE void store_int8(Ints values, int8_t* destination) {
  const __m128i shorts = narrow(reinterpret_cast<__m256i>(values));
  _mm_storeu_si64(destination, _mm_packs_epi16(shorts, shorts));
}

SLOOP_INLINE __m256i broadcast_four(const int8_t* input) {
  int32_t four = 0;
  __builtin_memcpy(&four, input, sizeof(four));
  return _mm256_set1_epi32(four);
}

SLOOP_INLINE Ints add_pairs(__m256i pairs) {
  return reinterpret_cast<Ints>(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
}

SLOOP_INLINE Ints dot_nibbles(const std::array<Words, 8>& codes, const int8_t* input) {
  __m256i sums = _mm256_setzero_si256();
  for (size_t step = 0; step < codes.size(); ++step) {
    sums = _mm256_add_epi16(sums, _mm256_maddubs_epi16(reinterpret_cast<__m256i>(codes[step]),
                                                       broadcast_four(input + 4 * step)));
    // Left to itself, g++ does all the multiplies first, and spills.
    asm("" : "+x"(sums));
  }
  return add_pairs(sums);
}

// The multiply wants one side unsigned, and would saturate on biased codes. So each code's sign
// moves to its input.
SLOOP_INLINE Ints dot_bytes(const std::array<Words, 8>& codes, const int8_t* input) {
  Ints sums{};
  for (size_t step = 0; step < codes.size(); ++step) {
    const auto code = reinterpret_cast<__m256i>(codes[step]);
    sums += add_pairs(_mm256_maddubs_epi16(
        _mm256_abs_epi8(code), _mm256_sign_epi8(broadcast_four(input + 4 * step), code)));
  }
  return sums;
}

SLOOP_END_KERNELS
