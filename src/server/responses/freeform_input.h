#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace sloop::server::responses {

// Takes a freeform tool's text out of the arguments {"input": "..."} while they are written. It is
// the first string value, whatever the model has called it.
class FreeformInput {
 public:
  // Returns the text that a fragment of the arguments adds.
  std::string push(std::string_view fragment);

 private:
  enum class Place : uint8_t { between_strings, in_key, in_value, done };

  Place place_ = Place::between_strings;
  bool after_colon_ = false;
  std::string escape_;  // One that is not yet whole, from its backslash.
};

}  // namespace sloop::server::responses
