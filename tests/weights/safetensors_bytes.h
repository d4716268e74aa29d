#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace sloop::test {

template <typename Value>
std::string bytes_of(const Value& value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

inline std::string safetensors_bytes(const std::string& header, const std::string& data = "") {
  return bytes_of(uint64_t{header.size()}) + header + data;
}

}  // namespace sloop::test
