#include "core/cgroup.hpp"

#include <algorithm>
#include <fstream>
#include <string>

#include "cubemm/core/math.hpp"

namespace cubemm {

namespace {

namespace fs = std::filesystem;

/// Version 2 has "max" for no quota, which fails to parse; version 1 has -1.
std::optional<int> quota_in(const fs::path& group) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(ceil_div(quota, period));
}

}  // namespace

std::optional<int> cgroup_cpu_limit(const fs::path& root) {
  std::optional<int> limit;
  std::ifstream memberships(root / "proc/self/cgroup");
  std::string id;
  std::string controllers;
  std::string path;
  while (std::getline(memberships, id, ':') && std::getline(memberships, controllers, ':') &&
         std::getline(memberships, path)) {
    const fs::path mount = root / "sys/fs/cgroup" / controllers;
    // A quota on any ancestor applies too.
    for (fs::path group = fs::path(path).relative_path();; group = group.parent_path()) {
      if (const auto cpus = quota_in(mount / group)) limit = std::min(*cpus, limit.value_or(*cpus));
      if (group.empty()) break;
    }
  }
  return limit;
}

}  // namespace cubemm
