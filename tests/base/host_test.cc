#include "base/host.h"

#include <gtest/gtest.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "base/error.h"

namespace sloop {
namespace {

// Stands a folder in for the root of the file system.
class HostTest : public testing::Test {
 protected:
  void SetUp() override {
    write("proc/meminfo", "MemTotal:  1000 kB\nMemFree:  10 kB\nMemAvailable:  600 kB");
  }

  void TearDown() override { std::filesystem::remove_all(root); }

  void write(const std::string& path, const std::string& text) const {
    std::filesystem::create_directories((root / path).parent_path());
    std::ofstream(root / path) << text << '\n';
  }

  const std::filesystem::path root = fmt::format("{}sloop-host-{}", testing::TempDir(), getpid());
};

TEST_F(HostTest, FreeMemoryIsWhatIsAvailable) {
  write("proc/self/cgroup", "0::/job");
  write("sys/fs/cgroup/job/memory.max", "max");
  EXPECT_EQ(host_memory(root).total_bytes, 1000 * 1024);
  EXPECT_EQ(host_memory(root).free_bytes, 600 * 1024);
}

TEST_F(HostTest, TheTightestControlGroupLimitsMemoryAndItsFileCacheIsFree) {
  write("proc/self/cgroup", "0::/user/job");
  write("sys/fs/cgroup/user/job/memory.max", "400000");
  write("sys/fs/cgroup/user/job/memory.current", "1000");
  write("sys/fs/cgroup/user/memory.max", "500000");
  write("sys/fs/cgroup/user/memory.current", "450000");
  write("sys/fs/cgroup/user/memory.stat", "anon 420000\ninactive_file 20000\nactive_file 10000");
  EXPECT_EQ(host_memory(root).total_bytes, 400000);
  EXPECT_EQ(host_memory(root).free_bytes, 80000);
}

TEST_F(HostTest, AVersionOneContainerSeesItsLimitAtTheTop) {
  write("proc/self/cgroup", "5:cpu,cpuacct:/docker/1\n4:memory:/docker/1\n0::/");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "300000");
  write("sys/fs/cgroup/memory/memory.usage_in_bytes", "100000");
  write("sys/fs/cgroup/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 5000");
  EXPECT_EQ(host_memory(root).free_bytes, 205000);
}

TEST_F(HostTest, CoresAreLimitedByQuotasAndSiblingsCountOnce) {
  cpu_set_t allowed;
  ASSERT_EQ(sched_getaffinity(0, sizeof(allowed), &allowed), 0);
  write("proc/self/cgroup", "5:cpu,cpuacct:/job\n0::/job");
  write("sys/fs/cgroup/job/cpu.max", "max 100000");
  write("sys/fs/cgroup/cpu/job/cpu.cfs_quota_us", "-1");
  write("sys/fs/cgroup/cpu/job/cpu.cfs_period_us", "100000");
  EXPECT_EQ(usable_cores(root), CPU_COUNT(&allowed));

  write("sys/fs/cgroup/job/cpu.max", "50000 100000");
  EXPECT_EQ(usable_cores(root), 1);
  write("sys/fs/cgroup/job/cpu.max", "max 100000");

  write("sys/fs/cgroup/cpu/job/cpu.cfs_quota_us", "100000");
  EXPECT_EQ(usable_cores(root), 1);
  write("sys/fs/cgroup/cpu/job/cpu.cfs_quota_us", "-1");

  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed)) {
      write(fmt::format("sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu),
            "0-1023");
    }
  }
  EXPECT_EQ(usable_cores(root), 1);
}

}  // namespace
}  // namespace sloop
