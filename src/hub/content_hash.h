#pragma once

#include <openssl/types.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace sloop::hub {

// Checks a file against its ETag: the SHA-256 of a large file, or Git's SHA-1 of a small one.
class ContentHash {
 public:
  ContentHash(std::string etag, uint64_t bytes);

  void add(std::string_view data);
  // Call once, when all bytes are there. Empty if the ETag is no known hash.
  [[nodiscard]] std::optional<bool> matches();

 private:
  std::string etag_;
  std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> state_;
};

// A file of the cache is a link to a blob that is named by its ETag. Empty for any other file.
// `progress` is told the fraction that is done.
std::optional<bool> matches_its_blob_name(const std::filesystem::path& path,
                                          const std::function<void(double)>& progress);

}  // namespace sloop::hub
