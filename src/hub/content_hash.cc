#include "hub/content_hash.h"

#include <fmt/format.h>
#include <openssl/evp.h>

#include <utility>
#include <vector>

#include "base/mapped_file.h"

namespace sloop::hub {
namespace {

constexpr size_t kSha1Digits = 40;
constexpr size_t kSha256Digits = 64;

bool is_hash(const std::string& etag) {
  return (etag.size() == kSha1Digits || etag.size() == kSha256Digits) &&
         etag.find_first_not_of("0123456789abcdef") == std::string::npos;
}

}  // namespace

ContentHash::ContentHash(std::string etag, uint64_t bytes)
    : etag_(std::move(etag)), state_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  const bool git_object = etag_.size() == kSha1Digits;
  EVP_DigestInit_ex(state_.get(), git_object ? EVP_sha1() : EVP_sha256(), nullptr);
  if (git_object) {
    add(fmt::format("blob {}{}", bytes, '\0'));
  }
}

void ContentHash::add(std::string_view data) {
  EVP_DigestUpdate(state_.get(), data.data(), data.size());
}

std::optional<bool> ContentHash::matches() {
  if (!is_hash(etag_)) {
    return std::nullopt;
  }
  std::vector<unsigned char> digest(EVP_MD_CTX_get_size(state_.get()));
  EVP_DigestFinal_ex(state_.get(), digest.data(), nullptr);
  return fmt::format("{:02x}", fmt::join(digest, "")) == etag_;
}

std::optional<bool> matches_its_blob_name(const std::filesystem::path& path,
                                          const std::function<void(double)>& progress) {
  constexpr size_t kPieceBytes = size_t{64} << 20;
  std::error_code no_link;
  const std::filesystem::path blob = std::filesystem::read_symlink(path, no_link);
  if (blob.parent_path().filename() != "blobs" || !is_hash(blob.filename())) {
    return std::nullopt;
  }
  const MappedFile file(path);
  ContentHash hash(blob.filename(), file.size());
  for (size_t done = 0; done < file.size(); done += kPieceBytes) {
    progress(static_cast<double>(done) / static_cast<double>(file.size()));
    hash.add(file.text().substr(done, kPieceBytes));
    file.drop_pages();
  }
  return hash.matches();
}

}  // namespace sloop::hub
