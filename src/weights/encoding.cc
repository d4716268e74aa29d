#include "weights/encoding.h"

#include <algorithm>
#include <array>

namespace sloop {
namespace {

constexpr auto kBlockTypes = std::to_array<BlockType>({
    {Encoding::q8_0, 8, "Q8_0", 32, 34},
    {Encoding::q4_0, 2, "Q4_0", 32, 18},
    {Encoding::q4_1, 3, "Q4_1", 32, 20},
    {Encoding::q5_0, 6, "Q5_0", 32, 22},
    {Encoding::q5_1, 7, "Q5_1", 32, 24},
    {Encoding::q2_k, 10, "Q2_K", 256, 84},
    {Encoding::q3_k, 11, "Q3_K", 256, 110},
    {Encoding::q4_k, 12, "Q4_K", 256, 144},
    {Encoding::q5_k, 13, "Q5_K", 256, 176},
    {Encoding::q6_k, 14, "Q6_K", 256, 210},
    {Encoding::iq4_nl, 20, "IQ4_NL", 32, 18},
    {Encoding::iq4_xs, 23, "IQ4_XS", 256, 136},
    {Encoding::mxfp4, 39, "MXFP4", 32, 17},
});

}  // namespace

std::span<const BlockType> block_types() {
  return kBlockTypes;
}

std::optional<BlockType> find_block_type(Encoding encoding) {
  const auto* found = std::ranges::find(kBlockTypes, encoding, &BlockType::encoding);
  return found == kBlockTypes.end() ? std::nullopt : std::optional(*found);
}

}  // namespace sloop
