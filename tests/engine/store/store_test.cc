#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>
#include <future>

#include "backends/factory.h"
#include "base/descriptor.h"
#include "base/numeric.h"
#include "engine/store/fingerprint.h"
#include "engine/store/host_tier.h"
#include "tests/base/support.h"
#include "tests/models/tiny_config.h"

namespace sloop::test {
namespace {

namespace fs = std::filesystem;

constexpr size_t kBlobBytes = 4000;
constexpr size_t kFileBytes = 4096;  // With the header, in whole blocks.
constexpr std::chrono::seconds kPatience(60);

CacheKey key(uint8_t number) {
  return {number};
}

Blob blob(uint8_t number, size_t bytes = kBlobBytes) {
  Blob result(bytes);
  for (size_t index = 0; index < bytes; ++index) {
    result[index] = static_cast<std::byte>(hash_counter(number, index));
  }
  return result;
}

void put(CacheStore& store, uint8_t number) {
  store.put(key(number), blob(number));
  ASSERT_TRUE(store.flush(kPatience));
}

// A miss is false. Wrong bytes fail the test.
bool hits(CacheStore& store, uint8_t number) {
  const auto found = store.get(key(number));
  EXPECT_TRUE(found ? *found == blob(number) : !store.contains(key(number))) << int{number};
  return found != nullptr;
}

std::string contents_of(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

// Files cannot grow past `bytes` while this lives.
class FullDisk {
 public:
  explicit FullDisk(rlim_t bytes) {
    std::signal(SIGXFSZ, SIG_IGN);
    getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit limit = {bytes, before_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &limit);
  }
  ~FullDisk() { setrlimit(RLIMIT_FSIZE, &before_); }

 private:
  rlimit before_{};
};

class Store : public testing::Test {
 protected:
  std::unique_ptr<DiskTier> disk(DiskOptions options = {.most_bytes = 64 * kFileBytes}) const {
    return std::make_unique<DiskTier>(folder, std::move(options));
  }

  std::vector<fs::path> files() const { return {fs::directory_iterator(folder.path()), {}}; }

  TemporaryFolder parent;
  CacheFolder folder{parent.path()};
};

TEST_F(Store, TheHostForgetsTheLeastRecentlyUsed) {
  HostTier host(3 * kBlobBytes);
  for (const uint8_t number : {1, 2, 3, 3}) {
    put(host, number);
  }
  EXPECT_TRUE(hits(host, 1));
  put(host, 4);
  host.put(key(5), blob(5, 3 * kBlobBytes + 1));

  EXPECT_FALSE(host.persistent());
  EXPECT_TRUE(hits(host, 1) && hits(host, 3) && hits(host, 4));
  EXPECT_FALSE(hits(host, 2) || hits(host, 5));
}

TEST_F(Store, BlobsOutlastTheStoreWithOrWithoutHostMemory) {
  for (const uint8_t host_blobs : {0, 8}) {
    {
      HostTier before(host_blobs * kBlobBytes, disk());
      EXPECT_TRUE(before.persistent());
      put(before, host_blobs);
    }
    HostTier after(host_blobs * kBlobBytes, disk());
    EXPECT_TRUE(after.contains(key(host_blobs)));
    EXPECT_TRUE(hits(after, host_blobs));
    EXPECT_FALSE(hits(after, 1));
  }
}

TEST_F(Store, ABlobIsThereBeforeItIsWritten) {
  const auto tier = disk();
  for (uint8_t number = 0; number < 32; ++number) {
    tier->put(key(number), blob(number));
    EXPECT_TRUE(tier->contains(key(number)) && hits(*tier, number));
  }
}

TEST_F(Store, TheFileFormatIsTheDocumentedOne) {
  folder.write({.fingerprint = {0xab}, .key = {0xcd}}, {});
  const std::string name = "ab" + std::string(30, '0') + "cd" + std::string(62, '0');
  // The checksum is xxHash's published XXH128 of no bytes.
  EXPECT_EQ(contents_of(parent.path() / "sloop-prefixes" / name),
            "SLOOPPFX\1" + std::string(15, '\0') + "\xab" + std::string(15, '\0') + "\xcd" +
                std::string(31, '\0') +
                "\x99\xaa\x06\xd3\x01\x47\x98\xd8\x60\x01\xc3\x24\x46\x8d\x49\x7f");
}

TEST_F(Store, EveryChangedByteAndEveryOtherLengthIsAMiss) {
  const EntryName name = {.key = key(1)};
  folder.write(name, blob(1, 40));
  const fs::path path = files().at(0);
  const std::string whole = contents_of(path);
  const auto reads = [&](const std::string& contents) {
    std::ofstream(path, std::ios::binary) << contents;
    return folder.read(name) != nullptr;
  };

  EXPECT_TRUE(reads(whole));
  EXPECT_FALSE(reads(whole + '\0'));
  for (size_t index = 0; index < whole.size(); ++index) {
    std::string changed = whole;
    changed[index] ^= 1;
    EXPECT_FALSE(reads(changed)) << index;
    EXPECT_FALSE(reads(whole.substr(0, index))) << index;
  }
}

TEST_F(Store, AnotherEntrysFileOrAPipeIsAMissAndIsReplaced) {
  const auto tier = disk();
  put(*tier, 1);
  const fs::path path = files().at(0);
  for (const EntryName& other : {EntryName{.key = key(2)}, {.fingerprint = {9}, .key = key(1)}}) {
    fs::remove(path);
    folder.write(other, blob(2));
    fs::rename(files().at(0), path);
    EXPECT_FALSE(hits(*tier, 1));
  }
  ASSERT_EQ(mkfifo(path.c_str(), S_IRWXU), 0);
  EXPECT_FALSE(hits(*tier, 1));
  put(*tier, 1);
  EXPECT_TRUE(hits(*tier, 1));
}

TEST_F(Store, FingerprintsShareTheLimitAndNothingElse) {
  put(*disk(), 1);
  const auto other = disk({.fingerprint = {1}, .most_bytes = 2 * kFileBytes});
  EXPECT_FALSE(other->contains(key(1)) || hits(*other, 1));
  EXPECT_TRUE(hits(*disk(), 1));
  put(*other, 2);
  put(*other, 3);
  EXPECT_FALSE(hits(*disk(), 1));
}

TEST_F(Store, TheDiskKeepsToItsLimitAndKeepsWhatIsUsed) {
  HostTier store(2 * kBlobBytes, disk({.most_bytes = 32 * kFileBytes}));
  for (uint8_t number = 0; number < 100; ++number) {
    put(store, number);
    EXPECT_TRUE(hits(store, 0));
    ASSERT_LE(files().size(), 32);
  }
  store.put(key(200), blob(200, 32 * kFileBytes));
  EXPECT_FALSE(store.contains(key(200)));

  EXPECT_GE(files().size(), 30);
  const auto restarted = disk();
  EXPECT_TRUE(hits(*restarted, 0) && hits(*restarted, 99));
  EXPECT_FALSE(hits(*restarted, 1));
}

TEST_F(Store, OnlyWhatDeadWritersLeftIsCleanedUp) {
  const fs::path notes = parent.write("sloop-prefixes/notes.txt", "mine");
  const fs::path living = parent.write("sloop-prefixes/partial-living", "SLOOP");
  parent.write("sloop-prefixes/partial-killed", "SLOOP");
  const Descriptor writer(open(living.c_str(), O_WRONLY));
  ASSERT_EQ(flock(writer.number(), LOCK_EX), 0);
  disk({.most_bytes = 0});
  EXPECT_THAT(files(), testing::UnorderedElementsAre(notes, living));
}

TEST_F(Store, TwoStoresShareAFolder) {
  const auto work = [this](uint64_t seed) {
    const auto tier = disk({.most_bytes = 32 * kFileBytes,
                            .on_stopped = [](const std::string& cause) { FAIL() << cause; }});
    int hit_count = 0;
    for (int step = 0; step < 300; ++step) {
      const auto number = static_cast<uint8_t>(hash_counter(seed, step) % 64);
      hit_count += hits(*tier, number) ? 1 : 0;
      put(*tier, number);
    }
    return hit_count;
  };
  auto other = std::async(std::launch::async, work, 1);
  EXPECT_GT(work(2), 50);
  EXPECT_GT(other.get(), 50);
  EXPECT_LE(files().size(), 32 + 2);
}

TEST_F(Store, AFullDiskEndsTheWritingWithOneWarning) {
  std::vector<std::string> warnings;
  HostTier store(kBlobBytes,
                 disk({.most_bytes = 64 * kFileBytes, .on_stopped = [&](const std::string& cause) {
                         warnings.push_back(cause);
                       }}));
  put(store, 1);
  {
    const FullDisk full(kBlobBytes / 2);
    put(store, 2);
    put(store, 3);
  }
  EXPECT_THAT(warnings, testing::ElementsAre(mentions(folder.path().string(), "too large")));
  EXPECT_FALSE(store.persistent());
  EXPECT_EQ(files().size(), 1);
  EXPECT_TRUE(hits(store, 3) && hits(store, 1));
  EXPECT_FALSE(hits(store, 2));
}

TEST_F(Store, BlobsAreDroppedWhileTooManyWaitForTheDisk) {
  // The warning holds the writer up, as a slow disk would.
  std::promise<void> release;
  const auto tier = disk({.most_bytes = 64 * kFileBytes,
                          .most_waiting_bytes = 2 * kBlobBytes,
                          .on_stopped = [&](const std::string&) { release.get_future().wait(); }});
  fs::remove(folder.path());
  for (const uint8_t number : {1, 2, 3}) {
    tier->put(key(number), blob(number));
  }
  EXPECT_TRUE(hits(*tier, 1) && hits(*tier, 2));
  EXPECT_FALSE(hits(*tier, 3));
  EXPECT_FALSE(tier->flush(std::chrono::milliseconds(1)));
  release.set_value();
  EXPECT_TRUE(tier->flush(kPatience));
}

TEST_F(Store, TheFolderIsPrivate) {
  fs::permissions(folder.path(), fs::perms::all);
  put(*std::make_unique<DiskTier>(CacheFolder(parent.path()), DiskOptions{.most_bytes = 1 << 20}),
      1);
  EXPECT_EQ(fs::status(folder.path()).permissions(), fs::perms::owner_all);
  EXPECT_EQ(fs::status(files().at(0)).permissions(),
            fs::perms::owner_read | fs::perms::owner_write);

  const TemporaryFolder other;
  fs::create_directory_symlink(folder.path(), other.path() / "sloop-prefixes");
  EXPECT_THAT(error_of([&] { CacheFolder{other.path()}; }), mentions("not a link"));
  EXPECT_THAT(error_of([&] { CacheFolder{other.write("file", "")}; }), mentions("cannot make"));
}

// tests/server/test_cache_dir.py changes a checkpoint's weights.
class Fingerprint : public Store {
 protected:
  struct Setup {
    std::string config = tiny_config("qwen3_5_text");
    WeightFormat format = WeightFormat::q4;
    BackendOptions backend = {.device = "cpu", .threads = 1, .kernels = "portable"};
    KvFormat kv_format = KvFormat::bf16;
    bool reproducible = false;
  };

  Digest of(const Setup& setup) const {
    const TemporaryFolder source;
    const auto backend = make_backend(setup.backend);
    const Model model(*backend, {.source = source.write("config.json", setup.config),
                                 .random_weights = true,
                                 .format = setup.format});
    return cache_fingerprint(model, {setup.kv_format, setup.reproducible, program}, folder);
  }

  fs::path program = parent.write("program", "one build");
};

TEST_F(Fingerprint, FollowsEverySettingThatShapesABlob) {
  const Digest usual = of({});
  EXPECT_EQ(usual, of({.config = " " + Setup().config}));
  EXPECT_EQ(usual, of({.backend = {.device = "cpu", .threads = 2, .kernels = "portable"}}));

  EXPECT_NE(usual, of({.config = tiny_config("qwen3_5_text", R"("rms_norm_eps": 0.1)")}));
  EXPECT_NE(usual, of({.format = WeightFormat::q8}));
  EXPECT_NE(usual, of({.kv_format = KvFormat::int8}));
  EXPECT_NE(usual, of({.reproducible = true}));
  const DeviceStatus cpu = list_devices().back();
  for (const std::string& kernels : cpu.kernel_sets) {
    EXPECT_EQ(usual == of({.backend = {.device = "cpu", .kernels = kernels}}),
              kernels == "portable");
  }
  parent.write("program", "two build");
  EXPECT_NE(usual, of({}));
}

TEST_F(Fingerprint, ALargeFileIsReadAgainOnlyAfterItChanges) {
  constexpr size_t kBytes = (size_t{32} << 20) + 1;
  fs::resize_file(program, kBytes);
  const Digest fresh = of({});
  EXPECT_THAT(files(), testing::IsEmpty());

  std::this_thread::sleep_for(std::chrono::milliseconds(3100));
  EXPECT_EQ(of({}), fresh);
  const EntryName remembered = folder.trim(kFileBytes).at(0);
  const auto digest = folder.read(remembered);
  folder.write(remembered, blob(1, sizeof(Digest)));
  EXPECT_NE(of({}), fresh);
  folder.write(remembered, *digest);
  EXPECT_EQ(of({}), fresh);

  const auto stamp = fs::last_write_time(program);
  std::fstream(program, std::ios::in | std::ios::out).seekp(kBytes - 1) << 'x';
  fs::last_write_time(program, stamp);
  EXPECT_NE(of({}), fresh);
}

}  // namespace
}  // namespace sloop::test
