#include "hub/partial_file.h"

#include <fmt/format.h>
#include <openssl/evp.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <utility>
#include <vector>

#include "base/error.h"

namespace sloop::hub {
namespace {

constexpr size_t kSha1Digits = 40;

[[noreturn]] void fail_to_write(const std::filesystem::path& path) {
  fail("cannot write {}: {}", path.string(), std::strerror(errno));
}

}  // namespace

PartialFile::PartialFile(std::filesystem::path path, RemoteFile remote)
    : path_(std::move(path)),
      remote_(std::move(remote)),
      file_(std::fopen(path_.c_str(), "a+be"), std::fclose),
      hash_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  if (!file_ || std::setvbuf(file_.get(), nullptr, _IONBF, 0) != 0) {
    fail_to_write(path_);
  }
  start_hash();
  std::vector<char> buffer(size_t{1} << 20);
  while (const size_t count = std::fread(buffer.data(), 1, buffer.size(), file_.get())) {
    EVP_DigestUpdate(hash_.get(), buffer.data(), count);
    bytes_ += count;
  }
  if (bytes_ > remote_.bytes || std::ferror(file_.get()) != 0) {
    clear();
  }
}

void PartialFile::start_hash() {
  const bool git_object = remote_.etag.size() == kSha1Digits;
  EVP_DigestInit_ex(hash_.get(), git_object ? EVP_sha1() : EVP_sha256(), nullptr);
  if (git_object) {
    const std::string header = fmt::format("blob {}", remote_.bytes);
    EVP_DigestUpdate(hash_.get(), header.c_str(), header.size() + 1);  // With its final zero.
  }
}

void PartialFile::append(std::string_view data) {
  if (data.size() > remote_.bytes - bytes_) {
    clear();
    fail("the hub sent more of {} than the {} bytes it announced", remote_.path, remote_.bytes);
  }
  if (std::fwrite(data.data(), 1, data.size(), file_.get()) != data.size()) {
    fail_to_write(path_);
  }
  EVP_DigestUpdate(hash_.get(), data.data(), data.size());
  bytes_ += data.size();
}

void PartialFile::clear() {
  std::filesystem::resize_file(path_, 0);
  bytes_ = 0;
  start_hash();
}

bool PartialFile::matches_etag() {
  std::vector<unsigned char> digest(EVP_MD_CTX_get_size(hash_.get()));
  EVP_DigestFinal_ex(hash_.get(), digest.data(), nullptr);
  const std::string digits = fmt::format("{:02x}", fmt::join(digest, ""));
  const bool is_hash = remote_.etag.size() == digits.size() &&
                       remote_.etag.find_first_not_of("0123456789abcdef") == std::string::npos;
  return !is_hash || digits == remote_.etag;
}

void PartialFile::move_to(const std::filesystem::path& destination) {
  if (fsync(fileno(file_.get())) != 0) {
    fail_to_write(path_);
  }
  std::filesystem::rename(path_, destination);
}

}  // namespace sloop::hub
