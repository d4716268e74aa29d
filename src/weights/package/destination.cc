#include "weights/package/destination.h"

#include <fcntl.h>
#include <sys/file.h>

#include <cstdio>
#include <fstream>

#include "base/error.h"
#include "base/printable.h"
#include "weights/package/manifest.h"

namespace sloop::package {
namespace {

namespace fs = std::filesystem;

using Paths = std::set<fs::path, std::greater<>>;

// Returns the folder's entries but for the marker, which must all be among `allowed`.
Paths check_entries(const fs::path& folder, const Paths& allowed) {
  const bool finished = fs::exists(folder / kManifestFile);
  Paths entries;
  for (const fs::directory_entry& entry :
       fs::recursive_directory_iterator(folder, fs::directory_options::skip_permission_denied)) {
    const fs::path& path = entry.path();
    // The root of a fresh disk has the second.
    if (path == folder / kUnfinishedFile || path == folder / "lost+found") {
      continue;
    }
    if (finished || !allowed.contains(path) || entry.is_symlink()) {
      fail("{} already holds {}; convert overwrites nothing, so name a new or empty folder",
           folder.string(), finished ? "a package" : printable(path.filename().string()));
    }
    entries.insert(path);
  }
  return entries;
}

// Returns whether the folder is new.
bool prepare(const fs::path& folder) {
  try {
    const bool is_new = fs::create_directories(folder);
    if (!fs::is_regular_file(fs::symlink_status(folder / kUnfinishedFile))) {
      check_entries(folder, {});
    }
    return is_new;
  } catch (const fs::filesystem_error& error) {
    fail("cannot use {} as a folder: {}", folder.string(), error.code().message());
  }
}

}  // namespace

Destination::Destination(const fs::path& folder)
    : folder_(folder),
      is_new_(prepare(folder)),
      marker_(open((folder / kUnfinishedFile).c_str(),
                   O_WRONLY | O_APPEND | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666)) {
  if (!marker_.is_open()) {
    fail("cannot write to {}: {}", folder_.string(), last_system_error());
  }
  // A file system without locks fails in other ways, and is used unlocked.
  if (flock(marker_.number(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    fail("another sloop convert is writing to {}", folder_.string());
  }
  std::ifstream marker(folder_ / kUnfinishedFile);
  for (std::string name; std::getline(marker, name);) {
    claimed_.insert(name);
  }
  // Only what lies in the folder goes, whatever the marker says.
  for (const fs::path& leftover : check_entries(folder_, claimed_paths())) {
    fs::remove(leftover);
  }
  claimed_.clear();
  fs::resize_file(folder_ / kUnfinishedFile, 0);
}

Destination::~Destination() {
  std::error_code ignored;
  if (!finished_) {
    remove_claimed();
  }
  fs::remove(folder_ / kUnfinishedFile, ignored);
  if (!finished_ && is_new_) {
    fs::remove(folder_, ignored);
  }
}

void Destination::check_space(size_t bytes) const {
  std::error_code unknown;
  const fs::space_info space = fs::space(folder_, unknown);
  if (!unknown && space.available < bytes) {
    fail("the package needs {:.2f} GB, and the disk of {} has {:.2f} GB free",
         static_cast<double>(bytes) / 1e9, folder_.string(),
         static_cast<double>(space.available) / 1e9);
  }
}

fs::path Destination::partial_path(const std::string& name) const {
  return folder_ / (name + ".partial");
}

fs::path Destination::claim(const std::string& name) {
  const std::string line = name + '\n';
  if (!marker_.write_all(std::as_bytes(std::span(line))) || fsync(marker_.number()) != 0) {
    fail("cannot write to {}: {}", folder_.string(), last_system_error());
  }
  claimed_.insert(name);
  fs::create_directories(partial_path(name).parent_path());
  return partial_path(name);
}

void Destination::finish() {
  const auto give_name = [this](const std::string& name) {
    if (std::rename(partial_path(name).c_str(), (folder_ / name).c_str()) != 0) {
      fail("cannot write {}: {}", (folder_ / name).string(), last_system_error());
    }
  };
  for (const std::string& name : claimed_) {
    if (name != kManifestFile) {
      give_name(name);
    }
  }
  give_name(kManifestFile);
  finished_ = true;
}

Paths Destination::claimed_paths() const {
  Paths paths;
  for (const std::string& name : claimed_) {
    paths.insert({folder_ / name, partial_path(name), folder_ / name.substr(0, name.find('/'))});
  }
  return paths;
}

void Destination::remove_claimed() const {
  for (const fs::path& path : claimed_paths()) {
    std::error_code ignored;
    fs::remove(path, ignored);
  }
}

}  // namespace sloop::package
