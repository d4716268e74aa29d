#include "hub/client.h"

#include <algorithm>
#include <chrono>
#include <thread>
#include <utility>

#include "base/error.h"
#include "base/text_file.h"
#include "hub/replies.h"

namespace sloop::hub {
namespace {

constexpr int kMaxRedirects = 10;
constexpr int kMetadataTries = 3;
constexpr int kDownloadTries = 6;  // In a row, without a new byte.
// The hub's storage refuses to send a very large file in one response.
constexpr uint64_t kMostBytesPerRequest = uint64_t{1} << 30;

void back_off(int failures) {
  std::this_thread::sleep_for(std::chrono::milliseconds(125) * (1 << failures));
}

// Empty for the whole file.
std::string range_text(uint64_t first, uint64_t end, uint64_t file_bytes) {
  if (end < file_bytes) {
    return fmt::format("{}-{}", first, end - 1);
  }
  return first == 0 ? "" : fmt::format("{}-", first);
}

template <typename Ask>
auto with_retries(const Settings& settings, const Ask& ask) {
  for (int failures = 1;; ++failures) {
    try {
      return ask();
    } catch (const TransientError& error) {
      if (failures == kMetadataTries) {
        fail("cannot reach {}: {}", settings.endpoint, error.what());
      }
      back_off(failures);
    }
  }
}

}  // namespace

Client::Client(const Settings& settings, std::string repository, Observer observer)
    : settings_(settings),
      repository_(std::move(repository)),
      observer_(std::move(observer)),
      http_(settings) {}

std::string Client::url_of(const std::string& revision, const std::string& path) const {
  std::string url =
      fmt::format("{}/{}/resolve/{}", settings_.endpoint, repository_, escape(revision));
  for (const std::filesystem::path& segment : std::filesystem::path(path)) {
    url += "/" + escape(segment.string());
  }
  return url;
}

Response Client::follow(Request request) {
  std::string commit;
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    Response response = http_.send(request);
    commit = response.headers.try_emplace("x-repo-commit", commit).first->second;
    // The redirect to a large file's storage describes the file better than the storage does.
    const bool described = !request.receive && response.headers.contains("x-linked-size");
    if (response.redirect.empty() || described) {
      return response;
    }
    request.url = response.redirect;
  }
  fail("{} redirects more than {} times", settings_.endpoint, kMaxRedirects);
}

void Client::refuse(const Response& response, const std::string& revision) const {
  const std::string code = response.header("x-error-code");
  const int status = response.status;
  if (const auto pause = wanted_pause(response); status == 429 && pause.count() > 0) {
    observer_.notice(
        fmt::format("{} limits its rate; waiting {} s", settings_.endpoint, pause.count()));
    std::this_thread::sleep_for(pause);
  }
  if (status == 408 || status == 429 || status >= 500) {
    throw TransientError(fmt::format("HTTP status {}", status));
  }
  if (code == "GatedRepo") {
    fail("it is gated: accept its terms at {}/{} and set HF_TOKEN to that account's token",
         settings_.endpoint, repository_);
  }
  if (code == "RevisionNotFound") {
    fail("it has no revision \"{}\"", revision);
  }
  if (status == 401 || status == 404) {
    fail("{} has no such model, or it is private and {} (HTTP status {})", settings_.endpoint,
         settings_.token.empty() ? "needs HF_TOKEN" : "the token has expired or does not open it",
         status);
  }
  const std::string reason = response.header("x-error-message");
  fail("{} refuses it with HTTP status {}{}{}", settings_.endpoint, status,
       reason.empty() ? "" : ": ", reason);
}

std::optional<RemoteFile> Client::describe(const std::string& revision, const std::string& path) {
  return with_retries(settings_, [&]() -> std::optional<RemoteFile> {
    const Response response = follow({.url = url_of(revision, path)});
    if (response.succeeded() || !response.redirect.empty()) {
      return read_description(response, path);
    }
    if (!is_absent(response)) {
      refuse(response, revision);
    }
    return std::nullopt;
  });
}

std::optional<Listing> Client::list(const std::string& revision) {
  return with_retries(settings_, [&]() -> std::optional<Listing> {
    std::string text;
    const auto receive = [&](const Response& /*response*/, std::string_view data) {
      if (text.append(data).size() > kMaxTextFileBytes) {
        fail("its list of files is over the limit of {} bytes", kMaxTextFileBytes);
      }
    };
    const Response response =
        follow({.url = fmt::format("{}/api/models/{}/revision/{}", settings_.endpoint, repository_,
                                   escape(revision)),
                .receive = receive});
    if (response.succeeded()) {
      return read_listing(text);
    }
    if (!is_absent(response)) {
      refuse(response, revision);
    }
    return std::nullopt;
  });
}

void Client::download_piece(const RemoteFile& file, PartialFile& partial,
                            const std::function<void()>& advanced) {
  constexpr int kPartialContent = 206;
  bool started = false;
  const auto receive = [&](const Response& response, std::string_view data) {
    if (!std::exchange(started, true)) {
      if (response.status != kPartialContent) {
        partial.clear();  // The server ignores ranges and sends it all.
      } else if (!response.header("content-range")
                      .starts_with(fmt::format("bytes {}-", partial.bytes()))) {
        partial.clear();
        throw TransientError("the server sent the wrong range");
      }
    }
    partial.append(data);
    advanced();
  };
  const uint64_t wanted_end = std::min(partial.bytes() + kMostBytesPerRequest, file.bytes);
  const Response response = follow({.url = url_of(file.commit, file.path),
                                    .range = range_text(partial.bytes(), wanted_end, file.bytes),
                                    .receive = receive});
  if (!response.succeeded()) {
    refuse(response, file.commit);
  }
  if (partial.bytes() < wanted_end) {
    throw TransientError("the server ended it early");
  }
}

void Client::download_with_retries(const RemoteFile& file, PartialFile& partial,
                                   const std::function<void()>& advanced) {
  uint64_t furthest = partial.bytes();
  int failures = 0;
  while (partial.bytes() < file.bytes) {
    try {
      download_piece(file, partial, advanced);
    } catch (const TransientError& error) {
      failures = partial.bytes() > furthest ? 1 : failures + 1;
      furthest = std::max(furthest, partial.bytes());
      if (failures == kDownloadTries) {
        fail("{} stopped at byte {} of {} ({}); run the command again to resume", file.path,
             partial.bytes(), file.bytes, error.what());
      }
      observer_.notice(fmt::format("{}: {}; trying again", file.path, error.what()));
      back_off(failures);
    }
  }
}

void Client::download(const RemoteFile& file, PartialFile& partial,
                      const std::function<void()>& advanced) {
  // The first try may build on a damaged start from an earlier run.
  for (int tries = 0; tries < 2; ++tries) {
    download_with_retries(file, partial, advanced);
    if (partial.matches_etag()) {
      return;
    }
    partial.clear();
  }
  fail("{} arrived damaged twice: its hash is not {}", file.path, file.etag);
}

}  // namespace sloop::hub
