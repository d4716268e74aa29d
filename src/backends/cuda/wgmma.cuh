#pragma once

// Hopper's warpgroup product: sums[64 x N] (+)= left[64 x 16] * right[16 x N], BF16 into FP32.
//
// Warp w of the warpgroup holds rows 16w to 16w + 15. sums[4j] to sums[4j + 3] are columns 8j to
// 8j + 7, and `left` is one tile, both laid out as for multiply_tiles(). `right` comes from
// describe_tile(). It is stored with one of its N columns to a row, or with one of its 16 rows to a
// row when Transposed.

#include "backends/cuda/hopper.cuh"

#if SLOOP_HOPPER_CODE

namespace sloop::cuda::hopper {

// PTX names every register of the sums, so each width needs its own list.
// clang-format off
#define SLOOP_NAMES_16 \
  "%0, %1, %2, %3, %4, %5, %6, %7" \
  ", %8, %9, %10, %11, %12, %13, %14, %15"
#define SLOOP_NAMES_32 SLOOP_NAMES_16 \
  ", %16, %17, %18, %19, %20, %21, %22, %23" \
  ", %24, %25, %26, %27, %28, %29, %30, %31"
#define SLOOP_NAMES_40 SLOOP_NAMES_32 \
  ", %32, %33, %34, %35, %36, %37, %38, %39"
#define SLOOP_NAMES_48 SLOOP_NAMES_40 \
  ", %40, %41, %42, %43, %44, %45, %46, %47"
#define SLOOP_NAMES_64 SLOOP_NAMES_48 \
  ", %48, %49, %50, %51, %52, %53, %54, %55" \
  ", %56, %57, %58, %59, %60, %61, %62, %63"
#define SLOOP_NAMES_72 SLOOP_NAMES_64 \
  ", %64, %65, %66, %67, %68, %69, %70, %71"
#define SLOOP_NAMES_80 SLOOP_NAMES_72 \
  ", %72, %73, %74, %75, %76, %77, %78, %79"
#define SLOOP_NAMES_88 SLOOP_NAMES_80 \
  ", %80, %81, %82, %83, %84, %85, %86, %87"
#define SLOOP_NAMES_128 SLOOP_NAMES_88 \
  ", %88, %89, %90, %91, %92, %93, %94, %95" \
  ", %96, %97, %98, %99, %100, %101, %102, %103" \
  ", %104, %105, %106, %107, %108, %109, %110, %111" \
  ", %112, %113, %114, %115, %116, %117, %118, %119" \
  ", %120, %121, %122, %123, %124, %125, %126, %127"
// clang-format on
#define SLOOP_SUMS_4(at) "+f"(sums[at]), "+f"(sums[at + 1]), "+f"(sums[at + 2]), "+f"(sums[at + 3])
#define SLOOP_SUMS_16(at) \
  SLOOP_SUMS_4(at), SLOOP_SUMS_4(at + 4), SLOOP_SUMS_4(at + 8), SLOOP_SUMS_4(at + 12)
#define SLOOP_SUMS_32(at) SLOOP_SUMS_16(at), SLOOP_SUMS_16(at + 16)
#define SLOOP_SUMS_40(at) SLOOP_SUMS_32(at), SLOOP_SUMS_4(at + 32), SLOOP_SUMS_4(at + 36)
#define SLOOP_SUMS_48(at) SLOOP_SUMS_32(at), SLOOP_SUMS_16(at + 32)
#define SLOOP_SUMS_64(at) SLOOP_SUMS_32(at), SLOOP_SUMS_32(at + 32)
#define SLOOP_SUMS_72(at) SLOOP_SUMS_32(at), SLOOP_SUMS_40(at + 32)
#define SLOOP_SUMS_88(at) SLOOP_SUMS_48(at), SLOOP_SUMS_40(at + 48)
#define SLOOP_SUMS_80(at) SLOOP_SUMS_64(at), SLOOP_SUMS_16(at + 64)
#define SLOOP_SUMS_128(at) SLOOP_SUMS_64(at), SLOOP_SUMS_64(at + 64)

// Defines the product of one width, with `left` in registers and with it in shared memory. The
// last seven arguments are the operand numbers that follow the sums.
#define SLOOP_DEFINE_PRODUCT(width, count, a, b, c, d, e, f, g)                                 \
  template <bool Transposed = false>                                                            \
  __device__ __forceinline__ void multiply_async(float(&sums)[count], const uint32_t(&left)[4], \
                                                 uint64_t right, bool accumulate = true) {      \
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %" #f                                          \
                 ", 0;"                                                                         \
                 " wgmma.mma_async.sync.aligned.m64n" #width                                    \
                 "k16.f32.bf16.bf16 {" SLOOP_NAMES_##count                                      \
                 "},"                                                                           \
                 " {%" #a ", %" #b ", %" #c ", %" #d "}, %" #e ", p, 1, 1, %" #g "; }"          \
                 : SLOOP_SUMS_##count(0)                                                        \
                 : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "l"(right),          \
                   "r"(int{accumulate}), "n"(int{Transposed}));                                 \
  }                                                                                             \
  template <bool Transposed = false>                                                            \
  __device__ __forceinline__ void multiply_async(float(&sums)[count], uint64_t left,            \
                                                 uint64_t right, bool accumulate = true) {      \
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %" #c                                          \
                 ", 0;"                                                                         \
                 " wgmma.mma_async.sync.aligned.m64n" #width                                    \
                 "k16.f32.bf16.bf16 {" SLOOP_NAMES_##count                                      \
                 "},"                                                                           \
                 " %" #a ", %" #b ", p, 1, 1, 0, %" #d "; }"                                    \
                 : SLOOP_SUMS_##count(0)                                                        \
                 : "l"(left), "l"(right), "r"(int{accumulate}), "n"(int{Transposed}));          \
  }

SLOOP_DEFINE_PRODUCT(32, 16, 16, 17, 18, 19, 20, 21, 22)
SLOOP_DEFINE_PRODUCT(64, 32, 32, 33, 34, 35, 36, 37, 38)
SLOOP_DEFINE_PRODUCT(80, 40, 40, 41, 42, 43, 44, 45, 46)
SLOOP_DEFINE_PRODUCT(96, 48, 48, 49, 50, 51, 52, 53, 54)
SLOOP_DEFINE_PRODUCT(128, 64, 64, 65, 66, 67, 68, 69, 70)
SLOOP_DEFINE_PRODUCT(144, 72, 72, 73, 74, 75, 76, 77, 78)
SLOOP_DEFINE_PRODUCT(160, 80, 80, 81, 82, 83, 84, 85, 86)
SLOOP_DEFINE_PRODUCT(176, 88, 88, 89, 90, 91, 92, 93, 94)
SLOOP_DEFINE_PRODUCT(256, 128, 128, 129, 130, 131, 132, 133, 134)

}  // namespace sloop::cuda::hopper

#endif  // SLOOP_HOPPER_CODE
