#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace sloop {

// Element `index` of an array in a file, where nothing need be aligned.
template <typename Element>
Element load_element(const void* array, int64_t index = 0) {
  Element element;
  std::memcpy(&element, static_cast<const std::byte*>(array) + index * sizeof(Element),
              sizeof(Element));
  return element;
}

}  // namespace sloop
