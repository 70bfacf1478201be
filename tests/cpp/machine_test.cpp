// What the library reads about the machine, from made-up copies of /proc and /sys.
#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>

#include "core/cache_size.hpp"
#include "core/cgroup.hpp"

namespace cubemm::test {
namespace {

class Machine : public testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove_all(root_); }

  void write(const std::string& path, const std::string& text) const {
    std::filesystem::create_directories((root_ / path).parent_path());
    std::ofstream(root_ / path) << text;
  }
  std::optional<int> limit() const { return cgroup_cpu_limit(root_); }
  std::optional<int64_t> bytes_in(int level) const { return cache_bytes_per_core(level, root_); }

 private:
  std::filesystem::path root_ = testing::TempDir() + "machine" + std::to_string(getpid());
};

TEST_F(Machine, TheQuotaIsThatOfTheTightestAncestorInVersion2) {
  write("proc/self/mountinfo", "30 23 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n");
  write("proc/self/cgroup", "0::/pod/container\n");
  write("sys/fs/cgroup/pod/container/cpu.max", "max 100000\n");
  EXPECT_EQ(limit(), std::nullopt);
  write("sys/fs/cgroup/cpu.max", "800000 100000\n");
  write("sys/fs/cgroup/pod/cpu.max", "150000 100000\n");
  EXPECT_EQ(limit(), 2);
}

TEST_F(Machine, TheQuotaIsFoundWhereverVersion1IsMounted) {
  write("proc/self/cgroup", "5:cpuset:/a\n4:cpu,cpuacct:/docker/b/job\n");
  write("proc/self/mountinfo",
        "31 23 0:27 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
        "32 23 0:28 /docker/other /other rw - cgroup cgroup rw,cpu,cpuacct\n"
        "33 23 0:28 /docker/b /sys/fs/cgroup/cpuacct,cpu ro master:9 - cgroup cgroup "
        "rw,cpuacct,cpu\n");
  for (const std::string group :
       {"other", "sys/fs/cgroup/cpuacct,cpu", "sys/fs/cgroup/cpuacct,cpu/job"}) {
    write(group + "/cpu.cfs_period_us", "100000\n");
    write(group + "/cpu.cfs_quota_us", group == "other" ? "100000\n" : "-1\n");
  }
  EXPECT_EQ(limit(), std::nullopt);
  write("sys/fs/cgroup/cpuacct,cpu/cpu.cfs_quota_us", "400000\n");
  EXPECT_EQ(limit(), 4);
  write("sys/fs/cgroup/cpuacct,cpu/job/cpu.cfs_quota_us", "250000\n");
  EXPECT_EQ(limit(), 3);
}

TEST_F(Machine, TheL2SizeIsOneCoresShare) {
  EXPECT_EQ(bytes_in(2), std::nullopt);
  write("cache/index0/level", "1\n");
  write("cache/index0/size", "64K\n");
  write("cache/index1/level", "2\n");
  EXPECT_EQ(bytes_in(2), std::nullopt);  // as on Arm machines whose firmware gives no sizes
  write("cache/index1/size", "2048K\n");
  write("cache/index1/shared_cpu_map", "00000001,00000001\n");
  write("topology/thread_siblings", "00000001,00000001\n");
  EXPECT_EQ(bytes_in(2), 2048 << 10);
  write("cache/index1/shared_cpu_map", "00f00\n");
  write("topology/thread_siblings", "00100\n");
  EXPECT_EQ(bytes_in(2), 512 << 10);
}

TEST_F(Machine, TheL1SizeIsThatForData) {
  write("cache/index0/level", "1\n");
  write("cache/index0/type", "Instruction\n");
  write("cache/index0/size", "32K\n");
  write("cache/index1/level", "1\n");
  write("cache/index1/type", "Data\n");
  write("cache/index1/size", "48K\n");
  EXPECT_EQ(bytes_in(1), 48 << 10);
}

TEST_F(Machine, ThisOneHasAnL2Size) { EXPECT_GE(cache_bytes_per_core(2), 64 << 10); }

}  // namespace
}  // namespace cubemm::test
