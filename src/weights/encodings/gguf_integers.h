#pragma once

#include <cstddef>
#include <span>

#include "weights/encoding.h"
#include "weights/encodings/integer_group.h"

namespace sloop {

// Reads the groups of one row of any quantised GGUF type but MXFP4.
void read_gguf_groups(const BlockType& type, const std::byte* row, std::span<IntegerGroup> groups);

}  // namespace sloop
