#include "base/printable.h"

#include <nlohmann/json.hpp>

namespace sloop {

std::string printable(std::string_view text) {
  constexpr size_t kMaxBytes = 200;
  return nlohmann::json(text.substr(0, kMaxBytes))
      .dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace sloop
