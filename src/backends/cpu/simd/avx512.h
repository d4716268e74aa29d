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

SLOOP_INLINE Floats widen_f16(Words halves) {
  return _mm512_maskz_cvtph_ps(
      kAllLanes, _mm512_maskz_cvtepi32_epi16(kAllLanes, reinterpret_cast<__m512i>(halves)));
}

SLOOP_INLINE Ints load_int8(const int8_t* source) {
  return reinterpret_cast<Ints>(_mm512_maskz_cvtepi8_epi32(kAllLanes, _mm_loadu_epi8(source)));
}

SLOOP_INLINE void store_int8(Ints values, int8_t* destination) {
  _mm_storeu_epi8(destination,
                  _mm512_maskz_cvtepi32_epi8(kAllLanes, reinterpret_cast<__m512i>(values)));
}

SLOOP_INLINE Ints dot_bytes(const std::array<Words, 8>& codes, const int8_t* input) {
  __m512i sums = _mm512_setzero_si512();
  for (size_t step = 0; step < codes.size(); ++step) {
    int32_t four = 0;
    __builtin_memcpy(&four, input + 4 * step, sizeof(four));
    sums =
        _mm512_dpbusd_epi32(sums, reinterpret_cast<__m512i>(codes[step]), _mm512_set1_epi32(four));
  }
  return reinterpret_cast<Ints>(sums);
}

SLOOP_INLINE Ints dot_nibbles(const std::array<Words, 8>& codes, const int8_t* input) {
  return dot_bytes(codes, input);
}

SLOOP_END_KERNELS
