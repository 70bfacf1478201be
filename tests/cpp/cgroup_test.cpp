#include "core/cgroup.hpp"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>

namespace cubemm::test {
namespace {

class Cgroup : public testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove_all(root_); }

  void write(const std::string& path, const std::string& text) const {
    std::filesystem::create_directories((root_ / path).parent_path());
    std::ofstream(root_ / path) << text;
  }
  std::optional<int> limit() const { return cgroup_cpu_limit(root_); }

 private:
  std::filesystem::path root_ = testing::TempDir() + "cgroup" + std::to_string(getpid());
};

TEST_F(Cgroup, TakesTheTightestAncestorInVersion2) {
  write("proc/self/cgroup", "0::/pod/container\n");
  write("sys/fs/cgroup/pod/container/cpu.max", "max 100000\n");
  EXPECT_EQ(limit(), std::nullopt);
  write("sys/fs/cgroup/cpu.max", "800000 100000\n");
  write("sys/fs/cgroup/pod/cpu.max", "150000 100000\n");
  EXPECT_EQ(limit(), 2);
}

TEST_F(Cgroup, ReadsVersion1) {
  write("proc/self/cgroup", "5:memory:/a\n4:cpu,cpuacct:/docker/b\n");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(limit(), std::nullopt);
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
  EXPECT_EQ(limit(), 1);
}

}  // namespace
}  // namespace cubemm::test
