#pragma once

#include <cstddef>

#include "weights/package/contents.h"
#include "weights/package/destination.h"
#include "weights/package/reader.h"

namespace sloop::package {

// Checks for disk space, and then streams the contents to the destination, a few megabytes for each
// thread at a time. Returns the package's size.
size_t write(const Contents& contents, Destination& destination, int threads,
             const Progress& progress);

}  // namespace sloop::package
