#include "backends/cuda/tensor_map.h"

#include <array>

#include "backends/cuda/context.h"
#include "base/error.h"

namespace sloop::cuda {
namespace {

// Looked up at run time, since linking the driver would keep the program from starting without it.
decltype(&cuTensorMapEncodeTiled) find_encoder() {
  constexpr unsigned kCudaVersion = 12000;
  void* function = nullptr;
  check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, kCudaVersion,
                                         cudaEnableDefault, nullptr),
        "looking up the driver's tensor maps");
  return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
}

// Innermost dimension first.
struct Layout {
  CUtensorMapDataType type;
  std::array<cuuint64_t, 3> sizes;
  std::array<cuuint64_t, 2> stride_bytes;
  std::array<cuuint32_t, 3> box;
  CUtensorMapSwizzle swizzle;
};

CUtensorMap encode(const void* data, const Layout& layout) {
  static const auto encoder = find_encoder();
  const std::array<cuuint32_t, 3> steps = {1, 1, 1};
  CUtensorMap map{};
  const CUresult result = encoder(
      &map, layout.type, 3, const_cast<void*>(data), layout.sizes.data(),
      layout.stride_bytes.data(), layout.box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
      layout.swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (result != CUDA_SUCCESS) {
    fail("CUDA refused to map an array of {} by {} by {} (error {})", layout.sizes[2],
         layout.sizes[1], layout.sizes[0], static_cast<int>(result));
  }
  return map;
}

}  // namespace

CUtensorMap map_activations(const Tensor& tensor, int box_rows) {
  const cuuint64_t rows = tensor.rows;
  const cuuint64_t row_bytes = tensor.stride * scalar_bytes(tensor.type);
  return encode(tensor.data, {.type = CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
                              .sizes = {static_cast<cuuint64_t>(tensor.columns), rows, 1},
                              .stride_bytes = {row_bytes, rows * row_bytes},
                              .box = {64, static_cast<cuuint32_t>(box_rows), 1},
                              .swizzle = CU_TENSOR_MAP_SWIZZLE_128B});
}

CUtensorMap map_tiles(const void* data, int tile_bytes, TileCounts array, TileCounts box) {
  // A box is at most 256 elements on a side, so the elements are the widest that there are.
  const cuuint64_t bytes = tile_bytes;
  const cuuint32_t words = bytes / sizeof(uint64_t);
  const cuuint64_t tiles = array.tiles;
  return encode(
      data, {.type = CU_TENSOR_MAP_DATA_TYPE_UINT64,
             .sizes = {words, tiles, static_cast<cuuint64_t>(array.rows)},
             .stride_bytes = {bytes, tiles * bytes},
             .box = {words, static_cast<cuuint32_t>(box.tiles), static_cast<cuuint32_t>(box.rows)},
             .swizzle = CU_TENSOR_MAP_SWIZZLE_NONE});
}

}  // namespace sloop::cuda
