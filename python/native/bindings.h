#pragma once

// The parts of sloop._native. python/sloop/_native.pyi declares them, and the package wraps them.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <string>

#include "cli/flags/keywords.h"
#include "python/native/interpreter.h"

namespace sloop::python {

void bind_service(nb::module_& module);
void bind_policy(nb::module_& module);
void bind_policy_server(nb::module_& module);

inline std::string to_string(const nb::bytes& bytes) {
  return {bytes.c_str(), bytes.size()};
}

// Their values are bytes, since a path need not be UTF-8.
using RawKeywords = std::vector<std::pair<std::string, nb::bytes>>;

inline cli::Keywords to_keywords(const RawKeywords& raw) {
  cli::Keywords keywords;
  for (const auto& [name, value] : raw) {
    keywords.emplace_back(name, to_string(value));
  }
  return keywords;
}

inline nb::bytes to_bytes(std::string_view bytes) {
  return nb::bytes(bytes.data(), bytes.size());
}

}  // namespace sloop::python
