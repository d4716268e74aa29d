#pragma once

// AVX-512 with VNNI. portable.h says what each name means.

#include <immintrin.h>

#include <array>
#include <cstdint>

#include "backends/cpu/simd/target.h"

#define SLOOP_ENTER_TARGET \
  SLOOP_PUSH_TARGET("avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")
#define SLOOP_LEAVE_TARGET SLOOP_POP_TARGET

SLOOP_BEGIN_KERNELS

inline constexpr int kLanes = 16;
inline constexpr int kRegisterRows = 8;
inline constexpr int kRegisterTiles = 2;
inline constexpr int kByteBias = 128;

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));
using Words = uint32_t __attribute__((vector_size(4 * kLanes)));

// The unmasked conversions draw false warnings of uninitialised values from g++ 12.
inline constexpr __mmask16 kAllLanes = 0xffff;

SLOOP_INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
  return _mm512_fmadd_ps(a, b, c);
}

SLOOP_INLINE bool any(Ints mask) {
  return _mm512_movepi32_mask(reinterpret_cast<__m512i>(mask)) != 0;
}

SLOOP_INLINE Floats widen_f16(Ints halves) {
  return _mm512_maskz_cvtph_ps(
      kAllLanes, _mm512_maskz_cvtepi32_epi16(kAllLanes, reinterpret_cast<__m512i>(halves)));
}

SLOOP_INLINE Ints load_int8(const int8_t* source) {
  return reinterpret_cast<Ints>(_mm512_maskz_cvtepi8_epi32(kAllLanes, _mm_loadu_epi8(source)));
}

SLOOP_INLINE std::array<Floats, 2> load_e4m3(const int8_t* source) {
  std::array<Floats, 2> values;
  for (size_t half = 0; half < values.size(); ++half) {
    const __m256i shorts = _mm256_cvtepi8_epi16(_mm_loadu_epi8(source + half * kLanes));
    values[half] =
        _mm512_maskz_cvtph_ps(kAllLanes, _mm256_slli_epi16(shorts, 7) & _mm256_set1_epi16(~0x4000));
  }
  return values;
}

SLOOP_INLINE Words look_up_bytes(Words indices, const std::array<uint8_t, 16>& table) {
  const __m512i entries = _mm512_maskz_broadcast_i32x4(kAllLanes, _mm_loadu_epi8(table.data()));
  return reinterpret_cast<Words>(_mm512_shuffle_epi8(entries, reinterpret_cast<__m512i>(indices)));
}

SLOOP_INLINE void store_int8(Ints values, int8_t* destination) {
  _mm_storeu_epi8(destination,
                  _mm512_maskz_cvtepi32_epi8(kAllLanes, reinterpret_cast<__m512i>(values)));
}

template <size_t Steps>
SLOOP_INLINE Ints dot_bytes(const Words* codes, const int8_t* input) {
  __m512i sums = _mm512_setzero_si512();
  for (size_t step = 0; step < Steps; ++step) {
    int32_t four = 0;
    __builtin_memcpy(&four, input + 4 * step, sizeof(four));
    sums =
        _mm512_dpbusd_epi32(sums, reinterpret_cast<__m512i>(codes[step]), _mm512_set1_epi32(four));
  }
  return reinterpret_cast<Ints>(sums);
}

template <size_t Steps>
SLOOP_INLINE Ints dot_small(const Words* codes, const int8_t* input) {
  return dot_bytes<Steps>(codes, input);
}

SLOOP_END_KERNELS
