#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace sloop {

// The body at an http or https URL, after its redirects.
std::string fetch_url(const std::string& url, size_t most_bytes);

std::string decode_percents(std::string_view text);

}  // namespace sloop
