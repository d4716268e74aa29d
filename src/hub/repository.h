#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace sloop::hub {

struct RepositoryName {
  std::string name;  // OWNER/NAME
  std::string revision = "main";
  std::string tag;  // Picks a GGUF file.
};

struct RemoteFile {
  std::string path;
  std::string commit;
  std::string etag;  // The content's SHA-256 for a large file, Git's SHA-1 for a small one.
  uint64_t bytes = 0;
};

struct Listing {
  std::string commit;
  std::vector<std::string> paths;
};

// Each may throw, to stop a download that can later resume.
struct Observer {
  // The bytes count every file of one batch, such as all the shards.
  std::function<void(const std::string& file, uint64_t done, uint64_t total)> progress =
      [](const std::string&, uint64_t, uint64_t) {};
  // One line that explains a delay or a fallback.
  std::function<void(const std::string&)> notice = [](const std::string&) {};
  // Is shown the start of each file, once: enough for a GGUF header, or all of it.
  std::function<void(const std::string& file, const std::filesystem::path& start)> preview =
      [](const std::string&, const std::filesystem::path&) {};
};

}  // namespace sloop::hub
