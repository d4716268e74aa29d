#pragma once

// Hopper's warpgroup product in E4M3: sums[64 x N] += left[64 x 32] * right[32 x N]. The layouts
// are those of wgmma.cuh, with four codes where that has a pair.

#include "backends/cuda/wgmma.cuh"

#if SLOOP_HOPPER_CODE

namespace sloop::cuda::hopper {

#define SLOOP_NAMES_20 SLOOP_NAMES_16 ", %16, %17, %18, %19"
#define SLOOP_NAMES_36 SLOOP_NAMES_32 ", %32, %33, %34, %35"
#define SLOOP_NAMES_68 SLOOP_NAMES_64 ", %64, %65, %66, %67"
#define SLOOP_SUMS_20(at) SLOOP_SUMS_16(at), SLOOP_SUMS_4(at + 16)
#define SLOOP_SUMS_36(at) SLOOP_SUMS_32(at), SLOOP_SUMS_4(at + 32)
#define SLOOP_SUMS_68(at) SLOOP_SUMS_64(at), SLOOP_SUMS_4(at + 64)

// The last five arguments are the operand numbers that follow the sums.
#define SLOOP_DEFINE_FP8_PRODUCT(width, count, a, b, c, d, e)                                    \
  __device__ __forceinline__ void multiply_fp8_async(float(&sums)[count],                        \
                                                     const uint32_t(&left)[4], uint64_t right) { \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #width                                      \
                 "k32.f32.e4m3.e4m3 {" SLOOP_NAMES_##count "}, {%" #a ", %" #b ", %" #c ", %" #d \
                                                           "}, %" #e ", 1, 1, 1;"                \
                 : SLOOP_SUMS_##count(0)                                                         \
                 : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "l"(right));          \
  }

SLOOP_DEFINE_FP8_PRODUCT(40, 20, 20, 21, 22, 23, 24)
SLOOP_DEFINE_FP8_PRODUCT(72, 36, 36, 37, 38, 39, 40)
SLOOP_DEFINE_FP8_PRODUCT(80, 40, 40, 41, 42, 43, 44)
SLOOP_DEFINE_FP8_PRODUCT(96, 48, 48, 49, 50, 51, 52)
SLOOP_DEFINE_FP8_PRODUCT(128, 64, 64, 65, 66, 67, 68)
SLOOP_DEFINE_FP8_PRODUCT(136, 68, 68, 69, 70, 71, 72)
SLOOP_DEFINE_FP8_PRODUCT(160, 80, 80, 81, 82, 83, 84)
SLOOP_DEFINE_FP8_PRODUCT(176, 88, 88, 89, 90, 91, 92)

}  // namespace sloop::cuda::hopper

#endif  // SLOOP_HOPPER_CODE
