#include "media/url.h"

#include <curl/curl.h>

#include <memory>

#include "base/error.h"

namespace sloop {
namespace {

constexpr long kFetchSeconds = 30;
constexpr long kMostRedirects = 5;

struct Download {
  std::string body;
  size_t most_bytes = 0;
};

size_t append_to_download(const char* data, size_t /*unit*/, size_t size, Download* download) {
  if (download->body.size() + size > download->most_bytes) {
    return 0;
  }
  download->body.append(data, size);
  return size;
}

}  // namespace

std::string fetch_url(const std::string& url, size_t most_bytes) {
  const std::unique_ptr<CURL, void (*)(CURL*)> owner(curl_easy_init(), curl_easy_cleanup);
  CURL* handle = owner.get();
  Download download{.most_bytes = most_bytes};
  curl_easy_setopt(handle, CURLOPT_URL, url.c_str());
  curl_easy_setopt(handle, CURLOPT_USERAGENT, "sloop");
  curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(handle, CURLOPT_FAILONERROR, 1L);
  curl_easy_setopt(handle, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(handle, CURLOPT_MAXREDIRS, kMostRedirects);
#if CURL_AT_LEAST_VERSION(7, 85, 0)
  curl_easy_setopt(handle, CURLOPT_PROTOCOLS_STR, "http,https");
#else
  curl_easy_setopt(handle, CURLOPT_PROTOCOLS, CURLPROTO_HTTP | CURLPROTO_HTTPS);
#endif
  curl_easy_setopt(handle, CURLOPT_TIMEOUT, kFetchSeconds);
  curl_easy_setopt(handle, CURLOPT_MAXFILESIZE_LARGE, static_cast<curl_off_t>(most_bytes));
  curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, append_to_download);
  curl_easy_setopt(handle, CURLOPT_WRITEDATA, &download);

  const CURLcode result = curl_easy_perform(handle);
  if (result == CURLE_WRITE_ERROR || result == CURLE_FILESIZE_EXCEEDED) {
    fail("the file is larger than the limit of {} MiB", most_bytes >> 20);
  }
  if (result == CURLE_HTTP_RETURNED_ERROR) {
    long status = 0;
    curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &status);
    fail("its server answered {}", status);
  }
  if (result != CURLE_OK) {
    fail("it cannot be fetched: {}", curl_easy_strerror(result));
  }
  return std::move(download.body);
}

std::string decode_percents(std::string_view text) {
  int size = 0;
  const std::unique_ptr<char, void (*)(void*)> decoded(
      curl_easy_unescape(nullptr, std::string(text).c_str(), 0, &size), curl_free);
  return {decoded.get(), static_cast<size_t>(size)};
}

}  // namespace sloop
