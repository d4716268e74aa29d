// Whatever is read as YAML must then be valid JSON.

#include <cstddef>
#include <cstdint>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/yaml_file.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    static_cast<void>(
        sloop::parse_yaml({reinterpret_cast<const char*>(data), size}, "input").dump());
  } catch (const sloop::Error&) {
    // A refusal is the right answer to most inputs.
  }
  return 0;
}
