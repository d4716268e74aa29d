#pragma once

#include <cstddef>

#include "ops/backend.h"

namespace sloop::cpu {

// Zeros that take no memory until they are written.
Buffer map_pages(size_t bytes);

// The same for memory that will be used in full, where huge pages spare the TLB.
Buffer map_huge_pages(size_t bytes);

}  // namespace sloop::cpu
