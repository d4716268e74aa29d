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

SLOOP_INLINE Floats widen_f16(Ints halves) {
  return _mm256_cvtph_ps(narrow(reinterpret_cast<__m256i>(halves)));
}

SLOOP_INLINE Ints load_int8(const int8_t* source) {
  return reinterpret_cast<Ints>(_mm256_cvtepi8_epi32(_mm_loadu_si64(source)));
}

SLOOP_INLINE std::array<Floats, 2> load_e4m3(const int8_t* source) {
  const __m256i shorts =
      _mm256_cvtepi8_epi16(_mm_loadu_si128(reinterpret_cast<const __m128i*>(source)));
  const __m256i halves = _mm256_slli_epi16(shorts, 7) & _mm256_set1_epi16(~0x4000);
  return {_mm256_cvtph_ps(_mm256_castsi256_si128(halves)),
          _mm256_cvtph_ps(_mm256_extracti128_si256(halves, 1))};
}

SLOOP_INLINE Words look_up_bytes(Words indices, const std::array<uint8_t, 16>& table) {
  const __m128i entries = _mm_loadu_si128(reinterpret_cast<const __m128i*>(table.data()));
  return reinterpret_cast<Words>(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(entries),
                                                     reinterpret_cast<__m256i>(indices)));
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

template <size_t Steps>
SLOOP_INLINE Ints dot_small(const Words* codes, const int8_t* input) {
  __m256i sums = _mm256_setzero_si256();
  for (size_t step = 0; step < Steps; ++step) {
    sums = _mm256_add_epi16(sums, _mm256_maddubs_epi16(reinterpret_cast<__m256i>(codes[step]),
                                                       broadcast_four(input + 4 * step)));
    // Left to itself, g++ does all the multiplies first, and spills.
    asm("" : "+x"(sums));
  }
  return add_pairs(sums);
}

// The multiply wants one side unsigned, and would saturate on biased codes. So each code's sign
// moves to its input.
template <size_t Steps>
SLOOP_INLINE Ints dot_bytes(const Words* codes, const int8_t* input) {
  Ints sums{};
  for (size_t step = 0; step < Steps; ++step) {
    const auto code = reinterpret_cast<__m256i>(codes[step]);
    sums += add_pairs(_mm256_maddubs_epi16(
        _mm256_abs_epi8(code), _mm256_sign_epi8(broadcast_four(input + 4 * step), code)));
  }
  return sums;
}

SLOOP_END_KERNELS
