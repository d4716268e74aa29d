#pragma once

// Small numeric tools that give the same bits on the host and in CUDA kernels.

#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define SLOOP_HOST_DEVICE __host__ __device__
#else
#define SLOOP_HOST_DEVICE
#endif

namespace sloop {

template <typename Integer, typename Divisor>
SLOOP_HOST_DEVICE constexpr Integer divide_up(Integer value, Divisor divisor) {
  return static_cast<Integer>((value + divisor - 1) / divisor);
}

template <typename Integer, typename Divisor>
SLOOP_HOST_DEVICE constexpr Integer round_up(Integer value, Divisor multiple) {
  return static_cast<Integer>(divide_up(value, multiple) * multiple);
}

// std::bit_cast, which device code cannot call.
template <typename To, typename From>
SLOOP_HOST_DEVICE inline To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), static_cast<const void*>(&from), sizeof(To));
  return to;
}

SLOOP_HOST_DEVICE inline float bf16_to_float(uint16_t bits) {
  return bit_cast<float>(static_cast<uint32_t>(bits) << 16);
}

// Rounds to nearest, ties to even.
SLOOP_HOST_DEVICE inline uint16_t float_to_bf16(float value) {
  const auto bits = bit_cast<uint32_t>(value);
  if ((bits & 0x7fffffffU) > 0x7f800000U) {
    return 0x7fc0;
  }
  return static_cast<uint16_t>((bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16);
}

SLOOP_HOST_DEVICE inline float f16_to_float(uint16_t bits) {
  const uint32_t sign = (bits & 0x8000U) << 16;
  const uint32_t magnitude = (bits & 0x7fffU) << 13;
  if (magnitude >= 0x0f800000U) {
    return bit_cast<float>(sign | magnitude | 0x7f800000U);
  }
  // The product moves the exponent's bias from 15 to 127, and normalises subnormals.
  return bit_cast<float>(sign | bit_cast<uint32_t>(bit_cast<float>(magnitude) * 0x1p112F));
}

// SplitMix64's output function over a counter: random bits with no state to carry.
SLOOP_HOST_DEVICE constexpr uint64_t hash_counter(uint64_t seed, uint64_t counter) {
  uint64_t mixed = seed + (counter + 1) * 0x9e3779b97f4a7c15ULL;
  mixed = (mixed ^ (mixed >> 30)) * 0xbf58476d1ce4e5b9ULL;
  mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111ebULL;
  return mixed ^ (mixed >> 31);
}

}  // namespace sloop
